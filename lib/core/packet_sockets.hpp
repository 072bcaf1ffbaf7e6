#pragma once

#include <cstdint>

#include "ipath/core/subscription.hpp"

namespace ipath {

// Has a started net_af_packet port receive frames as they were on the wire, while the result lives. Left to
// itself the kernel joins fragments and TCP segments, and the port truncates the result. Call it before the
// first burst. Throws a SetupError.
Subscription receive_frames_unjoined(uint16_t port);

}  // namespace ipath
