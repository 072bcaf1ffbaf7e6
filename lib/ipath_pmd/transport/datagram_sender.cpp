#include "ipath/ipath_pmd/transport/datagram_sender.hpp"

#include <algorithm>

#include "ipath/inet/steering.hpp"
#include "ipath/ipath_pmd/transport/packet_copy.hpp"

namespace ipath {
namespace {

constexpr uint32_t before_body = sizeof(Deth) + sizeof(PayloadTag);

const SoftDestination& destination_of(const Departure& departure) {
    return static_cast<const SoftDestination&>(*departure.to);
}

}  // namespace

SoftDestination::SoftDestination(const HeaderTemplate::Fields& fields, const Deth& deth, Side side)
    : qpn{fields.dest_qp}, side{side}, headers{fields} {
    // Receivers ignore a datagram's PSN, so it is left at 0.
    prebuilt = {.lrh = headers.lrh(), .bth = headers.bth(), .deth = deth};
    prebuilt.bth.opcode = Opcode::ud_send_only;
}

size_t SoftDatagramSender::send(Burst packets, const Departure* departures) {
    if (packets.empty() || mtu_ == 0 || !outbox_.has_peer()) return 0;
    const uint32_t frame_header = frame_header_;
    const uint32_t max_body = mtu_ - sizeof(PayloadTag);
    BulkFree sent{packets.front()};
    const SoftDestination* to = nullptr;
    Outbox::Target* target = nullptr;  // Null if packets to `to` are not the usual kind.
    RingWriter* only_ring = nullptr;

    size_t taken = 0;
    for (; taken < packets.size(); ++taken) {
        const rte_mbuf* packet = packets[taken];
        const Departure& departure = departures[taken];
        if (departure.to != to) {
            to = &destination_of(departure);
            target = to->headers.is_global() ? nullptr : outbox_.target(to->side, to->qpn);
            only_ring = target != nullptr && target->rings.size() == 1 ? target->rings.data() : nullptr;
        }
        sent.note(packet);

        const uint32_t body = packet->pkt_len - frame_header;
        if (target == nullptr || body > max_body || packet->data_len != packet->pkt_len) [[unlikely]] {
            if (!send_unusual(packet, departure)) break;
            continue;
        }
        RingWriter& ring = only_ring != nullptr ? *only_ring : ring_for(*target, packet, departure.tag);
        const uint8_t* data = rte_pktmbuf_mtod_offset(packet, const uint8_t*, frame_header);
        const uint32_t size = sizeof(LocalDatagram) + round_up(body, 4);
        uint8_t* record = ring.push(size);
        if (record == nullptr) [[unlikely]]
            break;

        store(record + size - 4, uint32_t{0});
        store(record, to->prebuilt);
        auto& headers = *reinterpret_cast<LocalDatagram*>(record);
        headers.lrh.words = uint16_t((size + icrc_size) / 4);
        headers.bth.flags = uint8_t(Bth::migrated_bit | (-body & 3) << Bth::pad_shift);
        headers.tag = departure.tag;
        copy_payload(record + sizeof headers, data, body);
    }
    outbox_.flush();
    sent.free(packets.first(taken));
    return taken;
}

[[gnu::noinline]] RingWriter& SoftDatagramSender::ring_for(Outbox::Target& target, const rte_mbuf* packet,
                                                           PayloadTag tag) const {
    if (target.rings.size() == 1) return target.rings.front();
    std::array<uint8_t, 64> spare;  // An IPv4 header with options, and the ports.
    const uint32_t size = std::min<uint32_t>(spare.size(), packet->pkt_len - frame_header_);
    const auto* headers =
        static_cast<const uint8_t*>(rte_pktmbuf_read(packet, frame_header_, size, spare.data()));
    const uint32_t hash =
        inet::flow_hash(load<BigEndian<inet::EtherType>>(tag.data()).get(), {headers, size});
    return target.rings[inet::queue_for(hash, target.rings.size())];
}

// These return false if the link is full.

[[gnu::noinline]] bool SoftDatagramSender::send_unusual(const rte_mbuf* packet, const Departure& departure) {
    const auto drop = [this](DatagramSendDrop reason) { return drops_.add(reason), true; };
    const uint32_t body = packet->pkt_len - frame_header_;
    if (body > mtu_ - sizeof(PayloadTag)) return drop(DatagramSendDrop::too_long);
    if (!is_whole(packet)) return drop(DatagramSendDrop::bad_chain);

    const SoftDestination& to = destination_of(departure);
    if (to.qpn == Qpn::multicast)
        return send_multicast(packet, departure, to.headers.packet_size(before_body + body));
    Outbox::Target* target = outbox_.target(to.side, to.qpn);
    if (target == nullptr) return drop(DatagramSendDrop::no_such_qp);
    return write(ring_for(*target, packet, departure.tag), packet, departure);
}

// The link is full only if no receiver across it has room: one that nobody polls must not stop the others.
bool SoftDatagramSender::send_multicast(const rte_mbuf* packet, const Departure& departure, uint32_t size) {
    const auto remote = outbox_.targets(Side::remote);
    const auto has_room = [&](Outbox::Target& target) {
        return ring_for(target, packet, departure.tag).has_room(size);
    };
    if (!remote.empty() && std::ranges::none_of(remote, has_room)) return false;

    for (const Side side : {Side::remote, Side::local})
        for (Outbox::Target& target : outbox_.targets(side)) {
            if (side == Side::local && target.lane == own_lane_) continue;
            if (!write(ring_for(target, packet, departure.tag), packet, departure))
                drops_.add(DatagramSendDrop::multicast_ring_full);
        }
    return true;
}

bool SoftDatagramSender::write(RingWriter& ring, const rte_mbuf* packet, const Departure& departure) {
    const SoftDestination& to = destination_of(departure);
    const uint32_t body = packet->pkt_len - frame_header_;
    uint8_t* record = ring.push(to.headers.packet_size(before_body + body));
    if (record == nullptr) return false;
    uint8_t* rest = to.headers.stamp(record, Opcode::ud_send_only, Psn{}, before_body + body);
    store(rest, to.prebuilt.deth);
    store(rest + sizeof(Deth), departure.tag);
    gather(packet, frame_header_, {rest + before_body, body});
    return true;
}

}  // namespace ipath
