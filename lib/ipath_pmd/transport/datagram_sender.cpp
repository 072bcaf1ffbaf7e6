#include "ipath/ipath_pmd/transport/datagram_sender.hpp"

#include <algorithm>

#include "ipath/inet/steering.hpp"
#include "ipath/ipath_pmd/transport/trains.hpp"
#include "ipath/ipath_pmd/transport/usual_send.hpp"

namespace ipath {
namespace {

constexpr uint32_t before_body = sizeof(Deth) + sizeof(PayloadTag);

const SoftDestination& destination_of(const Departure& departure) {
    return static_cast<const SoftDestination&>(*departure.to);
}

// For write_trains().
template <size_t width>
struct UsualHeaders {
    static constexpr uint32_t size = sizeof(LocalDatagram);

    [[nodiscard]] bool suit(size_t index) const { return destination_of(departures[index]).way == way; }

    void write(uint8_t* record, size_t index, uint32_t body) const {
        const Departure departure = departures[index];
        const uint32_t packet_size = size + round_up(body, 4);
        Block<width> headers{&destination_of(departure).prebuilt};
        headers |= Block<width>{length_in_lrh(packet_size), pad_in_bth(body), 0, 0};
        headers.store(record);
        store(record + offsetof(LocalDatagram, tag), departure.tag);
    }

    const Departure* departures;
    SoftDestination::Way way;
};

}  // namespace

SoftDestination::SoftDestination(const HeaderTemplate::Fields& fields, const Deth& deth, Side side)
    : qpn{fields.dest_qp},
      side{side},
      way{fields.global ? Way::unusual : Way(raw(side) * lane_count + raw(lane_of(qpn)))},
      headers{fields} {
    // Receivers ignore a datagram's PSN, so it is left at 0.
    prebuilt = {.lrh = headers.lrh(), .bth = headers.bth(), .deth = deth};
    prebuilt.bth.opcode = Opcode::ud_send_only;
    prebuilt.bth.flags = Bth::migrated_bit;
}

size_t SoftDatagramSender::send(Burst packets, const Departure* departures) {
    if (packets.empty() || mtu_ == 0 || !outbox_.has_peer()) return 0;
    return vectors_.run([=, this](auto width) {
        BulkFree sent{packets.front()};
        const size_t taken = write_all<width>(packets, departures, sent);
        outbox_.flush();
        sent.free(packets.first(taken));
        return taken;
    });
}

template <size_t width>
[[gnu::always_inline]] inline size_t SoftDatagramSender::write_all(Burst packets, const Departure* departures,
                                                                   BulkFree& sent) {
    const BodyLimits limits{frame_header_, uint32_t(mtu_ - sizeof(PayloadTag))};
    size_t taken = 0;
    while (taken < packets.size()) {
        const SoftDestination& to = destination_of(departures[taken]);
        Outbox::Target* target =
            to.way == SoftDestination::Way::unusual ? nullptr : outbox_.target(to.side, to.qpn);
        UsualHeaders<width> headers{departures + taken, to.way};
        size_t written = 0;
        if (target != nullptr && target->rings.size() == 1) [[likely]]
            written =
                write_trains<width>(target->rings.front(), packets.subspan(taken), limits, headers, sent);
        else if (target != nullptr && is_whole(packets[taken]))
            written = write_trains<width>(ring_for(*target, packets[taken], departures[taken].tag),
                                          packets.subspan(taken, 1), limits, headers, sent);
        if (written == 0) [[unlikely]] {
            sent.note(packets[taken]);
            if (!send_unusual(packets[taken], departures[taken])) break;
            written = 1;
        }
        taken += written;
    }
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
