#include "forgery.hpp"

#include "ipath/inet/arp.hpp"
#include "ipath/inet/ip.hpp"
#include "ipath/inet/nd.hpp"
#include "ipath/ipath_pmd/link/record_ring.hpp"

#include "target.hpp"
#include "unit/inet/packets.hpp"

namespace ipath::fuzz {
namespace {

using namespace inet;  // NOLINT(google-build-using-namespace)

template <class Sum>
void repair_icmp(MutableBytes message, Sum sum) {
    if (message.size() < sizeof(IcmpHeader)) return;
    auto& icmp = *reinterpret_cast<IcmpHeader*>(message.data());
    icmp.checksum = 0;
    icmp.checksum = sum(message);
}

void attach_block(rte_mbuf* segment, Bytes bytes, size_t least_room) {
    struct Block {
        rte_mbuf_ext_shared_info shared;
        Buffer room;
    };
    auto* block = new Block{{}, Buffer(RTE_PKTMBUF_HEADROOM + std::max(bytes.size(), least_room))};
    block->shared = {[](void*, void* owner) { delete static_cast<Block*>(owner); }, block, 1};
    rte_pktmbuf_attach_extbuf(segment, block->room.data(), RTE_BAD_IOVA, block->room.size(), &block->shared);
    rte_pktmbuf_reset_headroom(segment);
    std::ranges::copy(bytes, reinterpret_cast<uint8_t*>(rte_pktmbuf_append(segment, bytes.size())));
}

}  // namespace

Buffer sealed(Buffer packet) {
    packet.resize(
        std::clamp<size_t>(round_up(packet.size(), 4), min_packet_size, max_packet_size - crcs_size));
    auto& lrh = *reinterpret_cast<Lrh*>(packet.data());
    lrh.words = uint16_t((packet.size() + icrc_size) / 4);
    if (lrh.next() == NextHeader::grh && packet.size() >= sizeof(Lrh) + sizeof(Grh))
        reinterpret_cast<Grh*>(&lrh + 1)->payload_size =
            uint16_t(packet.size() + icrc_size - sizeof(Lrh) - sizeof(Grh));
    return buffer_of(packet);
}

void repair_ip(MutableBytes packet) {
    if (packet.size() >= sizeof(Ipv4Header) && is_ipv4(packet.data())) {
        auto& ip = *reinterpret_cast<Ipv4Header*>(packet.data());
        const size_t size = std::clamp(ip.size(), sizeof ip, packet.size());
        ip.total_length = uint16_t(packet.size());
        ip.checksum = 0;
        ip.checksum = internet_checksum(packet.first(size));
        if (ip.protocol == Protocol::icmp) repair_icmp(packet.subspan(size), internet_checksum);
    } else if (packet.size() >= sizeof(Ipv6Header) && packet[0] >> 4 == 6) {
        auto& ip = *reinterpret_cast<Ipv6Header*>(packet.data());
        ip.payload_length = uint16_t(packet.size() - sizeof ip);
        if (ip.next_header == Protocol::icmpv6)
            repair_icmp(packet.subspan(sizeof ip),
                        [&](Bytes message) { return icmpv6_checksum(ip.source, ip.destination, message); });
    }
}

void fill_exactly(rte_mbuf* packet, Bytes bytes, size_t first_size, size_t least_room) {
    if (first_size == 0 || first_size > bytes.size()) first_size = bytes.size();
    attach_block(packet, bytes.first(first_size), least_room);
    if (first_size < bytes.size())
        rte_pktmbuf_chain(packet, exact_packet(packet->pool, bytes.subspan(first_size)).release());
}

Owned<rte_mbuf> exact_packet(rte_mempool* pool, Bytes bytes, size_t first_size, size_t least_room) {
    Owned<rte_mbuf> packet{rte_pktmbuf_alloc(pool)};
    REQUIRE(packet != nullptr);
    fill_exactly(packet.get(), bytes, first_size, least_room);
    return packet;
}

std::vector<Sample> samples(const LinkAddress& sender, unsigned from, unsigned to) {
    const IpAddress from4 = ip("198.18.0." + std::to_string(from));
    const IpAddress to4 = ip("198.18.0." + std::to_string(to));
    const IpAddress from6 = ip("2001:db8::" + std::to_string(from));
    const IpAddress to6 = ip("2001:db8::" + std::to_string(to));
    const IpAddress local = ip("fe80::" + std::to_string(from));
    const IpAddress group4 = ip("239.1.2.3");
    const IpAddress group6 = ip("ff05::1234");
    std::vector<Sample> all;
    const auto add = [&](Packet packet) {
        repair_ip(packet);
        all.push_back({ether_type_of(packet.data()), packet});
    };

    for (const auto operation : {ArpMessage::Operation::request, ArpMessage::Operation::reply})
        all.push_back({EtherType::arp, ArpMessage{operation, sender, from4, {}, to4}.build()});
    add(NdMessage{NdType::neighbor_solicitation, from6, solicited_node_group(to6), to6, 0, sender}.build());
    add(NdMessage{NdType::neighbor_solicitation, {}, solicited_node_group(to6), to6}.build());
    add(NdMessage{NdType::neighbor_advertisement, from6, to6, from6, NdMessage::solicited_flag, sender}
            .build());
    // The zeros of the target stand for the timers, and what follows them for an MTU option.
    add(NdMessage{NdType::router_advertisement, local, all_nodes, ip("::501:0:0:5dc"), 0, sender}.build());

    const Packet hop_by_hop{raw(Protocol::icmpv6), 0, 5, 2, 0, 0, 1, 0};
    for (const uint8_t type : {0x16, 0x17})
        add(ip_packet(from4, group4, Protocol::igmp, Packet{type, 0, 0, 0} + group4.wire()));
    add(ip_packet(from4, ip("224.0.0.22"), Protocol::igmp,
                  Packet{0x22, 0, 0, 0, 0, 0, 0, 1, 1, 0, 0, 1} + group4.wire() + to4.wire()));
    add(ip_packet(local, group6, Protocol::hop_by_hop,
                  hop_by_hop + Packet{131, 0, 0, 0, 0, 0, 0, 0} + group6.wire()));
    add(ip_packet(local, ip("ff02::16"), Protocol::hop_by_hop,
                  hop_by_hop + Packet{143, 0, 0, 0, 0, 0, 0, 1, 4, 0, 0, 0} + group6.wire()));

    add(ip_packet(from4, to4, Protocol::icmp, {8, 0, 0, 0, 0, 1, 0, 2, 3, 4}));
    add(ip_packet(from6, to6, Protocol::icmpv6, {128, 0, 0, 0, 0, 1, 0, 2, 3, 4}));
    for (const IpAddress& destination : {to4, group4, limited_broadcast, to6, group6})
        add(udp(destination.is_v4() ? from4 : from6, destination));
    return all;
}

}  // namespace ipath::fuzz
