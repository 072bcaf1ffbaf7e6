#pragma once

#include "ipath/fabric/switch.hpp"

namespace ipath {

// Keeps a switch's data path turning for as long as the result lives: on EAL's first worker lcore, or in the
// control loop if there is none. Either way it spins only while there is traffic.
Subscription start_forwarding(Switch& fabric);

}  // namespace ipath
