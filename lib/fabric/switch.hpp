#pragma once

#include "ipath/fabric/switch_attributes.hpp"
#include "ipath/ipath_pmd/port/managed_node.hpp"

namespace ipath {

// An InfiniBand switch whose ports are links of any kind. It belongs to the control lcore, except that one
// other lcore may be the one to call forward().
class Switch final : NodeHardware {
public:
    Switch(ControlLoop& loop, Guid guid, const std::string& description);
    ~Switch() override;

    // Puts a link on a free port, from 1 to last_switch_port, for as long as the result lives. The caller
    // starts the link, and passes its events on.
    Subscription plug(PortNumber number, Link& link);
    void link_changed(PortNumber number);
    void receive(PortNumber number, Bytes packet);

    // One turn of the data path. It says how many packets it moved.
    size_t forward() { return crossbar_->forward(); }

    // Port 0, which has MADs only: where a subnet manager runs.
    [[nodiscard]] Port& own_port();
    [[nodiscard]] const PortInfo& info(PortNumber number) const { return node_.port(number).info; }
    void report(PortNumber number, Tally& tally) const;

private:
    class OwnPort;

    void transmit(uint8_t port, Bytes packet) override;
    void route(Bytes packet) override { relay(0, packet); }
    void announce(PortEvent event) override;
    [[nodiscard]] PortTotals totals(uint8_t port) const override;
    void port_changed(uint8_t port) override;
    uint16_t serve_attribute(Smp& smp) override { return attributes_.serve(smp); }

    void relay(PortNumber from, Bytes packet);

    std::unique_ptr<Crossbar> crossbar_;
    SwitchAttributes attributes_;
    std::array<Link*, last_switch_port + 1> links_{};
    ManagedNode node_;
    std::unique_ptr<OwnPort> own_port_;
    Subscription control_sender_;
};

}  // namespace ipath
