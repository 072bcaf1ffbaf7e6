#include "ipath/ipath_pmd/transport/engine.hpp"

namespace ipath {
namespace {

// A ring that leads to one lane is its own flow control, and fills first. One that peers share must not be
// filled for one that has frozen: all that such a peer is sent fits in the last ring on its way.
constexpr uint32_t direct_window = 2 * RingMemory::capacity;
constexpr uint32_t shared_window = RingMemory::capacity / 4;

// A QP that the link refused keeps its place, so that each has its turn at a ring that is always full.
template <class Tag>
void requeue(RunList<Qp, Tag>& list, Qp& qp, Visit visit) {
    if (visit != Visit::blocked) qp.Listed<Tag>::unlist();
    if (visit == Visit::paused) list.add(qp);
}

}  // namespace

void Engine::answer_doorbell() {
    to_worker_.answer([](Qp& qp, uint32_t reasons) {
        if ((reasons & let_go) == 0) return qp.attend();
        qp.closed_ = true;
        if (qp.state() == IBV_QPS_ERR) qp.attend();
        qp.stand_down();
        qp.report(Qp::released);
    });
}

Engine::Way Engine::way(Outbox& outbox, const Route& route) const {
    Outbox::Target* target = outbox.target(route.side, route.remote);
    if (target == nullptr || (route.side == Side::remote && attributes_.state != IBV_PORT_ACTIVE)) return {};
    const bool is_shared = target->lane == Lane::any;
    return {&target->ring_of(route.remote), is_shared ? shared_window : direct_window, is_shared};
}

void Engine::send_requests() {
    if (sending_.empty()) return;
    bool sent_datagrams = false;
    sending_.for_each([&](Qp& qp) {
        Visit visit = Visit::finished;
        if (qp.may_send() && qp.service() == Service::ud) {
            visit = qp.requester().transmit_datagrams(datagram_outbox_);
            sent_datagrams = true;
        } else if (qp.may_send()) {
            const Way way = way_for_requests(qp);
            visit = qp.requester().transmit(way.ring, way.window);
        }
        requeue(sending_, qp, visit);
    });
    request_outbox_.flush();
    if (sent_datagrams) datagram_outbox_.flush();
}

void Engine::send_responses() {
    if (responding_.empty()) return;
    responding_.for_each([&](Qp& qp) {
        if (RingWriter* ring = way(response_outbox_, qp.route()).ring)
            return requeue(responding_, qp, qp.responder().respond(*ring));
        count(TransportSendDrop::no_such_qp);
        qp.responder().abandon();
    });
    response_outbox_.flush();
}

void Engine::hear_responses() {
    // Bounded, so that a long read does not hold up the rest.
    int budget = 256;
    while (budget > 0 && response_inbox_.poll())
        response_inbox_.drain([&](Bytes bytes) {
            if (const auto packet = parse(bytes, Plane::response)) {
                if (Qp* qp = addressee(*packet); qp != nullptr && qp->may_send()) {
                    qp->requester().receive(*packet);
                } else if (qp != nullptr) {
                    count(TransportReceiveDrop::qp_not_ready);
                }
            }
            return --budget > 0 ? Verdict::more : Verdict::enough;
        });
    // An answer that is waiting to be read is not late, but a ring that never empties must not stop the
    // clock.
    const Duration grace = budget > 0 ? 0ms : 100ms;
    if (!timing_.empty() && now() - grace >= next_scan_) run_timers();
}

// A timer is only a deadline in its QP. Those that run are scanned when the earliest might be due, and so
// seldom that scanning takes a small share of the time however many there are.
void Engine::run_timers() {
    constexpr Duration pause_for_each = 100ns;
    Instant not_before = now();
    next_scan_ = Instant::max();
    timing_.for_each([&](Qp& qp) {
        not_before += pause_for_each;
        if (qp.requester().deadline() > now()) {
            next_scan_ = std::min(next_scan_, qp.requester().deadline());
        } else if (qp.may_send()) {
            qp.requester().expire();
        }
    });
    next_scan_ = std::max(next_scan_, not_before);
}

void Engine::start_timer(Qp& qp) {
    timing_.add(qp);
    next_scan_ = std::min(next_scan_, qp.requester().deadline());
    qp.busy_.store(true, std::memory_order_relaxed);
}

void Engine::stop_timer(Qp& qp) {
    qp.Listed<Timing>::unlist();
    qp.busy_.store(false, std::memory_order_release);
}

tl::expected<PacketView, WireFault> Engine::parse(Bytes packet, Plane plane) {
    auto view = parse_packet(packet);
    if (view && plane_of(view->bth.opcode) != plane) view = tl::unexpected{WireFault::bad_opcode};
    if (view && view->lrh.vl() == management_vl) view = tl::unexpected{WireFault::bad_header};
    if (!view) faults_.add(view.error());
    return view;
}

Qp* Engine::addressee(const PacketView& packet) {
    using enum TransportReceiveDrop;
    if (packet.grh ? !attributes_.owns(packet.grh->dgid) : !attributes_.owns(packet.lrh.dlid.get()))
        return count(packet.grh ? wrong_gid : wrong_lid), nullptr;
    Qp* qp = find(packet.bth.dest_qp.get());
    if (qp == nullptr) return count(wrong_qp), nullptr;
    return accepts(*qp, packet) ? qp : nullptr;
}

bool Engine::accepts(const Qp& qp, const PacketView& packet) {
    using enum TransportReceiveDrop;
    const auto refuse = [this](TransportReceiveDrop reason) { return count(reason), false; };
    if (service_of(packet.bth.opcode) != qp.service()) return refuse(wrong_service);
    if (!qp.may_receive()) return refuse(qp_not_ready);
    if (!may_talk(packet.bth.pkey.get(), qp.pkey())) return ++port_.violations().pkey, refuse(bad_pkey);
    if (qp.service() != Service::ud) return qp.is_from_peer(packet) || refuse(wrong_source);
    if (packet.deth().qkey.get() != qp.qkey()) return ++port_.violations().qkey, refuse(bad_qkey);
    return true;
}

Qp* Engine::admit(const PacketView& packet) {
    Qp* qp = addressee(packet);
    if (qp == nullptr) return nullptr;
    qp->usual_ = {};
    if (!std::exchange(qp->established_, true) && (qp->state() == IBV_QPS_RTR || qp->reports_first_packet_))
        qp->report(Qp::bit(IBV_EVENT_COMM_EST));
    return qp->responder().admit(packet) ? qp : nullptr;
}

}  // namespace ipath
