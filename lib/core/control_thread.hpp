#pragma once

#include <memory>

#include "ipath/core/control_loop.hpp"

namespace ipath {

// The process's own control loop, for applications that do not run one. It turns on a service core if EAL
// has one, and otherwise in a control thread, for as long as somebody holds it. Do not drop the last
// reference while holding its lock.
std::shared_ptr<ControlLoop> background_control_loop();

}  // namespace ipath
