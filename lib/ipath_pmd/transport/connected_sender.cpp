#include "ipath/ipath_pmd/transport/connected_queues.hpp"
#include "ipath/ipath_pmd/transport/usual_send.hpp"

namespace ipath {
namespace {

// A look at the responses costs a cache miss, which need not be paid in every burst.
constexpr Duration listen_interval = 10us;

}  // namespace

SoftConnectedSender::SoftConnectedSender(SoftPort& port, const ConnectedOptions& options, size_t queue)
    : engine_{port, *options.send_queues[queue].gate, {.requests = true}, [this] { send({}, nullptr); }},
      frame_header_{options.frame_header},
      max_body_{uint32_t(options.max_message - sizeof(PayloadTag))},
      backlog_{options.backlog} {}

std::unique_ptr<Connection> SoftConnectedSender::open() {
    return std::make_unique<SoftConnection>(std::make_unique<ConnectionQp>(
        engine_, Requester::Shape{.capacity = backlog_, .frame_header = frame_header_}));
}

size_t SoftConnectedSender::send(Burst packets, const ConnectedDeparture* departures) {
    engine_.begin();
    if (engine_.awaits_responses() && (packets.empty() || engine_.now() >= next_listen_)) listen();

    size_t taken = 0;
    for (size_t end = 0; taken == end && end < packets.size();) {
        const Connection* to = departures[taken].to;
        while (end < packets.size() && departures[end].to == to) ++end;
        taken += send_run(static_cast<const SoftConnection*>(to)->core(), packets.subspan(taken, end - taken),
                          departures + taken);
    }
    engine_.send_requests();
    if (taken > 0) engine_.flush_requests();
    engine_.end();
    return taken;
}

void SoftConnectedSender::listen() {
    next_listen_ = engine_.now() + listen_interval;
    engine_.hear_responses();
}

// For packets to one connection.
size_t SoftConnectedSender::send_run(ConnectionQp& qp, Burst packets, const ConnectedDeparture* departures) {
    qp.note_activity();
    const Engine::Way way = qp.may_send() ? engine_.way_for_requests(qp) : Engine::Way{};
    if (qp.requester().bytes_in_flight() > way.window / 2) [[unlikely]]
        listen();
    size_t taken = 0;
    while ((taken += bypass(qp, way, packets.subspan(taken), departures + taken)) < packets.size() &&
           enqueue(qp, way, packets[taken], departures[taken].tag))
        ++taken;
    return taken;
}

// Sends one-packet messages straight from their mbufs, for as long as that is all that they need.
size_t SoftConnectedSender::bypass(ConnectionQp& qp, const Engine::Way& way, Burst packets,
                                   const ConnectedDeparture* departures) {
    if (way.ring == nullptr || packets.empty() || qp.state() != IBV_QPS_RTS) return 0;
    const HeaderTemplate& headers = qp.route().headers;
    const int32_t room = headers.is_global() ? 0 : qp.requester().room_to_bypass(way.window);
    const UsualSendWriter writer{headers};
    const uint32_t frame_header = frame_header_;
    const uint32_t max_body = std::min<uint32_t>(max_body_, qp.mtu() - sizeof(PayloadTag));
    const uint32_t first_psn = qp.requester().next_psn().value();
    RingWriter& ring = *way.ring;
    BulkFree sent{packets.front()};

    uint32_t count = 0;
    int32_t bytes = 0;
    for (; count < packets.size() && bytes < room; ++count) {
        const rte_mbuf* packet = packets[count];
        const uint32_t body = packet->pkt_len - frame_header;
        if (body > max_body || packet->data_len != packet->pkt_len) [[unlikely]]
            break;
        const uint8_t* data = rte_pktmbuf_mtod_offset(packet, const uint8_t*, frame_header);
        const uint32_t size = UsualSendWriter::packet_size(sizeof(PayloadTag) + body);
        uint8_t* record = ring.push(size);
        if (record == nullptr) [[unlikely]]
            break;
        sent.note(packet);
        bytes += int32_t(record_size(size));

        uint8_t* payload = writer.write(record, sizeof(PayloadTag) + body, first_psn + count);
        store(payload, departures[count].tag);
        copy_payload(payload + sizeof(PayloadTag), data, body);
    }
    if (count == 0) return 0;
    qp.requester().bypassed(count, bytes);
    sent.free(packets.first(count));
    return count;
}

// False if the link is full.
[[gnu::noinline]] bool SoftConnectedSender::enqueue(ConnectionQp& qp, const Engine::Way& way,
                                                    rte_mbuf* packet, PayloadTag tag) {
    const auto drop = [&](TransportSendDrop reason) {
        return engine_.count(reason), rte_pktmbuf_free(packet), true;
    };
    const uint32_t body = packet->pkt_len - frame_header_;
    if (body > max_body_) return drop(TransportSendDrop::too_long);
    if (!is_whole(packet)) return drop(TransportSendDrop::bad_chain);

    WorkRing<SendWork>& queue = qp.requester().queue();
    if (queue.size() == queue.capacity()) {
        listen();
        engine_.send_requests();
    }
    if (qp.state() != IBV_QPS_RTS) return drop(TransportSendDrop::connection_down);
    // A ring to this peer alone is the link. On a shared one, this peer must not stop the others.
    const bool full = queue.size() == queue.capacity();
    if (way.ring != nullptr && (way.is_shared ? !way.ring->has_room(max_packet_size) : full)) return false;
    if (full) return drop(TransportSendDrop::connection_full);

    queue[queue.posted()] = {.packet = packet,
                             .length = uint32_t(sizeof tag + body),
                             .immediate = std::bit_cast<uint32_t>(tag),
                             .operation = Operation::send_first,
                             .flags = SendWork::tagged};
    queue.post_until(queue.posted() + 1);
    // At once, so that the packets behind it can take the short cut again.
    if (qp.requester().transmit(way.ring, way.window) != Visit::finished) engine_.wake_requester(qp);
    return true;
}

}  // namespace ipath
