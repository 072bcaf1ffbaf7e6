#pragma once

#include "ipath/core/dpdk.hpp"

// Copies of a long message's packets into a record ring. Neither the message nor the ring is likely to be in
// this core's cache, so each line that is copied fetches one of the next packet's at both ends.
namespace ipath {

// Shorter packets gain nothing.
inline constexpr size_t long_copy_size = 1024;

void copy_long(MutableBytes record, const uint8_t* from);
// As gather(), for a chain that is known to be long enough.
void gather_long(const rte_mbuf* packet, size_t offset, MutableBytes record);

}  // namespace ipath
