#include "ipath/ipoib/datapath.hpp"

#include "ipath/inet/steering.hpp"

namespace ipoib {
namespace {
constexpr unsigned punt_capacity = 1024;
}

Receiver::Receiver(Engine& engine, size_t queue)
    : gate_{engine.receive_gate(queue)},
      channel_{engine.receiver(queue)},
      frame_header_{engine.options().frame_header},
      to_control_{engine.loop(),
                  [&engine, start = frame_header_](const rte_mbuf* packet, uint64_t note) {
                      engine.receive_control(load<Arrival>(&note), copy_of(packet, start));
                  },
                  punt_capacity, engine.options().receive_queues.at(queue).socket} {}

bool Receiver::screen(rte_mbuf* packet, const Arrival& arrival) {
    const EtherType type = type_of(arrival.tag);
    const Bytes body = first_segment(packet).subspan(frame_header_);
    if (inet::is_address_resolution(type, body)) return punt(packet, arrival);
    if (type != EtherType::ipv4 && type != EtherType::ipv6)
        return drop(packet, ReceiveDrop::unsupported_protocol);
    const size_t header = type == EtherType::ipv4 ? sizeof(inet::Ipv4Header) : sizeof(inet::Ipv6Header);
    return body.size() >= header || drop(packet, ReceiveDrop::runt);
}

bool Receiver::drop(rte_mbuf* packet, ReceiveDrop reason) {
    drops_.add(reason);
    rte_pktmbuf_free(packet);
    return false;
}

bool Receiver::punt(rte_mbuf* packet, const Arrival& arrival) {
    static_assert(sizeof arrival == sizeof(uint64_t));
    if (!to_control_.punt(packet, load<uint64_t>(&arrival))) drops_.add(ReceiveDrop::control_ring_full);
    return false;
}

void Receiver::report(Tally& tally) const {
    traffic_.report(tally, "rx");
    drops_.report(tally, "rx_drop_");
}

Transmitter::Transmitter(Engine& engine, size_t queue)
    : gate_{engine.send_gate(queue)},
      channel_{engine.sender(queue)},
      link_{engine.published()},
      frame_header_{engine.options().frame_header} {}

uint32_t Transmitter::mtu_towards(const inet::Adjacency* adjacency) const {
    const inet::Target target = adjacency != nullptr ? adjacency->use() : inet::unresolved_target;
    if (!inet::is_resolved(target)) return mtu();
    const auto* way = connected::Way::behind(Route::of(target).datagram.load(std::memory_order_acquire));
    return way != nullptr ? way->mtu : datagram_mtu();
}

bool Transmitter::drop(rte_mbuf* packet, SendDrop reason) {
    drops_.add(reason);
    rte_pktmbuf_free(packet);
    return true;
}

void Transmitter::report(Tally& tally) const {
    traffic_.report(tally, "tx");
    drops_.report(tally, "tx_drop_");
}

std::vector<uint8_t> copy_of(const rte_mbuf* packet, size_t start) {
    std::vector<uint8_t> bytes(packet->pkt_len - start);
    gather(packet, start, bytes);
    return bytes;
}

}  // namespace ipoib
