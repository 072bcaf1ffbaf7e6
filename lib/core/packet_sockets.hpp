#pragma once

#include <cstdint>

namespace ipath {

// Has a started net_af_packet port receive frames as they were on the wire. Left to
// itself the kernel joins fragments and TCP segments, and the port truncates the result. Call it before the
// first burst. Throws a SetupError.
void receive_frames_unjoined(uint16_t port);

}  // namespace ipath
