#include "ipath/ipath_pmd/transport/qp.hpp"

#include "ipath/core/error.hpp"
#include "ipath/ipath_pmd/transport/engine.hpp"

namespace ipath {

Qp::Qp(Engine& engine, Service service, const Requester::Shape& shape, const ReceiveQueue* credited,
       std::shared_ptr<const Regions> regions)
    : responder_{*this, credited},
      requester_{*this, shape},
      engine_{engine},
      regions_{std::move(regions)},
      service_{service} {}

void Qp::modify(const ibv_qp_attr& attributes, int mask) {
    const ibv_qp_state seen = state();
    const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? attributes.qp_state : seen;
    const bool on_the_way_up = seen <= IBV_QPS_INIT || (seen == IBV_QPS_RTR && to == IBV_QPS_RTS);
    std::optional<Gate::Claim> claim;
    if (to == IBV_QPS_RESET || (!on_the_way_up && to != IBV_QPS_ERR)) claim.emplace(engine_.gate());

    ibv_qp_state from = claim ? state() : seen;
    if ((mask & IBV_QP_CUR_STATE) != 0 && attributes.cur_qp_state != from)
        throw SetupError{"cur_qp_state is not the QP's state", "leave IBV_QP_CUR_STATE out"};
    check_transition(service_, from, to, mask);
    check_values(attributes, mask, engine_.port());
    if (from == IBV_QPS_SQD && to == IBV_QPS_SQD && requester_.is_draining())
        throw SetupError{"the QP is still draining", "wait for IBV_EVENT_SQ_DRAINED", EBUSY};

    if (to == IBV_QPS_ERR) {
        state_.store(to, std::memory_order_release);
        return ring();
    }
    if (to == IBV_QPS_RESET) {
        engine_.answer_doorbell();
        stand_down();
        attributes_ = {};
        established_ = false;
        return state_.store(to, std::memory_order_release);
    }
    if (from == IBV_QPS_SQE) requester_.flush();
    merge(attributes_, attributes, mask);
    apply(mask);
    if (to == IBV_QPS_SQD && from == IBV_QPS_RTS)
        wants_drained_event_ =
            (mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) != 0 && attributes.en_sqd_async_notify != 0;
    // If the worker has just failed it, then it failed after this change.
    state_.compare_exchange_strong(from, to, std::memory_order_release);
    if (claim) attend();
}

void Qp::apply(int mask) {
    const auto has = [mask](int bits) { return (mask & bits) != 0; };
    qkey_.store(Qkey{attributes_.qkey}, std::memory_order_relaxed);
    access_.store(attributes_.qp_access_flags, std::memory_order_relaxed);
    rnr_timer_.store(attributes_.min_rnr_timer, std::memory_order_relaxed);
    if (has(IBV_QP_PATH_MTU)) mtu_shift_ = std::countr_zero(mtu_bytes(attributes_.path_mtu));
    if (has(IBV_QP_PKEY_INDEX | IBV_QP_AV)) follow_port();
    if (has(IBV_QP_RQ_PSN)) responder_.start_at(Psn{attributes_.rq_psn});
    if (has(IBV_QP_MAX_DEST_RD_ATOMIC)) responder_.allow_fetches(attributes_.max_dest_rd_atomic);
    if (has(IBV_QP_SQ_PSN)) requester_.start_at(Psn{attributes_.sq_psn});
    if (has(IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC))
        requester_.configure(attributes_);
}

void Qp::follow_port() {
    const PortAttributes& port = engine_.port();
    pkey_ = attributes_.pkey_index < port.pkeys.size() ? port.pkeys[attributes_.pkey_index] : Pkey::none;
    route_ = Route{port, attributes_.ah_attr, pkey_, Qpn{attributes_.dest_qp_num}};
    remote_gid_ = load<Gid>(&attributes_.ah_attr.grh.dgid);
    if (may_receive()) usual_ = {};
}

ibv_qp_attr Qp::query() {
    const Gate::Claim claim{engine_.gate()};
    ibv_qp_attr result = attributes_;
    result.qp_state = result.cur_qp_state = state();
    result.port_num = 1;
    result.sq_draining = uint8_t(state() == IBV_QPS_SQD && requester_.is_draining());
    result.sq_psn = requester_.next_psn().value();
    result.rq_psn = responder_.expected().value();
    return result;
}

// A router changes the LIDs, and RoCE has none, so GIDs decide where there are any.
bool Qp::is_from_peer(const PacketView& packet) const {
    if (packet.grh && route_.headers.is_global()) return packet.grh->sgid == remote_gid_;
    return packet.lrh.slid == route_.headers.lrh().dlid;
}

void Qp::expect_more_like(const PacketView& packet) {
    if (!may_receive()) return;
    Bth bth = packet.bth;
    bth.opcode = opcode_of(service_, Operation::send_only);
    usual_ = {.bth = load<uint64_t>(&bth) & Usual::bth_mask};
    usual_.lrh[packet.grh ? 1 : 0] = load<uint64_t>(&packet.lrh) & Usual::lrh_mask;
    if (packet.grh) usual_gids_ = {packet.grh->sgid, packet.grh->dgid};
}

void Qp::report(uint32_t events) { engine_.to_control_.ring(*this, events); }

void Qp::ring() { engine_.to_worker_.ring(*this, Engine::look); }

void Qp::fail(uint32_t events) {
    if (closed_) return;
    usual_ = {};
    if (state_.exchange(IBV_QPS_ERR) != IBV_QPS_ERR) events |= failed;
    if (events != 0) report(events);
    ring();
}

// Only UD and UC have SQE.
void Qp::stop_sending() {
    if (is_reliable()) return fail();
    if (ibv_qp_state from = state(); from != IBV_QPS_ERR) state_.compare_exchange_strong(from, IBV_QPS_SQE);
    ring();
}

void Qp::note_drained() {
    if (state() == IBV_QPS_SQD && !requester_.is_draining() && std::exchange(wants_drained_event_, false))
        report(bit(IBV_EVENT_SQ_DRAINED));
}

// Brings the queues into line with the state.
void Qp::attend() {
    const ibv_qp_state now = state();
    if (now == IBV_QPS_SQE || now == IBV_QPS_ERR) requester_.flush();
    if (now == IBV_QPS_ERR) {
        usual_ = {};
        responder_.halt();
        flush_receives();
    } else if (may_send()) {
        note_drained();
        engine_.wake_requester(*this);
    }
}

void Qp::stand_down() {
    usual_ = {};
    wants_drained_event_ = false;
    requester_.discard();
    responder_.reset();
    discard_receives();
}

}  // namespace ipath
