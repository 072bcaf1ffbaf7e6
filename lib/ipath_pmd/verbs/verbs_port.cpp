#include "ipath/ipath_pmd/verbs/verbs_port.hpp"

#include <charconv>

#include "ipath/core/log.hpp"
#include "ipath/ipath_pmd/verbs/classic_verbs.hpp"
#include "ipath/ipath_pmd/verbs/connected_channel.hpp"
#include "ipath/ipath_pmd/verbs/datagram_channel.hpp"
#include "ipath/ipath_pmd/verbs/kernel_groups.hpp"
#include "ipath/ipath_pmd/verbs/mad_file.hpp"
#include "ipath/ipath_pmd/wire/smp.hpp"

namespace ipath::verbs {
namespace {

// No event tells of Down to Initialize to Armed, and not every driver has one for a new SM.
constexpr Duration query_interval = 1s;

ibv_rate rate_of(const ibv_port_attr& port) {
    static const std::map<unsigned, int> lanes{{1, 1}, {2, 4}, {4, 8}, {8, 12}, {16, 2}};
    static const std::map<unsigned, double> lane_mbps{{1, 2500},   {2, 5000},     {4, 10000},
                                                      {8, 10000},  {16, 14062.5}, {32, 25781.25},
                                                      {64, 53125}, {128, 106250}};
    if (!lanes.contains(port.active_width) || !lane_mbps.contains(port.active_speed)) return IBV_RATE_MAX;
    return mbps_to_ibv_rate(int(lanes.at(port.active_width) * lane_mbps.at(port.active_speed)));
}

std::shared_ptr<Device> open_device(ControlLoop& loop, const PortName& name) {
    auto device = Device::open(loop, name.device);
    const unsigned ports = device->limits().phys_port_cnt;
    if (name.number > ports)
        throw SetupError{fmt::format("{} has no port {}", name.device, name.number),
                         fmt::format("it has {}, counted from 1", ports), ENODEV};
    return device;
}

class VerbsPort final : public Port {
public:
    VerbsPort(ControlLoop& loop, const PortName& name)
        : Port{loop, fmt::format("verbs:{}/{}", name.device, name.number)},
          device_{open_device(loop, name)},
          number_{name.number},
          kernel_groups_{*this, [this] { raise(PortEvent::client_reregister); }},
          query_{loop, [this] { refresh(Tables::keep); }} {
        const auto first = query(Tables::read);
        if (!first) throw device_->refusal(EIO, fmt::format("read the tables of port {}", number_));
        attributes_ = *first;
        events_ = device_->on_event([this](const ibv_async_event& event) { hear(event); });
        query_.start(query_interval);
    }

    [[nodiscard]] const PortAttributes& attributes() const override { return attributes_; }

    [[nodiscard]] std::string why_down() const override {
        if (device_->removed())
            return name() + " has been removed or has failed; restart this program once ibv_devices lists it";
        if (attributes_.state == IBV_PORT_ACTIVE) return {};
        if (is_ethernet_) return name() + " has no link; bring its kernel interface up, and check the cable";
        if (attributes_.state != IBV_PORT_DOWN)
            return name() +
                   " has a link, but no subnet manager has made it Active; start opensm on one host of "
                   "the fabric, or the switch's own";
        if (physical_state_ == raw(PhysicalState::disabled))
            return fmt::format("{} is disabled; enable it with `ibportstate -C {} -D 0 {} enable`", name(),
                               device_->name(), number_);
        return name() + " has no link; check the cable and the port at its other end, with ibstat";
    }

    void report(Tally& tally) const override {
        if (mads_) mads_->report(tally);
    }
    Subscription enable() override { return {}; }
    [[nodiscard]] bool offloads_checksums() const override { return device_->offloads_datagram_checksums(); }

    std::unique_ptr<MadAgent> open_agent(MadAgent::Options options) override {
        require_infiniband();
        // Only now, so that verbs and the RDMA CM need no access to the umad node.
        if (!mads_) mads_.emplace(*this, device_->name(), number_);
        return mads_->open_agent(std::move(options));
    }
    std::unique_ptr<DatagramChannel> open_datagram(const DatagramOptions& options) override {
        require_infiniband();
        return open_datagram_channel(*this, *device_, number_, options);
    }
    std::unique_ptr<ConnectedChannel> open_connected(const ConnectedOptions& options) override {
        return open_connected_channel({device_, number_}, options);
    }
    std::unique_ptr<ProtectionDomain> open_domain() override {
        return verbs::open_domain({device_, number_});
    }
    std::unique_ptr<VerbsQueue> open_queue() override { return verbs::open_queue({device_, number_}); }
    std::unique_ptr<SharedMembership> share_membership(const Gid& mgid, Pkey pkey, bool send_only) override {
        return kernel_groups_.share(mgid, pkey, send_only);
    }

private:
    // Each entry of a table is a system call.
    enum class Tables : uint8_t { keep, read };

    void require_infiniband() const {
        if (!is_ethernet_) return;
        throw SetupError{fmt::format("port {} of {} is in Ethernet mode, and IPoIB needs InfiniBand", number_,
                                     device_->name()),
                         fmt::format("use it as an ordinary DPDK port, or change its mode (on ConnectX: "
                                     "`mstconfig -d PCI_ADDRESS set LINK_TYPE_P{}=IB`, and reboot)",
                                     number_),
                         EPROTONOSUPPORT};
    }

    std::optional<PortAttributes> query(Tables tables) {
        ibv_context* context = device_->context();
        ibv_port_attr port{};
        if (ibv_query_port(context, number_, &port) != 0 || port.gid_tbl_len < 1) return std::nullopt;
        physical_state_ = port.phys_state;
        is_ethernet_ = port.link_layer == IBV_LINK_LAYER_ETHERNET;
        PortAttributes now{.state = port.state == IBV_PORT_ACTIVE_DEFER ? IBV_PORT_ACTIVE : port.state,
                           .node_guid = Guid{be64toh(device_->limits().node_guid)},
                           .lid = port.lid == raw(Lid::permissive) ? Lid::none : Lid{port.lid},
                           .lmc = port.lmc,
                           .sm_lid = Lid{port.sm_lid},
                           .sm_sl = port.sm_sl,
                           .subnet_timeout = port.subnet_timeout,
                           .max_mtu = port.max_mtu,
                           .active_mtu = port.active_mtu,
                           .rate = rate_of(port),
                           .gids = attributes_.gids,
                           .pkeys = attributes_.pkeys,
                           .is_roce = is_ethernet_};
        if (tables == Tables::keep && now.state == attributes_.state) return now;

        now.gids.assign(port.gid_tbl_len, Gid{});
        for (int index = 0; index < port.gid_tbl_len; ++index) {
            ibv_gid gid{};
            if (ibv_query_gid(context, number_, index, &gid) != 0) return std::nullopt;
            now.gids[index] = load<Gid>(&gid);
        }
        now.pkeys.assign(port.pkey_tbl_len, Pkey::none);
        for (int index = 0; index < port.pkey_tbl_len; ++index) {
            __be16 pkey = 0;
            if (ibv_query_pkey(context, number_, index, &pkey) != 0) return std::nullopt;
            now.pkeys[index] = Pkey{be16toh(pkey)};
        }
        return now;
    }

    // Drivers differ in which events they send, so ours come from what has changed.
    void refresh(Tables tables) {
        query_.start(query_interval);
        const auto queried = query(tables);
        if (!queried) return;
        const PortAttributes& now = *queried;
        const PortAttributes before = std::exchange(attributes_, now);
        const bool active = now.state == IBV_PORT_ACTIVE;
        if (now.state != before.state && !active) raise(PortEvent::down);
        if (now.gids != before.gids) raise(PortEvent::gid_change);
        if (now.pkeys != before.pkeys) raise(PortEvent::pkey_change);
        if (now.lid != before.lid || now.lmc != before.lmc) raise(PortEvent::lid_change);
        if (now.sm_lid != before.sm_lid || now.sm_sl != before.sm_sl) raise(PortEvent::sm_change);
        if (active && (now.state != before.state || now.active_mtu != before.active_mtu))
            raise(PortEvent::active);
    }

    void hear(const ibv_async_event& event) {
        switch (event.event_type) {
        case IBV_EVENT_DEVICE_FATAL:
            query_.cancel();
            if (std::exchange(attributes_.state, IBV_PORT_DOWN) != IBV_PORT_DOWN) raise(PortEvent::down);
            return raise(PortEvent::removed);
        case IBV_EVENT_PORT_ERR:
        case IBV_EVENT_CLIENT_REREGISTER:
            if (event.element.port_num != number_) return;
            refresh(Tables::read);
            // A port that went down and came back before we looked has lost its groups all the same.
            if (event.event_type == IBV_EVENT_CLIENT_REREGISTER || attributes_.state == IBV_PORT_ACTIVE)
                raise(PortEvent::client_reregister);
            return;
        case IBV_EVENT_PORT_ACTIVE:
        case IBV_EVENT_LID_CHANGE:
        case IBV_EVENT_SM_CHANGE:
        case IBV_EVENT_PKEY_CHANGE:
        case IBV_EVENT_GID_CHANGE:
            if (event.element.port_num == number_) refresh(Tables::read);
            return;
        default:
            return;
        }
    }

    std::shared_ptr<Device> device_;
    uint8_t number_;
    PortAttributes attributes_;
    uint8_t physical_state_ = 0;
    bool is_ethernet_ = false;
    std::optional<MadFile> mads_;
    KernelGroups kernel_groups_;
    Timer query_;
    Subscription events_;
};

}  // namespace

PortName PortName::parse(std::string_view text) {
    PortName name{std::string{text.substr(0, text.find('/'))}, 0};
    const std::string_view number = text.substr(std::min(text.size(), name.device.size() + 1));
    std::from_chars(number.data(), number.data() + number.size(), name.number);
    // One spelling, so that the registry knows a port by its link.
    if (name.device.empty() || name.number == 0 || number != std::to_string(name.number))
        throw SetupError{fmt::format("\"verbs:{}\" names no port", text),
                         "write verbs:DEVICE/PORT with ports counted from 1, such as verbs:mlx5_0/1"};
    return name;
}

std::unique_ptr<Port> open_port(ControlLoop& loop, const PortName& name) {
    return std::make_unique<VerbsPort>(loop, name);
}

}  // namespace ipath::verbs
