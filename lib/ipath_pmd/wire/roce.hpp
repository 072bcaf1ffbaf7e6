#pragma once

#include <bit>

#include "ipath/inet/ip.hpp"
#include "ipath/ipath_pmd/wire/headers.hpp"

// RoCEv2, IBA annex A17: IP and UDP headers stand where the LRH and the GRH would, and a GID is an IP
// address.
namespace ipath::roce {

struct UdpHeader {  // RFC 768
    BigEndian<uint16_t> source_port;
    BigEndian<uint16_t> destination_port;
    BigEndian<uint16_t> length;
    BigEndian<uint16_t> checksum;
};

// Version 4, with no options.
inline constexpr uint8_t plain_ipv4 = 0x45;

inline inet::IpAddress address_of(const Gid& gid) { return {gid.bytes}; }
inline Gid gid_of(const inet::IpAddress& address) { return {address.bytes}; }

inline inet::Ipv4Header ipv4_header_for(const Grh& grh) {
    // An identification means nothing in a packet that is never fragmented, RFC 6864.
    inet::Ipv4Header header{
        .version_ihl = plain_ipv4,
        .tos = grh.traffic_class(),
        .total_length = uint16_t(sizeof header + sizeof(UdpHeader) + grh.payload_size.get()),
        .flags_offset = inet::Ipv4Header::dont_fragment,
        .ttl = grh.hop_limit,
        .protocol = inet::Protocol::udp,
        .source = load<std::array<uint8_t, 4>>(&grh.sgid.bytes[12]),
        .destination = load<std::array<uint8_t, 4>>(&grh.dgid.bytes[12])};
    header.checksum = inet::internet_checksum(bytes_of(header));
    return header;
}

inline inet::Ipv6Header ipv6_header_for(const Grh& grh) {
    auto header = std::bit_cast<inet::Ipv6Header>(grh);
    header.payload_length = uint16_t(sizeof(UdpHeader) + grh.payload_size.get());
    header.next_header = inet::Protocol::udp;
    return header;
}

inline Grh grh_for(const inet::Ipv4Header& header) {
    return {.version_class_flow = 6U << 28 | uint32_t{header.tos} << 20,
            .payload_size = uint16_t(header.total_length.get() - sizeof header - sizeof(UdpHeader)),
            .next_header = Grh::next_is_bth,
            .hop_limit = header.ttl,
            .sgid = gid_of(inet::IpAddress::from_v4(&header.source)),
            .dgid = gid_of(inet::IpAddress::from_v4(&header.destination))};
}

inline Grh grh_for(const inet::Ipv6Header& header) {
    auto grh = std::bit_cast<Grh>(header);
    grh.payload_size = uint16_t(header.payload_length.get() - sizeof(UdpHeader));
    grh.next_header = Grh::next_is_bth;
    return grh;
}

}  // namespace ipath::roce
