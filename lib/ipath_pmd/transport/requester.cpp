#include "ipath/ipath_pmd/transport/requester.hpp"

#include "ipath/ipath_pmd/link/packet_copy.hpp"
#include "ipath/ipath_pmd/transport/engine.hpp"
#include "ipath/ipath_pmd/transport/long_copy.hpp"
#include "ipath/ipath_pmd/transport/soft_domain.hpp"
#include "ipath/ipath_pmd/transport/usual_send.hpp"

// The requester's sending side: requests become packets.
namespace ipath {
namespace {

// What one QP sends before the next has a turn, and the reader sees it.
constexpr uint32_t bytes_per_visit = 64 * 1024;
// Some responders acknowledge only when asked, and the window must not close before they have been.
constexpr uint32_t ack_request_interval = 16;

constexpr ibv_wc_opcode completion_opcode(Operation operation) {
    switch (operation) {
    case Operation::write_first:
        return IBV_WC_RDMA_WRITE;
    case Operation::read_request:
        return IBV_WC_RDMA_READ;
    case Operation::compare_swap:
        return IBV_WC_COMP_SWAP;
    case Operation::fetch_add:
        return IBV_WC_FETCH_ADD;
    default:
        return IBV_WC_SEND;
    }
}

uint8_t solicited_bit(const SendWork& work) { return work.is(SendWork::solicited) ? Bth::solicited_bit : 0; }

}  // namespace

Requester::Requester(Qp& qp, const Shape& shape)
    : qp_{qp},
      queue_{shape.capacity, shape.entry_size},
      completions_{shape.completions},
      frame_header_{shape.frame_header} {}

void Requester::configure(const ibv_qp_attr& attributes) {
    constexpr Duration never = 24h * 365 * 50;
    timeout_ = attributes.timeout == 0 ? never : 4096ns * (int64_t{1} << attributes.timeout);
    retries_ = max_retries_ = attributes.retry_cnt;
    rnr_retries_ = max_rnr_retries_ = attributes.rnr_retry;
    max_fetches_ = attributes.max_rd_atomic;
    retains_ = qp_.is_reliable() && (completions_ != nullptr || max_retries_ > 0);
}

uint32_t Requester::first_psn(const SendWork& work) const { return work.end - qp_.packets_for(work.length); }

[[gnu::always_inline]] inline bool Requester::may_touch(SendWork& work) const {
    if (work.piece_count == 0) return true;
    return qp_.regions().allows(as_posted(work).pieces(),
                                work.is(SendWork::fetches) ? IBV_ACCESS_LOCAL_WRITE : 0);
}

// Gives a request its PSNs, unless it has to wait for earlier ones.
[[gnu::always_inline]] inline bool Requester::start(SendWork& work) {
    if (work.is(SendWork::fenced | SendWork::fetches)) [[unlikely]] {
        if (fetches_ > 0 && (work.is(SendWork::fenced) || fetches_ >= max_fetches_)) return false;
    }
    if (work.is(SendWork::takes_receive)) {
        // With no credit, one message at a time finds out whether that is still so, IBA 9.7.7.2.
        if (credits_ <= 0 && queue_.done() != next_) return false;
        --credits_;
        ++receives_taken_;
    }
    if (work.is(SendWork::fetches)) ++fetches_;
    work.end = next_psn_ + qp_.packets_for(work.length);
    ++started_;
    return true;
}

[[gnu::always_inline]] inline void Requester::copy_payload(SendWork& work, uint32_t offset, MutableBytes to,
                                                           const RingWriter& ring) const {
    if (work.piece_count == 1) [[likely]] {
        const uint8_t* from = bytes_at(as_posted(work).pieces()[0].addr) + offset;
        to.size() < long_copy_size ? ipath::copy_payload(to.data(), from, to.size())
                                   : copy_long(to, from, ring.lookahead());
    } else if (work.is(SendWork::is_inline)) {
        ipath::copy_payload(to.data(), as_posted(work).tail() + offset, to.size());
    } else if (work.packet == nullptr) {
        gather(as_posted(work).pieces(), offset, to);
    } else if (!work.is(SendWork::tagged)) {
        gather_long(work.packet, offset, to, ring.lookahead());
    } else if (offset > 0) {
        gather_long(work.packet, frame_header_ + offset - sizeof work.immediate, to, ring.lookahead());
    } else {
        store(to.data(), work.immediate);
        gather_long(work.packet, frame_header_, to.subspan(sizeof work.immediate), ring.lookahead());
    }
}

// These send the packet with next_psn_, and return false if the ring is full.

[[gnu::always_inline]] inline bool Requester::send_data(RingWriter& ring, SendWork& work, uint32_t window) {
    const uint32_t offset = (next_psn_ - first_psn(work)) << qp_.mtu_shift();
    const bool first = offset == 0;
    const bool last = next_psn_ + 1 == work.end;
    const uint32_t size = last ? work.length - offset : qp_.mtu();
    const bool has_reth = first && work.operation == Operation::write_first;
    const bool has_immediate = last && work.is(SendWork::has_immediate);
    const uint32_t rest = (has_reth ? sizeof(Reth) : 0) + (has_immediate ? sizeof(Immediate) : 0) + size;

    const HeaderTemplate& headers = qp_.route().headers;
    const uint32_t packet_size = headers.packet_size(rest);
    uint8_t* at = ring.push(packet_size);
    if (at == nullptr) [[unlikely]]
        return false;
    load_ += record_size(packet_size);

    const Operation as_send = last ? (first ? Operation::send_only : Operation::send_last)
                                   : (first ? Operation::send_first : Operation::send_middle);
    const auto operation = Operation(raw(work.operation) + raw(as_send) + uint8_t(has_immediate));
    const bool asks = qp_.is_reliable() && (last || next_psn_ % ack_request_interval == 0 || load_ >= window);
    at = headers.stamp(at, opcode_of(qp_.service(), operation), Psn{next_psn_++}, rest,
                       last ? solicited_bit(work) : 0, asks);
    if (has_reth) {
        store(at, Reth{as_posted(work).remote_address, as_posted(work).remote_key, work.length});
        at += sizeof(Reth);
    }
    if (has_immediate) {
        store(at, work.immediate);
        at += sizeof(Immediate);
    }
    copy_payload(work, offset, {at, size}, ring);
    return true;
}

// A read that has been partly answered asks for the rest.
bool Requester::send_fetch(RingWriter& ring, PostedWork& work) {
    const bool is_read = work.operation == Operation::read_request;
    const uint32_t rest = is_read ? sizeof(Reth) : sizeof(AtomicEth);
    const HeaderTemplate& headers = qp_.route().headers;
    uint8_t* at = ring.push(headers.packet_size(rest));
    if (at == nullptr) return false;

    at = headers.stamp(at, opcode_of(Service::rc, work.operation), Psn{next_psn_}, rest, 0, true);
    const uint32_t offset = (next_psn_ - first_psn(work)) << qp_.mtu_shift();
    if (is_read) {
        store(at, Reth{work.remote_address + offset, work.remote_key, work.length - offset});
    } else {
        const auto operands = load<PostedWork::Atomic>(work.tail());
        store(at, AtomicEth{work.remote_address, work.remote_key, operands.swap_or_add, operands.compare});
    }
    load_ += record_size(headers.packet_size(rest)) + work.length - offset;
    next_psn_ = work.end;
    return true;
}

// Starts and sends a run of plain RC sends of one piece and one packet, and stops at anything else.
template <bool global>
[[gnu::noinline]] void Requester::send_usual(RingWriter& ring, uint32_t posted, uint32_t enough) {
    const SendWriter<global> writer{qp_.route().headers};
    const Regions& regions = qp_.regions();
    const uint32_t mtu = qp_.mtu();
    const uint32_t first = next_;
    const uint32_t end = first + uint32_t(std::clamp<int64_t>(credits_, 0, posted - first));
    const uint32_t index_to_psn = next_psn_ - first;
    uint32_t load = load_;

    // Where a request's bytes are, or null if it is not of this kind.
    const auto source_of = [&regions](PostedWork& work, uint32_t length) -> const uint8_t* {
        const unsigned kind = work.flags & ~SendWork::signalled;
        if (kind != SendWork::takes_receive || work.piece_count != 1) [[unlikely]]
            return kind == (SendWork::takes_receive | SendWork::is_inline) ? work.tail() : nullptr;
        const ibv_sge& piece = work.pieces()[0];
        return regions.allows(piece.lkey, piece.addr, length, 0) ? bytes_at(piece.addr) : nullptr;
    };

    uint32_t index = first;
    while (index != end && load < enough) {
        // Requests of one length share all their headers but the PSN.
        PostedWork* work = &as_posted(queue_[index]);
        const uint32_t length = work->length;
        const uint8_t* data = length <= mtu ? source_of(*work, length) : nullptr;
        if (data == nullptr) break;
        // Room that has been made is for this size alone, so the first must now be pushed.
        const uint32_t size = SendWriter<global>::packet_size(length);
        RingWriter::Batch batch{ring};
        const uint32_t stop = index + batch.make_room(size, end - index);
        if (stop == index) break;
        do {
            load += record_size(size);
            work->end = index + index_to_psn + 1;
            uint8_t* payload = writer.write(batch.push(size), length, index + index_to_psn);
            ipath::copy_payload(payload, data, length);
            store(payload + length, uint32_t{0});  // The padding.
            if (++index == stop || load >= enough) break;
            work = &as_posted(queue_[index]);
            data = work->length == length ? source_of(*work, length) : nullptr;
        } while (data != nullptr);
    }
    next_ = started_ = index;
    next_psn_ = index + index_to_psn;
    load_ = load;
    credits_ -= index - first;
    receives_taken_ += index - first;
}

Visit Requester::transmit(RingWriter* ring, uint32_t window) {
    if (resting_) return Visit::finished;
    const uint32_t posted = qp_.state() == IBV_QPS_SQD ? started_ : queue_.posted();
    if (ring == nullptr && !qp_.is_reliable()) {
        for (; next_ != posted; started_ = ++next_) {
            qp_.engine().count(TransportSendDrop::no_such_qp);
            complete(IBV_WC_SUCCESS);
        }
        return Visit::finished;
    }

    const uint32_t load_before = load_;
    const uint32_t enough = std::min(window, load_ + bytes_per_visit);
    bool refused = ring == nullptr;  // RC then waits for a way, until its retries run out.
    if (!refused && next_ == started_ && retains_ && completions_ != nullptr)
        qp_.route().headers.is_global() ? send_usual<true>(*ring, posted, enough)
                                        : send_usual<false>(*ring, posted, enough);
    while (!refused && next_ != posted && load_ < enough) {
        SendWork& work = queue_[next_];
        if (next_ == started_ && !start(work)) break;
        if (!may_touch(work) || (work.is(SendWork::fetches) && max_fetches_ == 0)) [[unlikely]] {
            // It completes in its turn.
            if (queue_.done() != next_) break;
            fail(may_touch(work) ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_LOC_PROT_ERR);
            return Visit::finished;
        }
        refused = work.is(SendWork::fetches) ? !send_fetch(*ring, as_posted(work))
                                             : !send_data(*ring, work, window);
        if (refused || next_psn_ != work.end) continue;
        ++next_;
        if (!retains_) complete(IBV_WC_SUCCESS);
    }
    if (ring != nullptr) ring->flush();

    const bool has_more = next_ != posted && (refused || (load_ >= enough && load_ < window));
    const Visit visit = !has_more ? Visit::finished : load_ == load_before ? Visit::blocked : Visit::paused;
    if (qp_.is_reliable()) {
        keep_time(false);
    } else {
        unacked_ = next_psn_;
        load_ = 0;
        qp_.note_drained();
    }
    return visit;
}

void Requester::bypassed(uint32_t packets, uint32_t bytes) {
    next_psn_ += packets;
    load_ += bytes;
    keep_time(false);
}

Visit Requester::transmit_datagrams(Outbox& outbox) {
    if (qp_.state() == IBV_QPS_SQD) return Visit::finished;
    for (const uint32_t posted = queue_.posted(), before = next_; next_ != posted; started_ = ++next_) {
        PostedWork& work = as_posted(queue_[next_]);
        if (!may_touch(work)) return fail(IBV_WC_LOC_PROT_ERR), Visit::finished;
        if (work.length > mtu_bytes(qp_.engine().port().active_mtu))
            return fail(IBV_WC_LOC_LEN_ERR), Visit::finished;
        if (!send_datagram(outbox, work)) return next_ == before ? Visit::blocked : Visit::paused;
        unacked_ = ++next_psn_;
        complete(IBV_WC_SUCCESS);
    }
    return Visit::finished;
}

bool Requester::send_datagram(Outbox& outbox, PostedWork& work) {
    Engine& engine = qp_.engine();
    const Route route{engine.port(), address_in(work.address_handle), qp_.pkey(), work.remote_qpn};
    const bool has_immediate = work.is(SendWork::has_immediate);
    const uint32_t before_payload = sizeof(Deth) + (has_immediate ? sizeof(Immediate) : 0);
    const uint32_t rest = before_payload + work.length;
    // A Q_Key with its top bit set stands for the QP's own, IBA 10.2.5.
    const Qkey qkey = work.remote_key >> 31 != 0 ? qp_.qkey() : Qkey{work.remote_key};
    const auto write = [&](RingWriter& ring) {
        uint8_t* at = ring.push(route.headers.packet_size(rest));
        if (at == nullptr) return false;
        at = route.headers.stamp(at, has_immediate ? Opcode::ud_send_only_immediate : Opcode::ud_send_only,
                                 Psn{next_psn_}, rest, solicited_bit(work));
        store(at, Deth{.qkey = qkey, .source_qp = qp_.qpn()});
        if (has_immediate) store(at + sizeof(Deth), work.immediate);
        copy_payload(work, 0, {at + before_payload, work.length}, ring);
        return true;
    };

    if (work.remote_qpn != Qpn::multicast) {
        if (RingWriter* ring = engine.way(outbox, route).ring) return write(*ring);
        engine.count(TransportSendDrop::no_such_qp);
        return true;
    }
    for (const Side side : {Side::remote, Side::local}) {
        if (side == Side::remote && engine.port().state != IBV_PORT_ACTIVE) continue;
        for (Outbox::Target& target : outbox.targets(side))
            if (!write(target.rings.front())) engine.count(TransportSendDrop::multicast_ring_full);
    }
    return true;
}

// Of the oldest request.
void Requester::complete(ibv_wc_status status) {
    SendWork& work = queue_.front();
    if (work.packet != nullptr) rte_pktmbuf_free(work.packet);
    if (work.is(SendWork::takes_receive)) --receives_taken_;
    if (work.is(SendWork::fetches)) --fetches_;
    if (completions_ == nullptr) {
        if (status != IBV_WC_SUCCESS) qp_.engine().count(TransportSendDrop::connection_down);
    } else if (work.is(SendWork::signalled) || status != IBV_WC_SUCCESS) {
        if (ibv_wc* entry = qp_.completion_in(*completions_))
            *entry = {.wr_id = as_posted(work).id,
                      .status = status,
                      .opcode = completion_opcode(work.operation),
                      .byte_len = work.length,
                      .qp_num = raw(qp_.qpn())};
    }
    queue_.pop();
}

// Completes the requests that end by `until`, up to the first that waits for a result.
void Requester::complete_until(uint32_t until) {
    // Most need nothing but counting.
    uint32_t index = queue_.done();
    uint32_t receives = 0;
    for (const uint32_t started = started_; index != started; ++index) {
        const SendWork& work = queue_[index];
        if (int32_t(work.end - until) > 0 || work.is(SendWork::fetches)) break;
        if (work.is(SendWork::signalled) || work.packet != nullptr) {
            queue_.pop_until(index);
            complete(IBV_WC_SUCCESS);
        } else {
            receives += uint32_t(work.is(SendWork::takes_receive));
        }
    }
    queue_.pop_until(index);
    receives_taken_ -= receives;
}

void Requester::fail(ibv_wc_status status) {
    if (!queue_.empty()) complete(status);
    qp_.stop_sending();
    forget_progress();
}

void Requester::flush() {
    while (!queue_.empty()) complete(IBV_WC_WR_FLUSH_ERR);
    forget_progress();
    qp_.Listed<Sending>::unlist();
    Engine::stop_timer(qp_);
}

void Requester::discard() {
    for (; completions_ != nullptr && !queue_.empty(); queue_.pop()) rte_pktmbuf_free(queue_.front().packet);
    flush();
}

void Requester::forget_progress() {
    next_ = started_ = queue_.done();
    unacked_ = highest_ = next_psn_;
    load_ = receives_taken_ = fetches_ = 0;
    credits_ = unlimited;
    recovering_ = resting_ = false;
}

}  // namespace ipath
