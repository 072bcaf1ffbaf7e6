#pragma once

#include "ipath/fabric/patch_panel.hpp"

namespace ipath {

// Answers /ipath/switch/ports and /ipath/switch/port,NUMBER on DPDK's telemetry socket while the result
// lives.
Subscription serve_telemetry(Switch& fabric, const PatchPanel& panel);

}  // namespace ipath
