#include "ipath/ipoib/ethdev/rx_queue.hpp"

#include "ipath/ipoib/ethdev/offloads.hpp"

namespace ipoib::ethdev {
namespace {

using inet::Ipv4Header;
using inet::Ipv6Header;
using inet::Protocol;

constexpr unsigned most_injected = 1024;

// By the protocol that follows the fixed IP header.
constexpr auto types_over(uint16_t network) {
    std::array<uint16_t, 256> types{};
    types[raw(Protocol::tcp)] = RTE_PTYPE_L4_TCP;
    types[raw(Protocol::udp)] = RTE_PTYPE_L4_UDP;
    types[IPPROTO_SCTP] = RTE_PTYPE_L4_SCTP;
    types[raw(Protocol::icmp)] = types[raw(Protocol::icmpv6)] = RTE_PTYPE_L4_ICMP;
    types[raw(Protocol::fragment)] = RTE_PTYPE_L4_FRAG;
    for (uint16_t& type : types) type |= RTE_PTYPE_L2_ETHER | network;
    return types;
}
constexpr auto ipv4_types = types_over(RTE_PTYPE_L3_IPV4_EXT_UNKNOWN);
constexpr auto ipv6_types = types_over(RTE_PTYPE_L3_IPV6_EXT_UNKNOWN);

bool is_fragment(const uint8_t* ipv4_header) {
    return (load<uint16_t>(ipv4_header + offsetof(Ipv4Header, flags_offset)) &
            RTE_BE16(Ipv4Header::more_fragments | Ipv4Header::offset_mask)) != 0;
}

// For a frame that holds the whole fixed header of its type.
uint32_t type_of_frame(const uint8_t* frame) {
    const EtherType type = load<EthernetHeader>(frame).type.get();
    const uint8_t* header = frame + frame_header;
    if (type == EtherType::arp) return RTE_PTYPE_L2_ETHER_ARP;
    if (type == EtherType::ipv6) return ipv6_types[header[offsetof(Ipv6Header, next_header)]];
    return ipv4_types[is_fragment(header) ? raw(Protocol::fragment) : header[offsetof(Ipv4Header, protocol)]];
}

// Two overlapping stores. The addresses are word_of() theirs.
[[gnu::always_inline]] inline void write_header(uint8_t* frame, uint64_t destination, uint64_t source,
                                                EtherType type) {
    const auto rest = std::bit_cast<uint64_t>(BigEndian<uint64_t>{raw(type)});
    store(frame, destination);
    store(frame + offsetof(EthernetHeader, source), source | rest);
}

}  // namespace

RxQueue::RxQueue(Engine& engine, size_t index, const QueueSettings& settings, const Aliases& aliases)
    : receiver_{engine, index},
      sources_{aliases.sources()},
      offloads_{settings.rx[index].offloads},
      // An application that never reads must not lose its pool to ARP.
      injected_{std::clamp(settings.rx[index].pool->size / 8, 1U, most_injected), settings.rx[index].socket},
      pool_{settings.rx[index].pool},
      port_id_{settings.port_id} {}

uint16_t RxQueue::burst(void* queue, rte_mbuf** room, uint16_t size) {
    auto& self = *static_cast<RxQueue*>(queue);
    const Gate::Pass pass{self.gate()};
    if (!pass) return 0;
    size_t count = 0;
    if (!self.injected_.empty()) [[unlikely]]
        count = self.take_injected({room, size});
    count += self.receive({room + count, size - count});
    if ((self.offloads_ & ~RTE_ETH_RX_OFFLOAD_SCATTER) != 0) [[unlikely]]
        apply_rx_offloads({room, count}, self.offloads_);
    return count;
}

[[gnu::always_inline]] inline size_t RxQueue::receive(Burst room) {
    constexpr uint32_t least_size = frame_header + sizeof(Ipv4Header);
    const uint32_t size_range = max_size_.load(std::memory_order_relaxed) - least_size;
    const uint64_t mac = mac_.load(std::memory_order_relaxed);
    const auto* sources = sources_.data();
    const auto usual = [=](rte_mbuf* packet, const Arrival& arrival) {
        uint8_t* frame = rte_pktmbuf_mtod(packet, uint8_t*);
        const uint8_t* header = frame + frame_header;
        if (!is_ipv4_unicast(arrival) || packet->pkt_len - least_size > size_range || is_fragment(header))
            return false;
        packet->packet_type = ipv4_types[header[offsetof(Ipv4Header, protocol)]];
        write_header(frame, mac, sources[raw(arrival.source)].load(std::memory_order_relaxed),
                     EtherType::ipv4);
        return true;
    };
    return receiver_.receive(room, usual, [this](auto&... arrived) { return frame_other(arrived...); });
}

[[gnu::noinline]] bool RxQueue::frame_other(rte_mbuf* packet, const Arrival& arrival) {
    if (!receiver_.screen(packet, arrival)) return false;
    if (packet->pkt_len > max_size_.load(std::memory_order_relaxed) && !squeeze(packet))
        return receiver_.drop(packet, ReceiveDrop::over_mtu);

    uint8_t* frame = rte_pktmbuf_mtod(packet, uint8_t*);
    const EtherType type = type_of(arrival.tag);
    const uint64_t destination = arrival.multicast
                                     ? word_of(mac_for_many(destination_of(type, frame + frame_header)))
                                     : mac_.load(std::memory_order_relaxed);
    write_header(frame, destination, sources_[raw(arrival.source)].load(std::memory_order_relaxed), type);
    packet->packet_type = type_of_frame(frame);
    return true;
}

[[gnu::cold]] size_t RxQueue::take_injected(Burst room) {
    const Burst taken = injected_.pop(room);
    for (const rte_mbuf* frame : taken) receiver_.traffic().add(1, frame->pkt_len);
    return taken.size();
}

// A default mbuf holds IPoIB's usual MTU, but only if the Ethernet header goes into its headroom.
[[gnu::cold]] bool RxQueue::squeeze(rte_mbuf* packet) const {
    const uint32_t room = packet->buf_len - packet->data_off;
    if (packet->pkt_len > std::min(link_size_.load(std::memory_order_relaxed), room + frame_header) ||
        packet->data_off < frame_header)
        return false;
    const MutableBytes first = first_segment(packet);
    std::memmove(first.data() - frame_header, first.data(), first.size());
    packet->data_off -= frame_header;
    return rte_pktmbuf_linearize(packet) == 0;
}

// As on Intel's adapters, an MTU that needs chains turns them on.
void RxQueue::follow(const Settings& settings, uint32_t link_mtu) {
    const uint32_t room = rte_pktmbuf_data_room_size(pool_) - RTE_PKTMBUF_HEADROOM;
    const bool chains = (offloads_ & RTE_ETH_RX_OFFLOAD_SCATTER) != 0 ||
                        settings.mtu.value_or(RTE_ETHER_MTU) + frame_header > room;
    max_size_ = std::min(link_mtu + frame_header, chains ? UINT32_MAX : room);
    link_size_ = link_mtu + frame_header;
    mac_ = word_of(settings.mac);
}

void RxQueue::inject(Bytes frame) {
    Owned<rte_mbuf> packet = frame.size() <= max_size_ ? make_packet(pool_, frame) : nullptr;
    if (packet) {
        packet->port = port_id_;
        packet->packet_type = type_of_frame(frame.data());
    }
    if (packet && injected_.push(packet.get()))
        std::ignore = packet.release();
    else
        ++not_injected_;
}

void RxQueue::discard() {
    for (rte_mbuf* frame = nullptr; injected_.pop(frame);) rte_pktmbuf_free(frame);
}

void RxQueue::report(Tally& tally) const {
    receiver_.report(tally);
    tally["rx_drop_arp_or_nd_unread"] += not_injected_;
}

}  // namespace ipoib::ethdev
