#pragma once

#include <tl/expected.hpp>

#include "ipath/core/counters.hpp"
#include "ipath/ipath_pmd/roce/headers.hpp"

// Translates in place between RoCEv2's IP packets and the frames, LRH to VCRC, that the rest of the stack
// knows. The BTH and what follows it stay where they are.
namespace ipath::roce {

// The room that from_ip() needs around its packet. to_ip() needs less, and only in front.
inline constexpr size_t headroom = sizeof(Lrh) + sizeof(Grh) - sizeof(inet::Ipv4Header) - sizeof(UdpHeader);
inline constexpr size_t tailroom = vcrc_size;

// A Congestion Notification Packet, A17.9.3.
inline constexpr Opcode cnp_opcode{0x81};

IPATH_COUNTER_NAMES(Fault, not_roce, bad_ip_header, bad_length, bad_icrc)

// `packet` starts at its IP header and may be any bytes. The frame has no LIDs, and its CRCs are not its own.
tl::expected<MutableBytes, Fault> from_ip(MutableBytes packet);

// `frame` has a GRH whose GIDs are of one family. `traffic_class` is for one that has none.
MutableBytes to_ip(MutableBytes frame, uint8_t traffic_class);

}  // namespace ipath::roce
