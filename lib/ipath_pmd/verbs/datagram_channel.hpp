#pragma once

#include "ipath/ipath_pmd/port/datagram_channel.hpp"
#include "ipath/ipath_pmd/verbs/device.hpp"

namespace ipath::verbs {

// A datagram channel on `port`, which is port `number` of `device`. Throws a SetupError.
std::unique_ptr<DatagramChannel> open_datagram_channel(Port& port, Device& device, uint8_t number,
                                                       const DatagramOptions& options);

}  // namespace ipath::verbs
