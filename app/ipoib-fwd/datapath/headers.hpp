#pragma once

#include <optional>

#include "ipath/inet/interface.hpp"
#include "ipath/inet/ip.hpp"

#include "datapath/counters.hpp"
#include "datapath/prefix_trie.hpp"

// What forwarding reads and writes in a packet that starts at its IP header.
namespace ipath::router {

using inet::Family;

inline uint8_t* header_of(const rte_mbuf* packet) { return rte_pktmbuf_mtod(packet, uint8_t*); }

// By what the link said, which the header has yet to bear out.
inline Family family_of(const rte_mbuf* packet) {
    return RTE_ETH_IS_IPV4_HDR(packet->packet_type) != 0 ? Family::v4 : Family::v6;
}

constexpr size_t destination_offset(Family family) {
    return family == Family::v4 ? offsetof(inet::Ipv4Header, destination)
                                : offsetof(inet::Ipv6Header, destination);
}

constexpr size_t ttl_offset(Family family) {
    return family == Family::v4 ? offsetof(inet::Ipv4Header, ttl) : offsetof(inet::Ipv6Header, hop_limit);
}

inline PrefixTrie::Key key_of(const rte_mbuf* packet) {
    const Family family = family_of(packet);
    return {header_of(packet) + destination_offset(family), family};
}

// Not zero for the first bytes of IPv4 addresses that are not all global.
extern const std::array<uint8_t, 256> special_first_bytes;

constexpr uint64_t add_with_carry(uint64_t one, uint64_t other) {
    const uint64_t sum = one + other;
    return sum + (sum < one ? 1 : 0);
}

// Whether a packet passes every check that needs no route, as it is. False only means "look closer".
template <Family family>
[[gnu::always_inline]] inline bool is_ordinary(const rte_mbuf* packet, const uint8_t* header) {
    if (family_of(packet) != family || (packet->ol_flags & inet::link_multicast_flag) != 0) return false;
    if constexpr (family == Family::v4) {
        const auto& ip = *reinterpret_cast<const inet::Ipv4Header*>(header);
        if (packet->data_len < sizeof ip || ip.version_ihl != 0x45 || ip.ttl <= 1) return false;
        if (ip.total_length.get() != packet->pkt_len) return false;
        // A sum with end-around carry keeps its remainder by 0xffff at any width (RFC 1071, 2).
        const uint64_t sum = add_with_carry(
            add_with_carry(load<uint64_t>(header), load<uint64_t>(header + 8)), load<uint32_t>(header + 16));
        if (sum % 0xffff != 0) return false;
        return (special_first_bytes[ip.source[0]] | special_first_bytes[ip.destination[0]]) == 0;
    } else {
        const auto& ip = *reinterpret_cast<const inet::Ipv6Header*>(header);
        const auto is_special = [](uint8_t first) { return uint8_t(first + 2) <= 2; };  // fe, ff and 00.
        return packet->data_len >= sizeof ip && header[0] >> 4 == 6 && ip.hop_limit > 1 &&
               ip.payload_length.get() + sizeof ip == packet->pkt_len && !is_special(ip.source.bytes[0]) &&
               !is_special(ip.destination.bytes[0]);
    }
}

template <Family family>
[[gnu::always_inline]] inline void decrement_ttl(uint8_t* header) {
    --header[ttl_offset(family)];
    if constexpr (family == Family::v4) {
        // RFC 1624: the result is never 0xffff.
        constexpr uint16_t step = RTE_BE16(0x0100);
        uint8_t* field = header + offsetof(inet::Ipv4Header, checksum);
        const auto checksum = load<uint16_t>(field);
        store(field, uint16_t(checksum + step + (checksum >= 0xffff - step ? 1 : 0)));
    }
}

// RFC 1812, 5.2.2, and the like for IPv6. It cuts the link's padding off a packet that passes.
std::optional<Drop> check_header(rte_mbuf* packet);

struct OptionFault {
    Drop reason;
    uint8_t offset;
};
// For an IPv4 header that has been checked. Options that are not faults are passed on untouched.
std::optional<OptionFault> check_options(const uint8_t* header);

// Enough for the largest packet over the 576 bytes that every IPv4 host takes.
inline constexpr size_t max_fragments = 128;
// Whether it is IPv4 without DF.
bool may_fragment(const rte_mbuf* packet);
// The part of `room` that it has filled, which is none if either that or the pool is too small.
Burst make_fragments(const rte_mbuf* packet, Burst room, uint32_t mtu, rte_mempool* pool);

// Lowers a TCP SYN's maximum segment size to fit `mtu`, and says whether it had to.
bool clamp_mss(rte_mbuf* packet, uint32_t mtu);

}  // namespace ipath::router
