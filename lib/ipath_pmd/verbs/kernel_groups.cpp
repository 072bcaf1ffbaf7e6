#include "ipath/ipath_pmd/verbs/kernel_groups.hpp"

#include <ifaddrs.h>
#include <infiniband/ib.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <rdma/rdma_cma.h>

#include "ipath/core/log.hpp"
#include "ipath/ipath_pmd/verbs/device.hpp"

namespace ipath::verbs {
namespace {

constexpr Duration scan_interval = 1s;
// Longer than duplicate address detection holds a link-local address back.
constexpr unsigned scans_before_warning = 10;

// The kernel's network interfaces, at one moment.
class KernelInterfaces {
public:
    KernelInterfaces() {
        ifaddrs* first = nullptr;
        getifaddrs(&first);
        list_.reset(first);
    }

    // The name of the IPoIB interface that is up on this port and partition, or nothing.
    [[nodiscard]] std::string_view ipoib_on(Guid port, Pkey partition) const {
        // RFC 4391: a link address has the GID after four bytes, and the broadcast GID has the P_Key after
        // four.
        const auto field = [](const sockaddr* link, size_t offset) {
            return reinterpret_cast<const uint8_t*>(link) + offsetof(sockaddr_ll, sll_addr) + offset;
        };
        for (const ifaddrs* entry = list_.get(); entry != nullptr; entry = entry->ifa_next)
            if (family_of(*entry) == AF_PACKET && (entry->ifa_flags & IFF_UP) != 0 &&
                reinterpret_cast<const sockaddr_ll*>(entry->ifa_addr)->sll_hatype == ARPHRD_INFINIBAND &&
                load<Gid>(field(entry->ifa_addr, 4)).guid() == port && entry->ifa_broadaddr != nullptr &&
                same_partition(load<BigEndian<Pkey>>(field(entry->ifa_broadaddr, 8)).get(), partition))
                return entry->ifa_name;
        return {};
    }

    [[nodiscard]] std::vector<sockaddr*> addresses_of(std::string_view name) const {
        std::vector<sockaddr*> addresses;
        for (const ifaddrs* entry = list_.get(); entry != nullptr; entry = entry->ifa_next)
            if (name == entry->ifa_name && (family_of(*entry) == AF_INET || family_of(*entry) == AF_INET6))
                addresses.push_back(entry->ifa_addr);
        return addresses;
    }

private:
    static int family_of(const ifaddrs& entry) {
        return entry.ifa_addr != nullptr ? entry.ifa_addr->sa_family : AF_UNSPEC;
    }

    std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list_{nullptr, freeifaddrs};
};

}  // namespace

// Destroying its id is what leaves the group.
class KernelGroups::Member final : public SharedMembership {
public:
    Member(KernelGroups& owner, const Gid& mgid, Pkey pkey, bool send_only)
        : owner_{owner}, mgid_{mgid}, pkey_{pkey}, send_only_{send_only} {
        owner_.members_.insert(this);
    }
    ~Member() override { owner_.members_.erase(this); }

    [[nodiscard]] bool is_shared() const override {
        return counted_ || !interface_in(KernelInterfaces{}).empty();
    }

    [[nodiscard]] bool has_asked() const { return id_ != nullptr; }

    // Returns whether the kernel's interface has gone down while we were not counted.
    bool ask(const KernelInterfaces& interfaces) {
        const std::string_view name = interface_in(interfaces);
        if (name.empty()) return std::exchange(failures_, 0) > 0;
        for (sockaddr* address : interfaces.addresses_of(name))
            if (join_from(address)) return false;
        if (++failures_ >= scans_before_warning && !std::exchange(owner_.warned_, true))
            log::warning(
                "{}: the kernel's {} can take this port out of groups that we are in; give it an IP "
                "address and run `modprobe rdma_ucm`, or take it down",
                owner_.port_.name(), name);
        return false;
    }

    void hear(rdma_cm_event_type event) {
        if (event == RDMA_CM_EVENT_ADDR_CHANGE) return;
        // The kernel forgets its groups, with an error, at each port event that makes the SA forget them.
        counted_ = event == RDMA_CM_EVENT_MULTICAST_JOIN;
        failures_ = counted_ ? 0 : failures_ + 1;
        if (!counted_) id_.reset();
    }

private:
    [[nodiscard]] std::string_view interface_in(const KernelInterfaces& interfaces) const {
        return interfaces.ipoib_on(owner_.port_.attributes().guid(), pkey_);
    }

    bool join_from(sockaddr* address) {
        rdma_cm_id* id = nullptr;
        if (!owner_.open_channel() || rdma_create_id(owner_.channel_.get(), &id, this, RDMA_PS_IPOIB) != 0)
            return false;
        id_.reset(id);
        sockaddr_ib group{.sib_family = AF_IB};
        store(&group.sib_addr, mgid_);
        rdma_cm_join_mc_attr_ex join{
            .comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
            .join_flags = send_only_ ? RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER : RDMA_MC_JOIN_FLAG_FULLMEMBER,
            .addr = reinterpret_cast<sockaddr*>(&group)};
        if (rdma_bind_addr(id, address) != 0 || rdma_join_multicast_ex(id, &join, nullptr) != 0) id_.reset();
        return has_asked();
    }

    KernelGroups& owner_;
    Gid mgid_;
    Pkey pkey_;
    bool send_only_;
    bool counted_ = false;
    unsigned failures_ = 0;
    std::unique_ptr<rdma_cm_id, int (*)(rdma_cm_id*)> id_{nullptr, rdma_destroy_id};
};

KernelGroups::KernelGroups(const Port& port, std::function<void()> silenced)
    : port_{port},
      silenced_{std::move(silenced)},
      channel_{nullptr, rdma_destroy_event_channel},
      scan_{port.loop(), [this] { scan(); }} {}

std::unique_ptr<SharedMembership> KernelGroups::share(const Gid& mgid, Pkey pkey, bool send_only) {
    scan_.start();
    return std::make_unique<Member>(*this, mgid, pkey, send_only);
}

bool KernelGroups::open_channel() {
    if (channel_) return true;
    channel_.reset(rdma_create_event_channel());
    if (channel_) watch_ = watch_without_blocking(port_.loop(), channel_->fd, [this] { read_events(); });
    return channel_ != nullptr;
}

void KernelGroups::read_events() {
    for (rdma_cm_event* event = nullptr; rdma_get_cm_event(channel_.get(), &event) == 0;) {
        auto* member = static_cast<Member*>(event->id->context);
        const rdma_cm_event_type type = event->event;
        rdma_ack_cm_event(event);  // First, or destroying the id would wait for it.
        member->hear(type);
    }
    if (!scan_.pending()) scan_.start(scan_interval);
}

void KernelGroups::scan() {
    if (std::ranges::all_of(members_, &Member::has_asked)) return;
    scan_.start(scan_interval);
    const KernelInterfaces interfaces;
    bool silenced = false;
    for (Member* member : members_)
        if (!member->has_asked() && member->ask(interfaces)) silenced = true;
    if (silenced) silenced_();
}

}  // namespace ipath::verbs
