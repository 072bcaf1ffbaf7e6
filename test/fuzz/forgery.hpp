// What it takes for mutated bytes to get past lengths and checksums, and packets to start from.
#pragma once

#include "ipath/core/dpdk.hpp"
#include "ipath/inet/address.hpp"

#include "script.hpp"

namespace ipath::fuzz {

// Gives an IB packet a size that is possible, and has its LRH and any GRH say so.
Buffer sealed(Buffer packet);
// Puts right the length and header checksum of an IP packet, and the checksum of its ICMP or ICMPv6.
void repair_ip(MutableBytes packet);

// A packet whose segments are each a heap block that ends with their data, so that AddressSanitizer sees an
// overrun, which in a pool's own buffers it cannot. The first has `first_size` bytes, or with 0 all of them.
// Its block is never smaller than `least_room`.
Owned<rte_mbuf> exact_packet(rte_mempool* pool, Bytes bytes, size_t first_size = 0, size_t least_room = 0);
// The same, of an mbuf that is empty.
void fill_exactly(rte_mbuf* packet, Bytes bytes, size_t first_size, size_t least_room);

struct Sample {
    inet::EtherType type;
    Buffer body;
};
// ARP, ND, IGMP, MLD, ICMP and UDP from 198.18.0.`from` and 2001:db8::`from`, to `to` or to groups.
std::vector<Sample> samples(const inet::LinkAddress& sender, unsigned from, unsigned to);

}  // namespace ipath::fuzz
