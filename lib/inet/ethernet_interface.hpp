#pragma once

#include "ipath/core/ethernet_device.hpp"
#include "ipath/inet/hold_queue.hpp"
#include "ipath/inet/interface.hpp"
#include "ipath/inet/resolver.hpp"

namespace ipath::inet {

struct EthernetOptions {
    EthernetDeviceOptions device;
    ResolverOptions resolver;
    HoldLimits hold;
};

// IP on any DPDK port, which runs for as long as the result lives. Throws a SetupError.
//
// It may have fewer queues than were asked for. ARP and ND arrive through the receive queues, so poll them
// all. They leave through transmit queue 0, which control borrows when nobody calls it; a worker that also
// calls send() when it has no packets keeps its queues to itself, and a bond's LACP alive. send() writes the
// Ethernet header into the headroom of a packet's first segment, which must therefore not be shared.
std::unique_ptr<Interface> make_ethernet_interface(ControlLoop& loop, const EthernetOptions& options);

struct VlanOptions {
    uint16_t vlan;
    std::optional<uint16_t> mtu;  // By default, and at most, the device's.
    ResolverOptions resolver;
    HoldLimits hold;
};

// IP on an 802.1Q VLAN of the device that `untagged` runs, with neighbours and groups of its own. Throws a
// SetupError.
//
// Its receive queue i gives what the untagged interface's queue i has set aside, so poll both, on any lcores.
// Transmit queue i of all a device's interfaces is one queue of the device: use them from one lcore at a
// time.
std::unique_ptr<Interface> make_vlan_interface(Interface& untagged, const VlanOptions& options);

}  // namespace ipath::inet
