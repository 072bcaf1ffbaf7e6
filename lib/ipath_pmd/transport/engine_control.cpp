#include <fmt/core.h>
#include <rte_random.h>

#include "ipath/core/error.hpp"
#include "ipath/ipath_pmd/transport/engine.hpp"

// The engine's control side: wiring, QPNs, events, and housekeeping for a queue that nobody works.
namespace ipath {

Engine::Engine(SoftPort& port, Gate& gate, Roles roles, std::function<void()> burst)
    : port_{port},
      gate_{gate},
      lane_{port.link().mesh().reserve_lane()},
      attributes_{port.attributes()},
      request_inbox_{gate},
      response_inbox_{gate},
      datagram_inbox_{gate},
      request_outbox_{gate},
      response_outbox_{gate},
      datagram_outbox_{gate},
      burst_{std::move(burst)},
      freed_{std::make_unique_for_overwrite<uint32_t[]>(qps_per_lane)},
      // So that a restarted program does not take over its predecessor's connections.
      first_index_{uint32_t(rte_rand_max(qps_per_lane))} {
    // Inboxes come first, so that the peer has a way to answer before it hears a request.
    Mesh& mesh = port.link().mesh();
    if (roles.requests) wiring_.push_back(mesh.open_lane(Plane::response, lane_.lane, {&response_inbox_}));
    if (roles.responses) wiring_.push_back(mesh.open_lane(Plane::request, lane_.lane, {&request_inbox_}));
    if (roles.datagrams) wiring_.push_back(mesh.open_lane(Plane::datagram, lane_.lane, {&datagram_inbox_}));
    if (roles.responses) wiring_.push_back(mesh.connect(Plane::response, response_outbox_));
    if (roles.requests) wiring_.push_back(mesh.connect(Plane::request, request_outbox_));
    if (roles.datagrams) wiring_.push_back(mesh.connect(Plane::datagram, datagram_outbox_));
    wiring_.push_back(port.on_event([this](PortEvent) { follow_port(); }));
    wiring_.push_back(port.loop().poll([this] {
        keep_house();
        return collect_reports();
    }));
}

Engine::~Engine() {
    const Gate::Claim claim{gate_};
    answer_doorbell();
    collect_reports();
}

uint32_t Engine::take_index() {
    const uint64_t turn = taken_count_++;
    return turn < qps_per_lane ? (first_index_ + turn) % qps_per_lane : freed_[turn % qps_per_lane];
}

void Engine::open(Qp& qp, EventSource& handle) {
    if (taken_count_ - freed_count_ == max_qps)
        throw SetupError{fmt::format("the queue has its limit of {} QPs", max_qps),
                         "destroy some, or open another queue", ENOMEM};
    const uint32_t index = take_index();
    qp.qpn_ = qpn_at(lane_.lane, index);
    qp.handle_ = &handle;
    qps_.set(index, &qp);
}

void Engine::close(std::unique_ptr<Qp> qp) {
    const uint32_t index = index_in_lane(qp->qpn());
    qps_.set(index, nullptr);
    freed_[freed_count_++ % qps_per_lane] = index;
    ++closing_;

    Qp& closed = *qp;
    closed.handle_ = nullptr;
    closed.self_ = std::move(qp);
    to_worker_.ring(closed, let_go);
}

bool Engine::collect_reports() {
    if (!to_control_.is_rung()) return false;
    to_control_.answer([this](Qp& qp, uint32_t events) {
        qp.announce(events);
        if ((events & Qp::released) == 0) return;
        --closing_;
        qp.self_.reset();
    });
    return true;
}

// It goes by the engine's own bursts and not by the gate's, which may be busy with other traffic.
void Engine::keep_house() {
    constexpr uint32_t many_closing = 1024;
    constexpr int rounds = 4;
    const Instant now = port_.loop().now();
    if (now < next_check_ && closing_ < many_closing) return;
    next_check_ = now + ControlLoop::poll_interval;

    const uint64_t bursts = bursts_.get();
    if (std::exchange(bursts_seen_, bursts) != bursts) return;
    if (!busy_.load(std::memory_order_relaxed) && !to_worker_.is_rung()) return;
    const Gate::Claim claim{gate_};
    for (int round = 0; round < rounds; ++round) burst_();
    bursts_seen_ = bursts_.get();
}

void Engine::follow_port() {
    const PortAttributes& latest = port_.attributes();
    const bool moved = latest.lid != attributes_.lid || latest.lmc != attributes_.lmc ||
                       latest.pkeys != attributes_.pkeys || latest.gids != attributes_.gids;
    const Gate::Claim claim{gate_};
    attributes_ = latest;
    if (!moved) return;
    for (uint32_t turn = 0; turn < std::min<uint64_t>(taken_count_, qps_per_lane); ++turn)
        if (Qp* qp = qps_[first_index_ + turn]) qp->follow_port();
}

void Engine::report(Tally& tally) const {
    faults_.report(tally, "rx_drop_");
    receive_drops_.report(tally, "rx_drop_");
    send_drops_.report(tally, "tx_drop_");
    events_.report(tally);
}

}  // namespace ipath
