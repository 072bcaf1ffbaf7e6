#pragma once

#include "ipath/ipath_pmd/wire/roce.hpp"

// The values that a RoCE link puts in its IP and UDP headers.
namespace ipath::roce {

inline constexpr uint16_t udp_port = 4791;
inline constexpr uint8_t default_hop_limit = 64;
// The part of a traffic class that is not the DSCP, RFC 3168.
inline constexpr uint8_t ecn_bits = 0b11;

}  // namespace ipath::roce
