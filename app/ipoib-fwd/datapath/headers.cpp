#include "datapath/headers.hpp"

#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <rte_ip_frag.h>
#include <rte_tcp.h>

#include "datapath/scope.hpp"

namespace ipath::router {
namespace {

void trim(rte_mbuf* packet, uint32_t size) {
    packet->pkt_len = size;
    packet->nb_segs = 1;
    rte_mbuf* last = packet;
    for (; size > last->data_len; last = last->next) {
        size -= last->data_len;
        ++packet->nb_segs;
    }
    last->data_len = uint16_t(size);
    rte_pktmbuf_free(std::exchange(last->next, nullptr));
}

// IPv4's and TCP's options have one layout. Calls `visit` with each until it returns true, and gives the
// offset of that one, or of one that is malformed.
struct Option {
    size_t offset;
    bool malformed;
};
template <class Visit>
std::optional<Option> find_option(Bytes header, Visit visit) {
    constexpr size_t fixed_part = 20;
    for (size_t offset = fixed_part; offset < header.size() && header[offset] != IPOPT_END;) {
        if (header[offset] == IPOPT_NOP) {
            ++offset;
            continue;
        }
        const Bytes rest = header.subspan(offset);
        if (rest.size() < 2 || rest[1] < 2 || rest[1] > rest.size()) return Option{offset, true};
        if (visit(rest.first(rest[1]))) return Option{offset, false};
        offset += rest[1];
    }
    return std::nullopt;
}

}  // namespace

constinit const std::array<uint8_t, 256> special_first_bytes = [] {
    std::array<uint8_t, 256> table{};
    for (size_t first = 0; first < table.size(); ++first) {
        const std::array<uint8_t, 4> address{uint8_t(first), 254};
        table[first] = scope_of_v4(address.data()) != Scope::global ? 1 : 0;
    }
    return table;
}();

std::optional<Drop> check_header(rte_mbuf* packet) {
    const Bytes bytes = first_segment(packet);
    uint32_t size = 0;
    if (family_of(packet) == Family::v4) {
        const auto* ip = view_as<inet::Ipv4Header>(bytes);
        if (ip == nullptr) return Drop::truncated;
        if (bytes[0] >> 4 != 4) return Drop::bad_version;
        if (ip->size() < sizeof *ip) return Drop::bad_header_length;
        if (ip->size() > bytes.size()) return Drop::truncated;
        if (inet::internet_checksum(bytes.first(ip->size())) != 0) return Drop::bad_checksum;
        size = ip->total_length.get();
        if (size < ip->size()) return Drop::bad_length;
    } else {
        const auto* ip = view_as<inet::Ipv6Header>(bytes);
        if (ip == nullptr) return Drop::truncated;
        if (bytes[0] >> 4 != 6) return Drop::bad_version;
        // A jumbogram (RFC 2675), which no link here can carry.
        if (ip->payload_length.get() == 0 && ip->next_header == inet::Protocol::hop_by_hop &&
            packet->pkt_len > sizeof *ip)
            return Drop::bad_length;
        size = ip->payload_length.get() + sizeof *ip;
    }
    if (size > packet->pkt_len) return Drop::truncated;
    if (size < packet->pkt_len) trim(packet, size);
    return std::nullopt;
}

std::optional<OptionFault> check_options(const uint8_t* header) {
    const size_t size = reinterpret_cast<const inet::Ipv4Header*>(header)->size();
    const auto found = find_option(
        {header, size}, [](Bytes option) { return option[0] == IPOPT_LSRR || option[0] == IPOPT_SSRR; });
    if (!found) return std::nullopt;
    return OptionFault{found->malformed ? Drop::bad_options : Drop::source_route, uint8_t(found->offset)};
}

bool may_fragment(const rte_mbuf* packet) {
    const auto& ipv4 = *reinterpret_cast<const inet::Ipv4Header*>(header_of(packet));
    return family_of(packet) == Family::v4 &&
           (ipv4.flags_offset.get() & inet::Ipv4Header::dont_fragment) == 0;
}

Burst make_fragments(const rte_mbuf* packet, Burst room, uint32_t mtu, rte_mempool* pool) {
    // Copies, because not every device sends chains or indirect mbufs. The packet is only read.
    mtu = std::min<uint32_t>(mtu, rte_pktmbuf_data_room_size(pool) - RTE_PKTMBUF_HEADROOM);
    const int count = rte_ipv4_fragment_copy_nonseg_packet(const_cast<rte_mbuf*>(packet), room.data(),
                                                           room.size(), mtu, pool);
    const Burst fragments = room.first(std::max(count, 0));
    for (rte_mbuf* fragment : fragments) {
        auto& ip = *reinterpret_cast<inet::Ipv4Header*>(header_of(fragment));
        ip.checksum = inet::internet_checksum({header_of(fragment), ip.size()});
        fragment->packet_type = RTE_PTYPE_L3_IPV4_EXT_UNKNOWN;
    }
    return fragments;
}

bool clamp_mss(rte_mbuf* packet, uint32_t mtu) {
    const auto upper = inet::find_upper_layer(packet);
    if (!upper || upper->protocol != inet::Protocol::tcp || upper->later_fragment) return false;
    if (upper->offset + sizeof(rte_tcp_hdr) > packet->data_len) return false;
    const MutableBytes segment = first_segment(packet).subspan(upper->offset);
    const size_t size = size_t{segment[offsetof(rte_tcp_hdr, data_off)]} >> 4 << 2;
    if ((segment[offsetof(rte_tcp_hdr, tcp_flags)] & RTE_TCP_SYN_FLAG) == 0 || size > segment.size())
        return false;
    const auto found = find_option(segment.first(size), [](Bytes option) {
        return option[0] == TCPOPT_MAXSEG && option.size() == TCPOLEN_MAXSEG;
    });
    if (!found || found->malformed) return false;

    const size_t ip_size =
        family_of(packet) == Family::v4 ? sizeof(inet::Ipv4Header) : sizeof(inet::Ipv6Header);
    const uint32_t limit = mtu - ip_size - sizeof(rte_tcp_hdr);
    uint8_t* mss = &segment[found->offset + 2];
    if (load<BigEndian<uint16_t>>(mss).get() <= limit) return false;

    // The option may lie at an odd offset, so the checksum is updated over the whole header (RFC 1624).
    const BigEndian<uint16_t> before = inet::internet_checksum(segment.first(size));
    store(mss, BigEndian<uint16_t>(limit));
    uint8_t* checksum = &segment[offsetof(rte_tcp_hdr, cksum)];
    store(checksum, before);
    store(checksum, BigEndian<uint16_t>{inet::internet_checksum(segment.first(size))});
    return true;
}

}  // namespace ipath::router
