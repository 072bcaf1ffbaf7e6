#pragma once

#include <vector>

#include "ipath/inet/ip.hpp"

namespace ipath::inet {

using Packet = std::vector<uint8_t>;

inline IpAddress ip(std::string_view text) { return IpAddress::parse(text); }

// One of 65,536 hosts of 198.19.0.0/16.
inline IpAddress host(unsigned number) {
    const BigEndian<uint32_t> address{0xc613'0000 + number};
    return IpAddress::from_v4(&address);
}

inline Packet operator+(Packet front, Bytes back) {
    front.insert(front.end(), back.begin(), back.end());
    return front;
}

inline Packet ip_packet(const IpAddress& from, const IpAddress& to, Protocol protocol, const Packet& payload,
                        uint16_t flags_offset = 0) {
    const auto size = uint16_t(payload.size());
    if (!from.is_v4())
        return Packet{} + bytes_of(Ipv6Header{6U << 28, size, protocol, 64, from, to}) + payload;
    Ipv4Header header{0x45, 0, uint16_t(size + sizeof header), 0, flags_offset, 64, protocol};
    std::copy_n(from.wire().begin(), 4, header.source.begin());
    std::copy_n(to.wire().begin(), 4, header.destination.begin());
    header.checksum = internet_checksum(bytes_of(header));
    return Packet{} + bytes_of(header) + payload;
}

// A UDP packet of `size` bytes to the discard port, filled with `mark`.
inline Packet udp(const IpAddress& from, const IpAddress& to, size_t size = 64, uint8_t mark = 0) {
    Packet payload(size - (from.is_v4() ? sizeof(Ipv4Header) : sizeof(Ipv6Header)), mark);
    store(payload.data(), std::array<BigEndian<uint16_t>, 4>{9, 9, uint16_t(payload.size()), 0});
    store(&payload[6], BigEndian{Checksum{from, to, Protocol::udp, payload.size()}.add(payload).value()});
    return ip_packet(from, to, Protocol::udp, payload);
}

}  // namespace ipath::inet
