#pragma once

#include <optional>

#include "ipath/core/dpdk.hpp"
#include "ipath/inet/address.hpp"

// The Ethernet, IP and ICMP headers, and the addresses that have a meaning of their own.
namespace ipath::inet {

using MacAddress = std::array<uint8_t, 6>;

struct EthernetHeader {
    MacAddress destination;
    MacAddress source;
    BigEndian<EtherType> type;
};
static_assert(sizeof(EthernetHeader) == 14);

enum class Protocol : uint8_t {
    hop_by_hop = 0,
    icmp = 1,
    igmp = 2,
    tcp = 6,
    udp = 17,
    routing = 43,
    fragment = 44,
    authentication = 51,
    icmpv6 = 58,
    destination_options = 60,
};

struct Ipv4Header {  // RFC 791, 3.1
    static constexpr uint16_t dont_fragment = 0x4000;
    static constexpr uint16_t more_fragments = 0x2000;
    static constexpr uint16_t offset_mask = 0x1fff;

    [[nodiscard]] size_t size() const { return size_t{version_ihl & 0xfU} * 4; }

    uint8_t version_ihl;
    uint8_t tos;
    BigEndian<uint16_t> total_length;
    BigEndian<uint16_t> identification;
    BigEndian<uint16_t> flags_offset;
    uint8_t ttl;
    Protocol protocol;
    BigEndian<uint16_t> checksum;
    std::array<uint8_t, 4> source;
    std::array<uint8_t, 4> destination;
};
static_assert(sizeof(Ipv4Header) == 20);

struct Ipv6Header {  // RFC 8200, 3
    BigEndian<uint32_t> version_class_flow;
    BigEndian<uint16_t> payload_length;
    Protocol next_header;
    uint8_t hop_limit;
    IpAddress source;
    IpAddress destination;
};
static_assert(sizeof(Ipv6Header) == 40 && alignof(Ipv6Header) == 1);

struct IcmpHeader {  // RFC 792 and RFC 4443, 2.1
    uint8_t type;
    uint8_t code;
    BigEndian<uint16_t> checksum;
    BigEndian<uint32_t> rest;
};

// These take the first byte of a whole IP header.
inline bool is_ipv4(const uint8_t* header) { return header[0] >> 4 == 4; }
inline EtherType ether_type_of(const uint8_t* header) {
    return is_ipv4(header) ? EtherType::ipv4 : EtherType::ipv6;
}
inline IpAddress source_of(const uint8_t* header) {
    return is_ipv4(header) ? IpAddress::from_v4(header + offsetof(Ipv4Header, source))
                           : IpAddress::from_v6(header + offsetof(Ipv6Header, source));
}
inline IpAddress destination_of(const uint8_t* header) {
    if (is_ipv4(header)) [[likely]]
        return IpAddress::from_v4(header + offsetof(Ipv4Header, destination));
    return IpAddress::from_v6(header + offsetof(Ipv6Header, destination));
}
inline IpAddress destination_of(const rte_mbuf* packet) {
    return destination_of(rte_pktmbuf_mtod(packet, const uint8_t*));
}

// What a packet carries, past IPv4's options or IPv6's extension headers.
struct UpperLayer {
    Protocol protocol;
    size_t offset;        // From the start of the IP header.
    size_t packet_size;   // As the IP header states it. The mbuf may hold more (padding) or less.
    bool fragment;        // It is part of a larger packet,
    bool later_fragment;  // and not the first part, so no header is at `offset`.
};
// For the IP packet `start` bytes into a chain. Empty if its headers are malformed or cut short.
std::optional<UpperLayer> find_upper_layer(const rte_mbuf* packet, size_t start = 0);

// The Internet checksum (RFC 1071) of bytes that come in pieces of any size.
class Checksum {
public:
    Checksum() = default;
    // Starts with the pseudo-header of either family, for a message of `size` bytes.
    Checksum(const IpAddress& source, const IpAddress& destination, Protocol protocol, size_t size);

    Checksum& add(Bytes bytes);
    [[nodiscard]] uint16_t value() const;

private:
    uint64_t sum_ = 0;
    bool odd_ = false;
};

// What belongs in a checksum field that is zero in the bytes given. Over intact bytes they give 0.
uint16_t internet_checksum(Bytes bytes);
uint16_t icmpv6_checksum(const IpAddress& source, const IpAddress& destination, Bytes message);

inline constexpr IpAddress unspecified_v4{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};
inline constexpr IpAddress limited_broadcast{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 255, 255, 255, 255}};
inline constexpr IpAddress all_hosts{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 224, 0, 0, 1}};
inline constexpr IpAddress all_nodes{{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
inline constexpr IpAddress all_routers{{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2}};

// Whether it can name one host on a wire: not unspecified, loopback, multicast or the limited broadcast.
bool is_host_address(const IpAddress& address);
// An IPv4 subnet's broadcast address. A /31 or /32 has none (RFC 3021), and neither has IPv6.
std::optional<IpAddress> directed_broadcast(const Prefix& prefix);
// RFC 4291, 2.7.1
IpAddress solicited_node_group(const IpAddress& address);
// For a multicast group (RFC 1112, 6.4; RFC 2464, 7) or the limited broadcast.
MacAddress group_mac(const IpAddress& group);
// RFC 2464, 4 and 5
IpAddress link_local_from_mac(const MacAddress& mac);

}  // namespace ipath::inet
