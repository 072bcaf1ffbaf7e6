#pragma once

#include "ipath/inet/interface.hpp"
#include "ipath/ipath_pmd/link/device_link.hpp"
#include "ipath/ipath_pmd/roce/options.hpp"

namespace ipath::roce {

// A link that is an IP host: inet's Ethernet interface does its ARP, ND and VLAN, and holds its packets while
// their next hop is unknown.
class Host : public Framing {
public:
    [[nodiscard]] virtual const Options& options() const = 0;
    // For neighbours and groups. Its queues are the link's.
    [[nodiscard]] virtual inet::Interface& interface() const = 0;
    // Whom a packet for `destination` is given to: the destination itself, a gateway, or nobody.
    [[nodiscard]] virtual std::optional<inet::IpAddress> next_hop(
        const inet::IpAddress& destination) const = 0;
};

// RoCEv2 on the DPDK port of this name. Its framing() is a Host. Throws SetupError.
std::unique_ptr<DeviceLink> open_link(ControlLoop& loop, const std::string& device, const Options& options);

}  // namespace ipath::roce
