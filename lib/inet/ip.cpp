#include "ipath/inet/ip.hpp"

#include <rte_ip.h>

namespace ipath::inet {
namespace {

template <class Header>
bool read(const rte_mbuf* packet, size_t offset, Header& header) {
    return gather(packet, offset, {reinterpret_cast<uint8_t*>(&header), sizeof header});
}

std::optional<UpperLayer> past_ipv4(const Ipv4Header& header) {
    if (header.size() < sizeof header || header.total_length.get() < header.size()) return std::nullopt;
    const uint16_t flags = header.flags_offset.get();
    return UpperLayer{.protocol = header.protocol,
                      .offset = header.size(),
                      .packet_size = header.total_length.get(),
                      .fragment = (flags & (Ipv4Header::more_fragments | Ipv4Header::offset_mask)) != 0,
                      .later_fragment = (flags & Ipv4Header::offset_mask) != 0};
}

bool is_extension(Protocol protocol) {
    using enum Protocol;
    return protocol == hop_by_hop || protocol == routing || protocol == fragment ||
           protocol == authentication || protocol == destination_options;
}

std::optional<UpperLayer> past_ipv6(const rte_mbuf* packet, size_t start) {
    Ipv6Header header;
    if (!read(packet, start, header) || header.version_class_flow.get() >> 28 != 6) return std::nullopt;
    UpperLayer upper{.protocol = header.next_header,
                     .offset = sizeof header,
                     .packet_size = sizeof header + header.payload_length.get()};
    while (is_extension(upper.protocol) && !upper.later_fragment) {
        struct {
            Protocol next;
            uint8_t length;
            BigEndian<uint16_t> fragment_offset;
        } extension;
        if (!read(packet, start + upper.offset, extension)) return std::nullopt;
        if (upper.protocol == Protocol::fragment) {
            upper.fragment = true;
            upper.later_fragment = extension.fragment_offset.get() >> 3 != 0;
            upper.offset += 8;
        } else {
            upper.offset +=
                8 + size_t{extension.length} * (upper.protocol == Protocol::authentication ? 4 : 8);
        }
        upper.protocol = extension.next;
        if (upper.offset > upper.packet_size) return std::nullopt;
    }
    return upper;
}

}  // namespace

std::optional<UpperLayer> find_upper_layer(const rte_mbuf* packet, size_t start) {
    Ipv4Header header;
    if (!read(packet, start, header)) return std::nullopt;
    return is_ipv4(&header.version_ihl) ? past_ipv4(header) : past_ipv6(packet, start);
}

Checksum::Checksum(const IpAddress& source, const IpAddress& destination, Protocol protocol, size_t size)
    : sum_{size + raw(protocol)} {
    const size_t skipped = source.is_v4() && destination.is_v4() ? 12 : 0;
    add(Bytes{source.bytes}.subspan(skipped)).add(Bytes{destination.bytes}.subspan(skipped));
}

Checksum& Checksum::add(Bytes bytes) {
    const uint16_t part = rte_be_to_cpu_16(rte_raw_cksum(bytes.data(), bytes.size()));
    sum_ += odd_ ? rte_bswap16(part) : part;
    odd_ ^= bytes.size() % 2 != 0;
    return *this;
}

uint16_t Checksum::value() const {
    uint64_t sum = sum_;
    while (sum > 0xffff) sum = (sum & 0xffff) + (sum >> 16);
    return uint16_t(~sum);
}

uint16_t internet_checksum(Bytes bytes) { return Checksum{}.add(bytes).value(); }

uint16_t icmpv6_checksum(const IpAddress& source, const IpAddress& destination, Bytes message) {
    return Checksum{source, destination, Protocol::icmpv6, message.size()}.add(message).value();
}

bool is_host_address(const IpAddress& address) {
    constexpr IpAddress loopback{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
    if (address.is_multicast() || address == limited_broadcast) return false;
    if (address.is_v4()) return address.bytes[12] != 0 && address.bytes[12] != 127;
    return !address.is_unspecified() && address != loopback;
}

std::optional<IpAddress> directed_broadcast(const Prefix& prefix) {
    if (!prefix.address.is_v4() || prefix.length > 30) return std::nullopt;
    const auto address = load<BigEndian<uint32_t>>(prefix.address.wire().data());
    const BigEndian<uint32_t> broadcast{address.get() | ~0U >> prefix.length};
    return IpAddress::from_v4(&broadcast);
}

IpAddress solicited_node_group(const IpAddress& address) {
    const auto& low = address.bytes;
    return {{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, low[13], low[14], low[15]}};
}

MacAddress group_mac(const IpAddress& group) {
    const auto& low = group.bytes;
    if (group == limited_broadcast) return {0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
    if (group.is_v4()) return {0x01, 0x00, 0x5e, uint8_t(low[13] & 0x7f), low[14], low[15]};
    return {0x33, 0x33, low[12], low[13], low[14], low[15]};
}

IpAddress link_local_from_mac(const MacAddress& mac) {
    return {{0xfe, 0x80, 0, 0, 0, 0, 0, 0, uint8_t(mac[0] ^ 2), mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4],
             mac[5]}};
}

}  // namespace ipath::inet
