#include "ipath/fabric/switch.hpp"

#include "ipath/core/error.hpp"
#include "ipath/ipath_pmd/port/datagram_channel.hpp"

namespace ipath {

class Switch::OwnPort final : public Port {
public:
    explicit OwnPort(ManagedNode& node) : Port{node.loop(), "the switch"}, node_{node} {}
    using Port::raise;

    [[nodiscard]] const PortAttributes& attributes() const override { return node_.attributes(); }
    [[nodiscard]] std::string why_down() const override {
        return "no subnet manager has given the switch a LID; start one";
    }
    void report(Tally& tally) const override { node_.report(tally); }
    Subscription enable() override { return {}; }
    std::unique_ptr<MadAgent> open_agent(MadAgent::Options options) override {
        return node_.open_agent(std::move(options));
    }
    std::unique_ptr<DatagramChannel> open_datagram(const DatagramOptions& /*options*/) override {
        throw SetupError{"a switch's own port carries only MADs", "connect an adapter's port to the switch",
                         ENOTSUP};
    }

private:
    ManagedNode& node_;
};

Switch::Switch(ControlLoop& loop, Guid guid, const std::string& description)
    : crossbar_{std::make_unique<Crossbar>(loop)},
      attributes_{*crossbar_},
      node_{loop, *this, {NodeType::ib_switch, guid, last_switch_port, description}},
      own_port_{std::make_unique<OwnPort>(node_)},
      control_sender_{loop.poll([this] { return crossbar_->send_control(); })} {
    crossbar_->set_rules(0, rules_of(node_.port(0)));
}

Switch::~Switch() = default;

Port& Switch::own_port() { return *own_port_; }
void Switch::announce(PortEvent event) { own_port_->raise(event); }

Subscription Switch::plug(PortNumber number, Link& link) {
    crossbar_->plug(number, link);
    links_.at(number) = &link;
    Subscription plugged{[this, number] {
        links_[number] = nullptr;
        link_changed(number);
        crossbar_->unplug(number);
    }};
    link_changed(number);
    return plugged;
}

void Switch::link_changed(PortNumber number) {
    const Link* link = links_.at(number);
    const bool up = link != nullptr && link->is_up();
    if (up == node_.port(number).has_link) return;
    if (up) {
        node_.link_up(number, link->max_mtu());
    } else {
        node_.link_down(number);
    }
}

void Switch::port_changed(uint8_t port) {
    const PortRules rules = rules_of(node_.port(port));
    // Arming and activating are the subnet manager's own doing, and no news to it.
    if (port != 0 && rules.state != crossbar_->rules(port).state && rules.state <= IBV_PORT_INIT)
        attributes_.note_port_state_change();
    crossbar_->set_rules(port, rules);
}

void Switch::receive(PortNumber number, Bytes packet) {
    const Lid dlid = load<Lrh>(packet.data()).dlid.get();
    // The switch answers at its own LID before its table says so.
    if (dlid != Lid::permissive && !node_.attributes().owns(dlid)) return relay(number, packet);
    if (crossbar_->admit_control(number, packet)) node_.receive(number, packet);
}

void Switch::relay(PortNumber from, Bytes packet) {
    for_each_port(crossbar_->route_control(from, packet), [&](PortNumber to) {
        if (Link* link = links_[to]) link->send(packet);
    });
}

void Switch::transmit(uint8_t port, Bytes packet) {
    crossbar_->count_sent(port, packet);
    links_.at(port)->send(packet);
}

void Switch::report(PortNumber number, Tally& tally) const {
    crossbar_->report(number, tally);
    if (number == 0) node_.report(tally);
}

PortTotals Switch::totals(uint8_t port) const {
    Tally tally;
    crossbar_->report(port, tally);
    PortTotals totals{.transmit_packets = tally["tx_packets"],
                      .transmit_bytes = 4 * tally["tx_words"],
                      .receive_packets = tally["rx_packets"],
                      .receive_bytes = 4 * tally["rx_words"],
                      .relay_errors = tally["rx_drop_no_route"],
                      .transmit_constraint_errors = tally["tx_drop_partition"],
                      .receive_constraint_errors = tally["rx_drop_partition"]};
    for (const auto& [name, count] : tally) {
        if (name.starts_with("rx_drop_bad_")) totals.receive_errors += count;
        if (name.starts_with("tx_drop_") && name != "tx_drop_partition") totals.transmit_discards += count;
    }
    return totals;
}

}  // namespace ipath
