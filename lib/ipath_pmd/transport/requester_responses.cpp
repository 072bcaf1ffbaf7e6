#include "ipath/ipath_pmd/transport/engine.hpp"

// The requester's hearing side: acknowledgements, results, timeouts and going back, IBA 9.7.5 to 9.7.7.
namespace ipath {
namespace {

constexpr uint8_t endless_rnr_retries = 7;

bool before(uint32_t a, uint32_t b) { return int32_t(a - b) < 0; }

ibv_wc_status status_of(uint8_t nak) {
    switch (nak) {
    case syndrome::invalid_request:
        return IBV_WC_REM_INV_REQ_ERR;
    case syndrome::access_error:
        return IBV_WC_REM_ACCESS_ERR;
    case syndrome::operational_error:
        return IBV_WC_REM_OP_ERR;
    default:
        return IBV_WC_BAD_RESP_ERR;
    }
}

}  // namespace

void Requester::receive(const PacketView& packet) {
    if (before(highest_, next_psn_)) highest_ = next_psn_;
    const uint32_t psn = unacked_ + (packet.bth.psn.get() - Psn{unacked_});
    const uint32_t unacked = unacked_;
    const bool is_acknowledge = operation_of(packet.bth.opcode) == Operation::acknowledge;
    const uint8_t code = is_acknowledge ? packet.extension<Aeth>().syndrome : 0;
    // A repeat of the latest ACK may bring new credit.
    const bool is_ack = is_acknowledge && (code & syndrome::kind_mask) == syndrome::ack;
    if (before(is_ack ? psn + 1 : psn, unacked_) || !before(psn, highest_))
        return qp_.engine().count(TransportReceiveDrop::stale_response);

    if (is_acknowledge) {
        hear_acknowledge(psn, code);
    } else {
        hear_result(psn, packet);
    }
    if (!qp_.may_send()) return;
    keep_time(unacked_ != unacked);
    qp_.note_drained();
    qp_.engine().wake_requester(qp_);
}

// Takes it that every request before `until` has arrived. False if that shows a result to have been lost.
bool Requester::acknowledge(uint32_t until) {
    complete_until(until);
    uint32_t reached = until;
    if (queue_.done() != started_ && queue_.front().is(SendWork::fetches))
        if (const uint32_t first = first_psn(queue_.front()); before(first, until)) reached = first;
    if (before(unacked_, reached)) advance(reached);
    return unacked_ == until;
}

void Requester::advance(uint32_t until) {
    const uint32_t arrived = until - std::exchange(unacked_, until);
    if (before(unacked_, next_psn_)) {
        load_ -= uint32_t(uint64_t{load_} * arrived / (next_psn_ - unacked_ + arrived));
    } else {
        rewind();  // Forwards, if the responder had what was being sent again.
    }
    retries_ = max_retries_;
    rnr_retries_ = max_rnr_retries_;
    recovering_ = resting_ = false;
}

void Requester::hear_acknowledge(uint32_t psn, uint8_t code) {
    const uint8_t kind = code & syndrome::kind_mask;
    const uint8_t value = code & syndrome::value_mask;
    if (kind != syndrome::ack && kind != syndrome::not_ready && kind != syndrome::nak)
        return qp_.engine().count(TransportReceiveDrop::stale_response);
    const bool in_step = acknowledge(kind == syndrome::ack ? psn + 1 : psn);

    if (kind == syndrome::nak && code != syndrome::sequence_error) {
        // The responder has gone, so results that were lost before the culprit will never come.
        while (queue_.done() != started_ && !before(psn, queue_.front().end)) complete(IBV_WC_WR_FLUSH_ERR);
        fail(status_of(code));
    } else if (!in_step || kind == syndrome::nak) {
        recover();
    } else if (kind == syndrome::not_ready) {
        wait_for_receiver(value);
    } else {
        credits_ = value == syndrome::no_credit_count ? unlimited
                                                      : int64_t{syndrome::scale(value)} - receives_taken_;
    }
}

void Requester::hear_result(uint32_t psn, const PacketView& packet) {
    if (!acknowledge(psn)) return qp_.engine().count(TransportReceiveDrop::out_of_sequence), recover();
    if (queue_.done() == started_ || !queue_.front().is(SendWork::fetches)) return fail(IBV_WC_BAD_RESP_ERR);

    PostedWork& work = as_posted(queue_.front());
    const Operation operation = operation_of(packet.bth.opcode);
    const uint32_t offset = (psn - first_psn(work)) << qp_.mtu_shift();
    const bool last = psn + 1 == work.end;
    const auto original = packet.extension<AtomicAckEth>(sizeof(Aeth)).original.get();
    Bytes result = packet.payload;
    if (operation == Operation::atomic_acknowledge) {
        if (work.operation == Operation::read_request) return fail(IBV_WC_BAD_RESP_ERR);
        result = bytes_of(original);
    } else {
        // A read that was asked for again may resume with First or with Middle.
        const bool says_last = operation >= Operation::read_response_last;
        if (work.operation != Operation::read_request || says_last != last ||
            result.size() != (last ? work.length - offset : qp_.mtu()))
            return fail(IBV_WC_BAD_RESP_ERR);
    }
    if (!qp_.regions().allows(work.pieces(), IBV_ACCESS_LOCAL_WRITE)) return fail(IBV_WC_LOC_PROT_ERR);

    scatter(result, work.pieces(), offset);
    if (last) complete(IBV_WC_SUCCESS);
    advance(psn + 1);
}

void Requester::wait_for_receiver(uint8_t timer_code) {
    if (resting_) return;
    qp_.engine().count(TransportEvent::rc_rnr_naks_received);
    if (!retains_ || rnr_retries_ == 0) return fail(IBV_WC_RNR_RETRY_EXC_ERR);
    if (max_rnr_retries_ != endless_rnr_retries) --rnr_retries_;
    retries_ = max_retries_;  // The peer is alive.
    rewind();
    recovering_ = resting_ = true;
    deadline_ = qp_.engine().now() + syndrome::not_ready_delay(timer_code);
    qp_.engine().start_timer(qp_);
}

// One loss shows in many packets, and is worth one retry.
void Requester::recover() {
    if (!recovering_) retry();
}

void Requester::retry() {
    if (retries_ == 0) return fail(IBV_WC_RETRY_EXC_ERR);
    --retries_;
    qp_.engine().count(TransportEvent::rc_retries);
    rewind();
    recovering_ = true;
    keep_time(true);
}

void Requester::rewind() {
    if (before(highest_, next_psn_)) highest_ = next_psn_;
    next_ = queue_.done();
    next_psn_ = unacked_;
    load_ = 0;
}

void Requester::expire() {
    if (std::exchange(resting_, false)) {
        keep_time(true);
    } else {
        qp_.engine().count(TransportEvent::rc_timeouts);
        retry();
    }
    qp_.engine().wake_requester(qp_);
}

// The timer runs while anything waits for the peer, be it only for room on the link.
void Requester::keep_time(bool restart) {
    if (resting_) return;
    if (!is_draining() && (queue_.empty() || qp_.state() == IBV_QPS_SQD)) return Engine::stop_timer(qp_);
    if (!restart && qp_.Listed<Timing>::is_listed()) return;
    deadline_ = qp_.engine().now() + timeout_;
    qp_.engine().start_timer(qp_);
}

}  // namespace ipath
