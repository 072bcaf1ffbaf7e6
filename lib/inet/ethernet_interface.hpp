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
// calls send() when it has no packets keeps its queues to itself. send() writes the Ethernet header into the
// headroom of a packet's first segment, which must therefore not be shared.
std::unique_ptr<Interface> make_ethernet_interface(ControlLoop& loop, const EthernetOptions& options);

}  // namespace ipath::inet
