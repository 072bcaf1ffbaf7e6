#include "ipath/ipoib/ethdev/device.hpp"

#include "ipath/core/control_thread.hpp"

namespace ipoib::ethdev {

Device::Device(std::string name, const std::string& arguments)
    : settings_{.name = name, .arguments = Arguments::parse(name, arguments)},
      loop_{background_control_loop()} {
    const std::scoped_lock lock{*loop_};
    auto port = open_port(*loop_, settings_.arguments.port);
    if (settings_.arguments.interface.mode == Mode::connected) cm_ = connected::connection_manager(port);
    sa_ = rdmacm::SaClient::of(port);
    port_ = std::move(port);
    settings_.mac = settings_.arguments.mac.value_or(default_mac(port_->attributes().guid(), name));
}

Device::~Device() {
    const std::scoped_lock lock{*loop_};
    stop();
    cm_.reset();
    sa_.reset();
    port_.reset();
}

void Device::start(const QueueSettings& queues, std::function<void(const rte_eth_link&)> link_changed) {
    const std::scoped_lock lock{*loop_};
    bridge_ = std::make_unique<Bridge>(port_, settings_, queues, learned_);
    link_changes_ = bridge_->on_change([this, tell = std::move(link_changed)] { tell(link()); });
}

void Device::stop() {
    const std::scoped_lock lock{*loop_};
    if (!bridge_) return;
    link_changes_.reset();
    paused_.clear();
    bridge_->discard();
    bridge_->report(earlier_runs_);
    bridge_.reset();
}

void Device::reset() {
    const std::scoped_lock lock{*loop_};
    learned_ = {};
    reset_counters();
}

rte_eth_link Device::link() const {
    const bool up = bridge_->is_up();
    const int speed = ibv_rate_to_mbps(port_->attributes().rate);
    rte_eth_link link{};
    link.link_speed = !up ? RTE_ETH_SPEED_NUM_NONE : speed > 0 ? speed : RTE_ETH_SPEED_NUM_UNKNOWN;
    link.link_duplex = RTE_ETH_LINK_FULL_DUPLEX;
    link.link_autoneg = RTE_ETH_LINK_AUTONEG;
    link.link_status = up ? RTE_ETH_LINK_UP : RTE_ETH_LINK_DOWN;
    return link;
}

void Device::pause(Gate& queue, bool paused) {
    const std::scoped_lock lock{*loop_};
    if (paused)
        paused_.try_emplace(&queue, queue);
    else
        paused_.erase(&queue);
}

template <class Edit>
void Device::change_settings(Edit edit) {
    const std::scoped_lock lock{*loop_};
    edit();
    if (bridge_) bridge_->follow_settings();
}

void Device::set_mac(const Mac& mac) {
    change_settings([&] { settings_.mac = mac; });
}

void Device::set_mtu(std::optional<uint32_t> mtu) {
    change_settings([&] { settings_.mtu = mtu; });
}

void Device::set_multicast_list(std::vector<Mac> list) {
    change_settings([&] { settings_.multicast_list = std::move(list); });
}

void Device::set_mode(Mode mode) {
    const std::scoped_lock lock{*loop_};
    Options options = settings_.arguments.interface;
    options.mode = mode;
    options.validate();
    Options{.mode = mode, .mtu = settings_.mtu}.validate();
    if (mode == Mode::connected && !cm_) cm_ = connected::connection_manager(port_);
    settings_.arguments.interface = options;
}

Tally Device::totals() const {
    Tally tally = earlier_runs_;
    if (bridge_) bridge_->report(tally);
    port_->report(tally);
    sa_->report(tally);
    if (cm_) cm_->report(tally);
    return tally;
}

Tally Device::counters() const {
    const std::scoped_lock lock{*loop_};
    return statistics_.since_reset(totals());
}

void Device::reset_counters() {
    const std::scoped_lock lock{*loop_};
    statistics_.reset(totals());
}

}  // namespace ipoib::ethdev
