#include "ipath/inet/ethernet_queues.hpp"

#include <rte_ethdev.h>

#include "ipath/inet/steering.hpp"

namespace ipath::inet {
namespace {

constexpr uint16_t header_size = sizeof(EthernetHeader);
constexpr uint32_t least_payload = RTE_ETHER_MIN_LEN - RTE_ETHER_CRC_LEN - header_size;
constexpr MacAddress broadcast{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

constexpr uint16_t on_wire(EtherType type) { return std::bit_cast<uint16_t>(BigEndian<EtherType>{type}); }

void add_to_front(rte_mbuf* packet, int bytes) {
    static_assert(offsetof(rte_mbuf, data_len) == offsetof(rte_mbuf, pkt_len) + sizeof packet->pkt_len);
    packet->data_off -= bytes;
    store(&packet->pkt_len, load<uint64_t>(&packet->pkt_len) + bytes * 0x1'0000'0001);  // And data_len.
}

struct VlanTag {  // IEEE 802.1Q, 9.6
    BigEndian<EtherType> type;
    BigEndian<uint16_t> priority_and_vlan;
};
constexpr int tag_size = sizeof(VlanTag);
constexpr size_t tag_offset = offsetof(EthernetHeader, type);

void add_tag(rte_mbuf* frame, uint16_t vlan) {
    add_to_front(frame, tag_size);
    auto* data = rte_pktmbuf_mtod(frame, uint8_t*);
    std::memmove(data, data + tag_size, tag_offset);
    store(data + tag_offset, VlanTag{EtherType::vlan, vlan});
}

uint16_t remove_tag(rte_mbuf* frame) {
    auto* data = rte_pktmbuf_mtod(frame, uint8_t*);
    const auto tag = load<VlanTag>(data + tag_offset);
    std::memmove(data + tag_size, data, tag_offset);
    add_to_front(frame, -tag_size);
    return tag.priority_and_vlan.get() & 0xfff;
}

uint64_t source_and_type(const MacAddress& source, EtherType type) {
    const EthernetHeader header{.source = source, .type = type};
    return load<uint64_t>(&header.source);
}

void report_traffic(Tally& tally, const std::string& direction, const Counter& packets,
                    const Counter& bytes) {
    tally[direction + "_packets"] += packets.get();
    tally[direction + "_bytes"] += bytes.get();
}

}  // namespace

EthernetRxQueue::EthernetRxQueue(EthernetTrunk& trunk, uint16_t queue, Mailbox<rte_mbuf*>* inbox,
                                 const AdjacencyTable& groups, PuntQueue::Handler resolution)
    : inbox_gate_{inbox == nullptr ? nullptr : std::make_unique<Gate>(trunk.loop().readers())},
      gate_{inbox == nullptr ? trunk.rx_gate(queue) : *inbox_gate_},
      inbox_{inbox},
      port_{trunk.device().port()},
      queue_{queue},
      own_{mac_target(trunk.device().mac())},
      trunk_{trunk},
      groups_{groups},
      punted_{trunk.loop(), std::move(resolution)} {}

size_t EthernetRxQueue::receive(Burst room) {
    const Gate::Pass pass{gate_};
    if (!pass) [[unlikely]]
        return 0;
    const size_t received = inbox_ != nullptr ? inbox_->pop(room).size()
                                              : rte_eth_rx_burst(port_, queue_, room.data(),
                                                                 std::min<size_t>(room.size(), UINT16_MAX));
    if (received == 0) return 0;
    // A NIC has left the headers in no cache of ours.
    for (const rte_mbuf* frame : room.first(received)) rte_prefetch0(rte_pktmbuf_mtod(frame, void*));

    const Target own = own_;
    const Target past_mac = mac_target({});
    rte_mbuf** kept = room.data();
    uint64_t bytes = 0;
    for (rte_mbuf* frame : room.first(received)) {
        const auto* data = rte_pktmbuf_mtod(frame, const uint8_t*);
        const auto type = load<uint16_t>(data + offsetof(EthernetHeader, type));
        const bool plain =
            frame->data_len >= header_size + sizeof(Ipv4Header) && (load<Target>(data) | past_mac) == own;
        frame->ol_flags &= ~link_multicast_flag;
        if (plain && type == on_wire(EtherType::ipv4)) [[likely]]
            frame->packet_type = RTE_PTYPE_L3_IPV4_EXT_UNKNOWN;
        else if (plain && type == on_wire(EtherType::ipv6) &&
                 data[header_size + offsetof(Ipv6Header, next_header)] != raw(Protocol::icmpv6))
            frame->packet_type = RTE_PTYPE_L3_IPV6_EXT_UNKNOWN;
        else if (!admit_unusual(frame))
            continue;
        add_to_front(frame, -header_size);
        bytes += frame->pkt_len;
        *kept++ = frame;
    }
    const size_t count = kept - room.data();
    packets_.add(count);
    bytes_.add(bytes);
    return count;
}

// False if the frame has been passed on or dropped.
[[gnu::noinline]] bool EthernetRxQueue::admit_unusual(rte_mbuf* frame) {
    const auto* header = view_as<EthernetHeader>(first_segment(frame));
    if (header == nullptr) return drop(frame, EthernetRxDrop::runt);
    if (header->type.get() == EtherType::vlan && inbox_ == nullptr) {
        if (!untag(frame)) return false;
        header = rte_pktmbuf_mtod(frame, const EthernetHeader*);
    }
    if (mac_target(header->destination) != own_) {
        if ((header->destination[0] & 1) == 0) return drop(frame, EthernetRxDrop::other_host);
        if (header->destination != broadcast && groups_.find(group_key(header->destination)) == nullptr)
            return drop(frame, EthernetRxDrop::unjoined_group);
        frame->ol_flags |= link_multicast_flag;
    }
    const EtherType type = header->type.get();
    if (is_address_resolution(type, first_segment(frame).subspan(header_size))) {
        if (!punted_.punt(frame, raw(type))) drops_.add(EthernetRxDrop::resolver_busy);
        return false;
    }
    if (type != EtherType::ipv4 && type != EtherType::ipv6)
        return drop(frame, EthernetRxDrop::unknown_ether_type);
    frame->packet_type =
        type == EtherType::ipv4 ? RTE_PTYPE_L3_IPV4_EXT_UNKNOWN : RTE_PTYPE_L3_IPV6_EXT_UNKNOWN;
    return true;
}

// True if the frame is still ours, because its tag only gave a priority.
bool EthernetRxQueue::untag(rte_mbuf* frame) {
    if (frame->data_len < header_size + tag_size) return drop(frame, EthernetRxDrop::runt);
    const uint16_t vlan = remove_tag(frame);
    if (vlan == 0) return true;
    auto* inboxes = trunk_.inboxes(vlan);
    if (inboxes == nullptr) return drop(frame, EthernetRxDrop::unknown_vlan);
    if (!(*inboxes)[queue_].push(frame)) drop(frame, EthernetRxDrop::vlan_busy);
    return false;
}

bool EthernetRxQueue::drop(rte_mbuf* frame, EthernetRxDrop reason) {
    drops_.add(reason);
    rte_pktmbuf_free(frame);
    return false;
}

void EthernetRxQueue::report(Tally& tally) const {
    report_traffic(tally, "rx", packets_, bytes_);
    drops_.report(tally, "rx_drop_");
}

EthernetFramer::EthernetFramer(const EthernetTrunk& trunk, uint16_t queue, uint16_t vlan, uint32_t mtu)
    : port_{trunk.device().port()},
      queue_{queue},
      max_segments_{trunk.device().max_segments()},
      vlan_{vlan},
      headroom_(header_size + (vlan == 0 ? 0 : tag_size)),
      mtu_{mtu},
      source_and_type_{source_and_type(trunk.device().mac(), EtherType::ipv4),
                       source_and_type(trunk.device().mac(), EtherType::ipv6)},
      pool_{trunk.pool()} {}

[[gnu::always_inline]] inline bool EthernetFramer::key(const rte_mbuf* packet, IpAddress& key) {
    key = destination_of(packet);
    return true;
}

[[gnu::noinline]] Target EthernetFramer::implied_target(IpAddress key) {
    return key.is_multicast() || key == limited_broadcast ? mac_target(group_mac(key)) : unresolved_target;
}

[[gnu::always_inline]] inline bool EthernetFramer::Stager::operator()(size_t slot, rte_mbuf* packet,
                                                                      Target target) {
    const uint32_t size = packet->pkt_len;
    const uint16_t start = packet->data_off;
    auto* payload = static_cast<uint8_t*>(packet->buf_addr) + start;
    if (size > framer_.mtu_ || start < framer_.headroom_ || packet->nb_segs > framer_.max_segments_)
        [[unlikely]]
        return false;
    if (size < least_payload && !framer_.pad(slot, packet)) [[unlikely]]
        return false;
    bytes_ += size;
    const uint64_t rest =
        framer_.source_and_type_[payload[0] >> 5 & 1];  // The bit in which 6 differs from 4.
    add_to_front(packet, header_size);
    store(payload - header_size, target);
    store(payload - sizeof rest, rest);
    return true;
}

[[gnu::noinline]] bool EthernetFramer::pad(size_t slot, rte_mbuf* packet) {
    if (packet->nb_segs > 1 || !RTE_MBUF_DIRECT(packet) || rte_mbuf_refcnt_read(packet) > 1) return false;
    const auto size = uint8_t(least_payload - packet->pkt_len);
    char* padding = rte_pktmbuf_append(packet, size);
    if (padding == nullptr) return false;
    std::fill_n(padding, size, 0);
    padding_[slot] = size;
    padded_slots_ |= uint64_t{1} << slot;
    return true;
}

[[gnu::noinline]] size_t EthernetFramer::transmit_tagged(Burst frames) const {
    for (rte_mbuf* frame : frames) add_tag(frame, vlan_);
    const size_t sent = rte_eth_tx_burst(port_, queue_, frames.data(), frames.size());
    for (rte_mbuf* frame : frames.subspan(sent)) remove_tag(frame);
    return sent;
}

[[gnu::always_inline]] inline size_t EthernetFramer::transmit(Burst frames) const {
    if (vlan_ != 0) return transmit_tagged(frames);
    return rte_eth_tx_burst(port_, queue_, frames.data(), frames.size());
}

[[gnu::always_inline]] inline size_t EthernetFramer::flush(Burst frames) {
    const size_t sent = transmit(frames);
    if (sent < frames.size()) [[unlikely]]
        unstage(frames, sent);
    packets_.add(sent);
    bytes_.add(std::exchange(staged_bytes_, 0));
    padded_slots_ = 0;
    return sent;
}

[[gnu::noinline]] void EthernetFramer::unstage(Burst frames, size_t first) {
    for (size_t slot = first; slot < frames.size(); ++slot) {
        add_to_front(frames[slot], -header_size);
        if ((padded_slots_ >> slot & 1) != 0) rte_pktmbuf_trim(frames[slot], padding_[slot]);
        staged_bytes_ -= frames[slot]->pkt_len;
    }
}

// A copy is sent, so that the packet is still as it was if the device is full.
bool EthernetFramer::divert(rte_mbuf* packet, Target target) {
    if (packet->pkt_len > mtu_) return drop(packet, EthernetTxDrop::too_long);
    rte_mbuf* copy = rte_pktmbuf_copy(packet, pool_, 0, UINT32_MAX);
    if (copy == nullptr) return drop(packet, EthernetTxDrop::no_mbuf);
    if (!stager()(0, copy, target)) {
        rte_pktmbuf_free(copy);
        return drop(packet, EthernetTxDrop::cannot_linearize);
    }
    const bool sent = flush({&copy, 1}) == 1;
    rte_pktmbuf_free(sent ? packet : copy);
    return sent;
}

bool EthernetFramer::drop(rte_mbuf* packet, EthernetTxDrop reason) {
    drops_.add(reason);
    rte_pktmbuf_free(packet);
    return true;
}

void EthernetFramer::report(Tally& tally) const {
    report_traffic(tally, "tx", packets_, bytes_);
    drops_.report(tally, "tx_drop_");
}

EthernetTxQueue::EthernetTxQueue(EthernetTrunk& trunk, uint16_t queue, uint16_t vlan, uint32_t mtu,
                                 const AdjacencyTable& table, HoldOptions hold)
    : gate_{trunk.tx_gate(queue)},
      needs_empty_bursts_{trunk.device().needs_empty_bursts()},
      framer_{trunk, queue, vlan, mtu},
      sender_{framer_, trunk.loop(), gate_, table, std::move(hold)},
      outbox_{EthernetTrunk::control_capacity},

      poller_{trunk.loop().poll([this, &loop = trunk.loop()] {
          if (idle_watch_.idle(loop.now()) && has_posted() && up_) {
              const Gate::Claim claim{gate_};
              send_posted();
          }
          return false;
      })} {}

EthernetTxQueue::~EthernetTxQueue() {
    rte_pktmbuf_free(next_posted_);
    while (outbox_.pop(next_posted_)) rte_pktmbuf_free(next_posted_);
}

size_t EthernetTxQueue::send(Burst packets, const Adjacency* const* next_hops) {
    const Gate::Pass pass{gate_};
    if (!pass || !up_.load(std::memory_order_relaxed)) [[unlikely]]
        return 0;
    idle_watch_.note_call();
    if (has_posted()) [[unlikely]]
        send_posted();
    if (packets.empty() && needs_empty_bursts_) std::ignore = framer_.transmit(packets);
    return sender_.send(packets, next_hops);
}

bool EthernetTxQueue::post(Owned<rte_mbuf> frame) {
    if (!outbox_.push(frame.get())) return false;
    std::ignore = frame.release();
    posted_.add();
    return true;
}

[[gnu::noinline]] void EthernetTxQueue::send_posted() {
    while ((next_posted_ != nullptr || outbox_.pop(next_posted_)) &&
           framer_.transmit({&next_posted_, 1}) == 1) {
        next_posted_ = nullptr;
        posted_sent_.add();
    }
}

void EthernetTxQueue::report(Tally& tally) const {
    framer_.report(tally);
    sender_.held().report(tally);
}

}  // namespace ipath::inet
