#include "ipath/inet/icmp.hpp"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <rte_random.h>

namespace ipath::inet {
namespace {

constexpr uint8_t hop_limit = 64;
constexpr uint8_t internetwork_control = 0xc0;  // RFC 1812, 4.3.2.5
constexpr size_t largest_v4_error = 576;
constexpr size_t largest_v6_error = 1280;

struct Inspected {
    [[nodiscard]] bool is_icmp() const { return upper.protocol == (v4 ? Protocol::icmp : Protocol::icmpv6); }

    bool v4;
    uint8_t traffic_class;
    IpAddress source;
    IpAddress destination;
    UpperLayer upper;
    size_t size;                     // What is there, less the link's padding.
    std::optional<IcmpHeader> icmp;  // If it is ICMP, and the header is there.
};

std::optional<Inspected> inspect(const rte_mbuf* packet, size_t start) {
    const auto upper = find_upper_layer(packet, start);
    if (!upper) return std::nullopt;
    std::array<uint8_t, sizeof(Ipv6Header)> header{};
    gather(packet, start, header);  // An IPv4 packet may end sooner.
    const bool v4 = is_ipv4(header.data());
    Inspected seen{.v4 = v4,
                   .traffic_class = v4 ? header[1] : uint8_t(header[0] << 4 | header[1] >> 4),
                   .source = source_of(header.data()),
                   .destination = destination_of(header.data()),
                   .upper = *upper,
                   .size = std::min(upper->packet_size, packet->pkt_len - start)};
    std::array<uint8_t, sizeof(IcmpHeader)> icmp;
    if (seen.is_icmp() && !upper->later_fragment && upper->offset + icmp.size() <= seen.size &&
        gather(packet, start + upper->offset, icmp))
        seen.icmp = load<IcmpHeader>(icmp.data());
    return seen;
}

bool is_echo_request(const Inspected& seen) {
    return seen.icmp && !seen.upper.fragment && seen.icmp->type == (seen.v4 ? ICMP_ECHO : ICMP6_ECHO_REQUEST);
}

// RFC 1122, 3.2.2: a type that is not known to be a query may be an error.
bool is_query(bool v4, uint8_t type) {
    if (!v4) return type >= ICMP6_ECHO_REQUEST && type != ND_REDIRECT;
    return type == ICMP_ECHOREPLY || (type >= ICMP_ECHO && type <= ICMP_ADDRESSREPLY &&
                                      type != ICMP_TIME_EXCEEDED && type != ICMP_PARAMETERPROB);
}

IcmpHeader header_for(IcmpError error, bool v4) {
    const auto either = [v4](IcmpHeader for_v4, IcmpHeader for_v6) { return v4 ? for_v4 : for_v6; };
    switch (error.kind) {
        using enum IcmpError::Kind;
    case time_exceeded:
        return either({ICMP_TIME_EXCEEDED}, {ICMP6_TIME_EXCEEDED});
    case no_route:
        return either({ICMP_DEST_UNREACH, ICMP_NET_UNREACH}, {ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_NOROUTE});
    case host_unreachable:
        return either({ICMP_DEST_UNREACH, ICMP_HOST_UNREACH}, {ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_ADDR});
    case port_unreachable:
        return either({ICMP_DEST_UNREACH, ICMP_PORT_UNREACH}, {ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_NOPORT});
    case protocol_unreachable:
        return either({ICMP_DEST_UNREACH, ICMP_PROT_UNREACH},
                      {ICMP6_PARAM_PROB, ICMP6_PARAMPROB_NEXTHEADER, 0, error.value});
    case prohibited:
        return either({ICMP_DEST_UNREACH, ICMP_PKT_FILTERED}, {ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_ADMIN});
    case beyond_scope:
        return either({ICMP_DEST_UNREACH, ICMP_NET_UNREACH},
                      {ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_BEYONDSCOPE});
    case too_big:
        return either({ICMP_DEST_UNREACH, ICMP_FRAG_NEEDED, 0, std::min(error.value, 0xffffU)},
                      {ICMP6_PACKET_TOO_BIG, 0, 0, error.value});
    case parameter_problem:
        break;
    }
    return either({ICMP_PARAMETERPROB, 0, 0, error.value << 24}, {ICMP6_PARAM_PROB, 0, 0, error.value});
}

// A run of bytes in a chain.
struct Slice {
    template <class Visit>
    bool each_part(Visit visit) const {
        size_t skip = offset;
        size_t left = size;
        for (const rte_mbuf* segment = packet; left > 0; segment = segment->next) {
            const Bytes rest = first_segment(segment).subspan(std::min<size_t>(skip, segment->data_len));
            const Bytes part = rest.first(std::min(left, rest.size()));
            if (!visit(part)) return false;
            skip -= segment->data_len - rest.size();
            left -= part.size();
        }
        return true;
    }

    const rte_mbuf* packet;
    size_t offset;
    size_t size;
};

uint16_t checksum(const IpAddress& source, const IpAddress& destination, const IcmpHeader& header,
                  const Slice& body) {
    const size_t size = sizeof header + body.size;
    Checksum sum = source.is_v4() ? Checksum{} : Checksum{source, destination, Protocol::icmpv6, size};
    sum.add(bytes_of(header));
    body.each_part([&](Bytes part) {
        sum.add(part);
        return true;
    });
    return sum.value();
}

Owned<rte_mbuf> start_packet(rte_mempool* pool, const IpAddress& source, const IpAddress& destination,
                             uint8_t traffic_class, size_t payload) {
    if (!source.is_v4())
        return make_packet(pool,
                           bytes_of(Ipv6Header{6U << 28 | uint32_t{traffic_class} << 20, uint16_t(payload),
                                               Protocol::icmpv6, hop_limit, source, destination}));
    Ipv4Header header{.version_ihl = 0x45,
                      .tos = traffic_class,
                      .total_length = uint16_t(sizeof header + payload),
                      .identification = uint16_t(rte_rand()),
                      .ttl = hop_limit,
                      .protocol = Protocol::icmp,
                      .source = load<std::array<uint8_t, 4>>(source.wire().data()),
                      .destination = load<std::array<uint8_t, 4>>(destination.wire().data())};
    header.checksum = internet_checksum(bytes_of(header));
    return make_packet(pool, bytes_of(header));
}

Owned<rte_mbuf> answer(rte_mempool* pool, const IpAddress& source, const Inspected& to, uint8_t traffic_class,
                       IcmpHeader header, const Slice& body) {
    if (source.is_v4() != to.v4 || to.source.is_v4() != to.v4) return nullptr;
    header.checksum = 0;
    header.checksum = checksum(source, to.source, header, body);
    auto packet = start_packet(pool, source, to.source, traffic_class, sizeof header + body.size);
    const auto add = [&](Bytes bytes) { return append(packet.get(), pool, bytes); };
    if (!packet || !add(bytes_of(header)) || !body.each_part(add)) return nullptr;
    packet->packet_type = to.v4 ? RTE_PTYPE_L3_IPV4 : RTE_PTYPE_L3_IPV6;
    return packet;
}

}  // namespace

bool may_send_error(const rte_mbuf* offender, IcmpError::Kind kind, bool to_many, size_t start) {
    const auto seen = inspect(offender, start);
    if (!seen || !is_host_address(seen->source) || seen->source.is_v4() != seen->v4) return false;
    if (seen->v4 && (seen->upper.later_fragment || seen->source.bytes[12] >= 240)) return false;
    if (seen->is_icmp() && !seen->upper.later_fragment &&
        !(seen->icmp && is_query(seen->v4, seen->icmp->type)))
        return false;
    // Path MTU discovery works for IPv6 multicast.
    if (!seen->v4 && kind == IcmpError::Kind::too_big) return true;
    return !to_many && !seen->destination.is_multicast() && seen->destination != limited_broadcast;
}

Owned<rte_mbuf> make_icmp_error(rte_mempool* pool, const rte_mbuf* offender, const IpAddress& source,
                                IcmpError error, size_t start) {
    const auto seen = inspect(offender, start);
    if (!seen) return nullptr;
    const size_t room =
        (seen->v4 ? largest_v4_error - sizeof(Ipv4Header) : largest_v6_error - sizeof(Ipv6Header)) -
        sizeof(IcmpHeader);
    return answer(pool, source, *seen, seen->v4 ? internetwork_control : 0, header_for(error, seen->v4),
                  {offender, start, std::min(seen->size, room)});
}

bool is_echo_request(const rte_mbuf* packet, size_t start) {
    const auto seen = inspect(packet, start);
    return seen && is_echo_request(*seen);
}

Owned<rte_mbuf> make_echo_reply(rte_mempool* pool, const rte_mbuf* request, const IpAddress& source,
                                size_t start) {
    const auto seen = inspect(request, start);
    if (!seen || !is_echo_request(*seen) || seen->size < seen->upper.packet_size ||
        !is_host_address(seen->source))
        return nullptr;
    const size_t headers = seen->upper.offset + sizeof(IcmpHeader);
    const Slice body{request, start + headers, seen->size - headers};
    if (checksum(seen->source, seen->destination, *seen->icmp, body) != 0) return nullptr;
    const IcmpHeader reply{.type = uint8_t(seen->v4 ? ICMP_ECHOREPLY : ICMP6_ECHO_REPLY),
                           .rest = seen->icmp->rest};
    constexpr uint8_t without_ecn = 0xfc;
    return answer(pool, source, *seen, seen->traffic_class & without_ecn, reply, body);
}

}  // namespace ipath::inet
