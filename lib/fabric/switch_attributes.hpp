#pragma once

#include "ipath/fabric/crossbar.hpp"
#include "ipath/ipath_pmd/port/node_hardware.hpp"

namespace ipath {

// The SMA's attributes that only a switch has: SwitchInfo and the forwarding tables, IBA 14.2.5.
class SwitchAttributes : Pinned {
public:
    explicit SwitchAttributes(Crossbar& crossbar) : crossbar_{crossbar} {}

    // As NodeHardware::serve_attribute.
    uint16_t serve(Smp& smp);
    void note_port_state_change() { port_state_change_ = unreported_change_ = true; }

private:
    uint16_t serve_switch_info(Smp& smp);
    uint16_t serve_linear_block(Smp& smp);
    uint16_t serve_multicast_block(Smp& smp);

    Crossbar& crossbar_;
    uint8_t life_time_ = 0;
    bool port_state_change_ = false;
    // OpenSM clears PortStateChange after it has read the ports, and ignores traps that come in quick
    // succession. A change since it read SwitchInfo therefore survives the clearing, or it would be missed.
    bool unreported_change_ = false;
};

// What the subnet manager's settings for a port mean to forwarding.
PortRules rules_of(const NodePort& port);

}  // namespace ipath
