#include "ipath/ipath_pmd/port/soft_port.hpp"

#include <cerrno>

#include <unistd.h>

#include "ipath/ipath_pmd/port/managed_node.hpp"

namespace ipath {
namespace {

constexpr uint8_t only_port = 1;

std::string describe_node() {
    std::array<char, 32> host{};
    gethostname(host.data(), host.size() - 1);
    return std::string{host.data()} + " " + program_invocation_short_name;
}

}  // namespace

struct SoftPort::State final : NodeHardware {
    State(SoftPort& owner, std::unique_ptr<Link> cable, Guid guid)
        : port{owner},
          link{std::move(cable)},
          node{owner.loop(),
               *this,
               {.guid = guid, .description = describe_node(), .roce_gids = link->roce_gids()}},
          stop_notice{owner.loop(), [this] { port.raise(PortEvent::down); }} {
        link->report_to(
            {.changed = [this] { follow_link(); }, .received = [this](Bytes packet) { hear(packet); }});
    }

    void follow_link() {
        if (link->is_up()) return node.link_up(only_port, link->max_mtu());
        node.link_down(only_port);
    }

    // The last user may be half destroyed by now, so the event waits for a later turn.
    void stop() {
        link->stop();
        stopping = true;
        node.link_down(only_port);
        stopping = false;
    }

    void hear(Bytes packet) {
        ++control.receive_packets;
        control.receive_bytes += packet.size() + icrc_size;
        node.receive(only_port, packet);
    }

    void transmit(uint8_t /*port*/, Bytes packet) override {
        ++control.transmit_packets;
        control.transmit_bytes += packet.size() + icrc_size;
        link->send(packet);
    }

    void route(Bytes packet) override { transmit(only_port, packet); }

    void announce(PortEvent event) override {
        if (stopping) return stop_notice.start();
        if (event == PortEvent::down || event == PortEvent::active) stop_notice.cancel();
        port.raise(event);
    }

    [[nodiscard]] PortTotals totals(uint8_t /*port*/) const override {
        Tally tally;
        port.report(tally);
        PortTotals totals = control;
        for (const char* name :
             {"rx_drop_bad_icrc", "rx_drop_bad_vcrc", "rx_drop_bad_frame", "rx_drop_bad_length"})
            totals.receive_errors += tally[name];
        totals.transmit_discards = tally["tx_drop_link_down"] + tally["tx_drop_control_backlog"];
        return totals;
    }

    bool take_datagram(const PacketView& packet) override {
        bool taken = false;
        datagrams.emit(packet, taken);
        return taken;
    }

    SoftPort& port;
    std::unique_ptr<Link> link;
    ManagedNode node;
    Signal<const PacketView&, bool&> datagrams;
    PortTotals control;
    unsigned enablers = 0;
    bool stopping = false;
    Timer stop_notice;
};

SoftPort::SoftPort(ControlLoop& loop, std::string name, std::unique_ptr<Link> link, Guid guid)
    : Port{loop, std::move(name)}, state_{std::make_unique<State>(*this, std::move(link), guid)} {}

SoftPort::~SoftPort() = default;

const PortAttributes& SoftPort::attributes() const { return state_->node.attributes(); }
Link& SoftPort::link() const { return *state_->link; }
KeyViolations& SoftPort::violations() { return state_->node.violations(); }
uint32_t SoftPort::capabilities() const { return state_->node.port(only_port).info.capabilities.get(); }
void SoftPort::send_control(Bytes packet) { state_->node.send(packet); }

std::string SoftPort::why_down() const {
    if (!link().is_up()) return link().why_down();
    if (state_->node.port(only_port).info.physical_state() == PhysicalState::disabled)
        return "a management program has disabled the port; restart this program";
    if (attributes().state == IBV_PORT_ACTIVE) return {};
    if (attributes().state == IBV_PORT_ARMED)
        return "the subnet manager has armed the port but not made it Active; see its log";
    return link().adapter_peer()
               ? "no subnet manager has set the port up; give one end sm=on, or run OpenSM there"
               : "no subnet manager has set the port up; start one on the subnet, such as OpenSM";
}

void SoftPort::report(Tally& tally) const {
    link().report(tally);
    state_->node.report(tally);
}

Subscription SoftPort::enable() {
    if (state_->enablers == 0) link().start();
    ++state_->enablers;
    return Subscription{[this] {
        if (--state_->enablers == 0) state_->stop();
    }};
}

std::unique_ptr<MadAgent> SoftPort::open_agent(MadAgent::Options options) {
    return state_->node.open_agent(std::move(options));
}

Subscription SoftPort::on_control_datagram(std::function<bool(const PacketView&)> handler) {
    return state_->datagrams.subscribe(
        [handler = std::move(handler)](const PacketView& packet, bool& taken) { taken |= handler(packet); });
}

}  // namespace ipath
