#pragma once

#include "ipath/ipath_pmd/link/device_link.hpp"

namespace ipath {

// A link that carries whole IB packets, LRH to VCRC, one in each Ethernet frame of EtherType 0x88B5, on the
// DPDK port of this name. Throws SetupError.
std::unique_ptr<DeviceLink> open_cable(ControlLoop& loop, const std::string& device);

}  // namespace ipath
