#include "ipath/ipath_pmd/transport/connected_queues.hpp"
#include "ipath/ipath_pmd/transport/trains.hpp"
#include "ipath/ipath_pmd/transport/usual_send.hpp"

namespace ipath {
namespace {

// A look at the responses costs a cache miss, which need not be paid in every burst.
constexpr Duration listen_interval = 10us;

// For write_trains().
struct UsualHeaders {
    static constexpr uint32_t size = UsualSendWriter::packet_size(sizeof(PayloadTag));

    [[nodiscard]] bool suit(size_t index) const { return departures[index].to == to && bytes < room; }

    void write(uint8_t* record, size_t index, uint32_t body) {
        store(writer.write(record, sizeof(PayloadTag) + body, first_psn + index), departures[index].tag);
        bytes += int32_t(record_size(size + round_up(body, 4)));
    }

    UsualSendWriter writer;
    const ConnectedDeparture* departures;
    const Connection* to;
    uint32_t first_psn;
    int32_t room;
    int32_t bytes = 0;
};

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
    while (taken < packets.size()) {
        const size_t sent = send_run(packets.subspan(taken), departures + taken);
        if (sent == 0) break;
        taken += sent;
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

// Takes some of the packets at the front that go to one connection, and none only if the link is full.
size_t SoftConnectedSender::send_run(Burst packets, const ConnectedDeparture* departures) {
    ConnectionQp& qp = static_cast<const SoftConnection*>(departures->to)->core();
    qp.note_activity();
    const Engine::Way way = qp.may_send() ? engine_.way_for_requests(qp) : Engine::Way{};
    if (qp.requester().bytes_in_flight() > way.window / 2) [[unlikely]]
        listen();
    const size_t bypassed = bypass(qp, way, packets, departures);
    return bypassed > 0 ? bypassed : size_t{enqueue(qp, way, packets.front(), departures->tag)};
}

// Sends one-packet messages straight from their mbufs, for as long as that is all that they need.
size_t SoftConnectedSender::bypass(ConnectionQp& qp, const Engine::Way& way, Burst packets,
                                   const ConnectedDeparture* departures) {
    if (way.ring == nullptr || qp.state() != IBV_QPS_RTS || qp.route().headers.is_global()) return 0;
    return vectors_.run([&, packets, departures](auto width) {
        UsualHeaders headers{UsualSendWriter{qp.route().headers}, departures, departures->to,
                             qp.requester().next_psn().value(), qp.requester().room_to_bypass(way.window)};
        const BodyLimits limits{frame_header_, std::min<uint32_t>(max_body_, qp.mtu() - sizeof(PayloadTag))};
        BulkFree sent{packets.front()};
        const size_t count = write_trains<width>(*way.ring, packets, limits, headers, sent);
        if (count == 0) return count;
        qp.requester().bypassed(count, headers.bytes);
        sent.free(packets.first(count));
        return count;
    });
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
