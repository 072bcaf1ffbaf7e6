#include "ipath/inet/ethernet_interface.hpp"

#include <algorithm>

#include <rte_ether.h>

#include "ipath/core/error.hpp"
#include "ipath/core/log.hpp"
#include "ipath/inet/ethernet_queues.hpp"

namespace ipath::inet {
namespace {

constexpr Duration link_poll_interval = 50ms;
constexpr size_t group_buckets = 256;

MacAddress mac_of(const LinkAddress& address) { return load<MacAddress>(address.bytes.data()); }

class EthernetInterface final : public Interface, ResolverLink {
public:
    // With no VLAN, it is the untagged interface.
    EthernetInterface(std::shared_ptr<EthernetTrunk> trunk, std::optional<uint16_t> vlan, uint32_t mtu,
                      const ResolverOptions& resolver, const HoldLimits& limits)
        : trunk_{std::move(trunk)},
          device_{trunk_->device()},
          inboxes_{vlan ? std::make_unique<EthernetTrunk::Inboxes>(*trunk_, *vlan) : nullptr},
          name_{vlan ? fmt::format("{} VLAN {}", device_.name(), *vlan) : device_.name()},
          mac_{device_.mac()},
          mtu_{mtu},
          table_{trunk_->loop()},
          groups_{trunk_->loop(), group_buckets},
          resolver_{trunk_->loop(), table_, *this, resolver},
          link_poll_{trunk_->loop(), [this] { poll_link(); }} {
        const auto resolution = [this](const rte_mbuf* frame, uint64_t type) {
            resolver_.receive(EtherType(type), frame, sizeof(EthernetHeader));
        };
        for (uint16_t queue = 0; queue < device_.rx_queues(); ++queue)
            rx_.push_back(std::make_unique<EthernetRxQueue>(
                *trunk_, queue, inboxes_ ? &(*inboxes_)[queue] : nullptr, groups_, resolution));

        HoldOptions hold{.resolve = [this](const IpAddress& key) { resolver_.resolve(key); },
                         .unreachable = [this](const rte_mbuf* packet) { unreachable_.emit(packet); },
                         .limits = limits,
                         .socket = device_.socket()};
        hold.limits.pool_share *= device_.tx_queues();
        for (uint16_t queue = 0; queue < device_.tx_queues(); ++queue)
            tx_.push_back(
                std::make_unique<EthernetTxQueue>(*trunk_, queue, vlan.value_or(0), mtu, table_, hold));

        resolver_.set_identity(link_address(), link_local_address());
        all_hosts_ = join(all_hosts);
        poll_link();
    }

    [[nodiscard]] const std::shared_ptr<EthernetTrunk>& trunk() const { return trunk_; }

    RxQueue& rx_queue(size_t index) override { return *rx_.at(index); }
    TxQueue& tx_queue(size_t index) override { return *tx_.at(index); }
    [[nodiscard]] size_t rx_queue_count() const override { return rx_.size(); }
    [[nodiscard]] size_t tx_queue_count() const override { return tx_.size(); }

    [[nodiscard]] bool is_up() const override { return up_; }
    [[nodiscard]] uint32_t mtu() const override { return mtu_; }
    [[nodiscard]] LinkAddress link_address() const override { return LinkAddress::of(mac_); }

    [[nodiscard]] IpAddress link_local_address() const override {
        IpAddress address = link_local_from_mac(mac_);
        // The kernel has the address with ff:fe in the middle, and no MAC gives one with ff:fd.
        if (device_.shares_mac_with_kernel()) address.bytes[12] = 0xfd;
        return address;
    }

    Subscription on_change(std::function<void()> changed) override {
        return changed_.subscribe(std::move(changed));
    }

    void set_addresses(const std::vector<Prefix>& addresses) override {
        std::vector<std::shared_ptr<Adjacency>> broadcasts;
        for (const Prefix& prefix : addresses) {
            const auto broadcast = directed_broadcast(prefix);
            if (!broadcast) continue;
            resolver_.set_neighbor(*broadcast, std::nullopt);
            table_.set_target(*broadcasts.emplace_back(table_.pin(*broadcast)),
                              mac_target(group_mac(limited_broadcast)));
        }
        broadcasts_ = std::move(broadcasts);
        resolver_.set_addresses(addresses);
    }

    Subscription join(const IpAddress& group) override {
        const MacAddress mac = group_mac(group);
        trunk_->join(mac);
        return Subscription{[trunk = std::weak_ptr{trunk_}, mac, listed = groups_.pin(group_key(mac))] {
            if (const auto alive = trunk.lock()) alive->leave(mac);
        }};
    }

    NeighborHandle neighbor(const IpAddress& address) override { return resolver_.neighbor(address); }
    void set_neighbor(const IpAddress& address, const std::optional<LinkAddress>& link_address) override {
        resolver_.set_neighbor(address, link_address);
    }
    [[nodiscard]] std::vector<NeighborEntry> neighbors() const override { return resolver_.neighbors(); }

    Subscription on_unreachable(std::function<void(const rte_mbuf*)> failed) override {
        return unreachable_.subscribe(std::move(failed));
    }

    void report(Tally& tally) const override {
        for (const auto& queue : rx_) queue->report(tally);
        for (const auto& queue : tx_) queue->report(tally);
        if (!inboxes_) device_.report(tally);
        resolver_.report(tally);
        tally["resolver_unsent"] += unsent_;
    }

private:
    void publish(Adjacency& neighbor, const LinkAddress& address) override {
        table_.set_target(neighbor, mac_target(mac_of(address)));
    }
    void send_unicast(const LinkAddress& to, EtherType type, Bytes packet) override {
        post(mac_of(to), type, packet);
    }
    void send_multicast(const IpAddress& group, EtherType type, Bytes packet) override {
        post(group_mac(group), type, packet);
    }

    void post(const MacAddress& to, EtherType type, Bytes packet) {
        std::vector<uint8_t> bytes(
            std::max<size_t>(sizeof(EthernetHeader) + packet.size(), RTE_ETHER_MIN_LEN - RTE_ETHER_CRC_LEN));
        store(bytes.data(), EthernetHeader{to, mac_, type});
        std::copy(packet.begin(), packet.end(), &bytes[sizeof(EthernetHeader)]);
        auto frame = make_packet(trunk_->control_pool(), bytes);
        if (!frame || !tx_.front()->post(std::move(frame))) ++unsent_;
    }

    void poll_link() {
        link_poll_.start(link_poll_interval);
        const bool up = device_.link_up();
        if (std::exchange(up_, up) == up) return;
        log::info("{}: link {}", name_, up ? "up" : "down");
        for (const auto& queue : tx_) queue->set_link_up(up);
        resolver_.set_link_up(up);
        changed_.emit();
    }

    std::shared_ptr<EthernetTrunk> trunk_;
    const EthernetDevice& device_;
    std::unique_ptr<EthernetTrunk::Inboxes> inboxes_;
    std::string name_;
    MacAddress mac_;
    uint32_t mtu_;
    bool up_ = false;
    uint64_t unsent_ = 0;
    AdjacencyTable table_;
    AdjacencyTable groups_;
    Resolver resolver_;
    std::vector<std::shared_ptr<Adjacency>> broadcasts_;
    Subscription all_hosts_;
    Signal<> changed_;
    Signal<const rte_mbuf*> unreachable_;
    std::vector<std::unique_ptr<EthernetRxQueue>> rx_;
    std::vector<std::unique_ptr<EthernetTxQueue>> tx_;
    Timer link_poll_;
};

}  // namespace

std::unique_ptr<Interface> make_ethernet_interface(ControlLoop& loop, const EthernetOptions& options) {
    const auto trunk = std::make_shared<EthernetTrunk>(loop, options.device);
    return std::make_unique<EthernetInterface>(trunk, std::nullopt, trunk->device().mtu(), options.resolver,
                                               options.hold);
}

std::unique_ptr<Interface> make_vlan_interface(Interface& untagged, const VlanOptions& options) {
    const auto* ethernet = dynamic_cast<EthernetInterface*>(&untagged);
    if (ethernet == nullptr)
        throw SetupError{"only an Ethernet port can have VLANs", "on InfiniBand, use a P_Key"};
    const EthernetDevice& device = ethernet->trunk()->device();
    const uint16_t mtu = options.mtu.value_or(device.mtu());
    if (mtu > device.mtu())
        throw SetupError{fmt::format("VLAN {} cannot have an MTU of {}", options.vlan, mtu),
                         fmt::format("use {} or less, or raise the MTU of {}", device.mtu(), device.name())};
    return std::make_unique<EthernetInterface>(ethernet->trunk(), options.vlan, mtu, options.resolver,
                                               options.hold);
}

}  // namespace ipath::inet
