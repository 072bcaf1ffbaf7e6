#include "ipath/ipath_pmd/verbs/connected_channel.hpp"

namespace ipath::verbs {
namespace {

constexpr uint32_t most_in_flight = 16384;
constexpr int most_pieces = 8;
constexpr unsigned spare_count = 255;
constexpr uint16_t spare_room = 16 * 1024;
// A connection that is full for less than this is only waiting for the link.
constexpr Duration patience = 1ms;

uint32_t slots_for(const DevicePort& port) {
    return std::min<uint32_t>(most_in_flight, port.device->limits().max_cqe);
}

DeviceConnection::Flow& flow_at(uint64_t id) { return *reinterpret_cast<DeviceConnection::Flow*>(id); }

}  // namespace

DeviceConnectedSender::DeviceConnectedSender(const DevicePort& port, const ConnectedOptions& options,
                                             size_t queue)
    : ConnectionHome{port, *options.send_queues[queue].gate, slots_for(port)},
      frame_header_{options.frame_header},
      max_body_{uint32_t(options.max_message - sizeof(PayloadTag))},
      backlog_{options.backlog},
      pieces_(std::min(most_pieces, port.device->limits().max_sge)),
      spares_{make_pool("rc_spare", spare_count, spare_room, options.send_queues[queue].socket)},
      held_{slots_for(port)},
      tags_{*port.device, slots_for(port) * sizeof(PayloadTag), options.send_queues[queue].socket},
      tender_{port.device->loop().poll([this] { return tend(); })} {
    port.device->pools().add(spares_.get());
}

std::unique_ptr<Connection> DeviceConnectedSender::open() {
    return make_connection(nullptr, {.max_send_wr = backlog_,
                                     .max_recv_wr = 1,
                                     .max_send_sge = uint32_t(pieces_.size()),
                                     .max_recv_sge = 1});
}

size_t DeviceConnectedSender::send(Burst packets, const ConnectedDeparture* departures) {
    bursts_.add();
    if (held_.size() > 0) reap();
    size_t taken = 0;
    while (taken < packets.size() && send_one(packets[taken], departures[taken])) ++taken;
    busy_.store(held_.size() > 0, std::memory_order_relaxed);
    return taken;
}

// False if the link is full.
bool DeviceConnectedSender::send_one(rte_mbuf* packet, const ConnectedDeparture& departure) {
    using enum ConnectedSendDrop;
    const auto drop = [&](ConnectedSendDrop reason) {
        return drops_.add(reason), rte_pktmbuf_free(packet), true;
    };
    const auto& to = static_cast<const DeviceConnection&>(*departure.to);
    DeviceConnection::Flow& flow = to.flow();
    if (!flow.open.load(std::memory_order_acquire)) return drop(connection_down);
    if (packet->pkt_len - frame_header_ > max_body_) return drop(too_long);
    if (!is_whole(packet)) return drop(bad_chain);
    const auto wait_or_drop = [&] {
        const Instant now = port().device->loop().now();
        if (!flow.full_since) flow.full_since = now;
        return now - *flow.full_since > patience && drop(connection_full);
    };
    const uint32_t in_flight = flow.in_flight.load(std::memory_order_relaxed);
    if (in_flight == backlog_ || held_.is_full()) return wait_or_drop();

    PoolRegistry& pools = port().device->pools();
    const auto room = std::span{pieces_}.subspan(1);
    auto count = describe_chain(pools, packet, frame_header_, room);
    if (!count) {
        // A connection takes no more spares than it leaves, so that a frozen peer cannot hold them all.
        const uint32_t most_for_each = max_body_ / spare_room + 1;
        if (in_flight * most_for_each >= rte_mempool_avail_count(spares_.get())) return wait_or_drop();
        rte_mbuf* copy = rte_pktmbuf_copy(packet, spares_.get(), frame_header_, UINT32_MAX);
        if (copy == nullptr) return wait_or_drop();
        rte_pktmbuf_free(std::exchange(packet, copy));
        if (!(count = describe_chain(pools, packet, 0, room))) return drop(too_long);
    }

    ibv_send_wr request{.wr_id = held_.hold({packet, reinterpret_cast<uintptr_t>(&flow), raw(to.qpn())}),
                        .sg_list = pieces_.data(),
                        .num_sge = 1 + *count,
                        .opcode = IBV_WR_SEND};
    uint8_t* tag = tags_.data() + held_.index_of(request.wr_id) * sizeof departure.tag;
    store(tag, departure.tag);
    pieces_[0] = {reinterpret_cast<uintptr_t>(tag), sizeof departure.tag, tags_.key()};
    if (ibv_send_wr* refused = nullptr; ibv_post_send(to.get(), &request, &refused) != 0)
        return held_.take_back(request.wr_id), drop(connection_down);
    flow.full_since.reset();
    flow.in_flight.store(in_flight + 1, std::memory_order_release);
    activity(raw(to.qpn())).add();
    return true;
}

void DeviceConnectedSender::reap() {
    std::array<ibv_wc, 2 * max_burst> room;
    for (const ibv_wc& completion : poll(room)) {
        const auto slot = held_.release(completion);
        if (!slot) continue;
        DeviceConnection::Flow& flow = flow_at(slot->owner_id);
        if (completion.status != IBV_WC_SUCCESS) {
            drops_.add(ConnectedSendDrop::connection_down);
            if (flow.open.exchange(false)) note_failure(completion.qp_num);
        }
        // The last touch: control may destroy a drained connection without a claim.
        flow.in_flight.store(flow.in_flight.load(std::memory_order_relaxed) - 1, std::memory_order_release);
    }
}

void DeviceConnectedSender::dispose(Handle<ibv_qp> qp, bool holds_mbufs) {
    const uint32_t qpn = qp->qp_num;
    qp.reset();
    if (!holds_mbufs) return;
    const Gate::Claim claim{gate()};
    drops_.add(ConnectedSendDrop::connection_down, held_.release_all(qpn));
}

bool DeviceConnectedSender::tend() {
    if (const Instant now = port().device->loop().now(); now >= next_check_) {
        next_check_ = now + ControlLoop::poll_interval;
        if (bursts_.get() == bursts_seen_ && busy_.load(std::memory_order_relaxed)) {
            const Gate::Claim claim{gate()};
            send({}, nullptr);
        }
        bursts_seen_ = bursts_.get();
    }
    return tell_failures();
}

}  // namespace ipath::verbs
