#pragma once

#include <cstdint>

#include "ipath/core/subscription.hpp"

namespace ipath {

class ControlLoop;

// Makes a started net_memif port safe to use while the result lives: a hang-up waits for the bursts under
// way, and another user's process is turned away unless the port has a secret= or a socket file to keep it
// out. Every burst on the port has to be inside a gate of `loop`, and the port carries nothing until the loop
// has turned.
Subscription guard_memif(ControlLoop& loop, uint16_t port);

}  // namespace ipath
