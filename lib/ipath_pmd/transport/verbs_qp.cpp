#include "ipath/ipath_pmd/transport/verbs_qp.hpp"

// Where received messages go, and how they complete.
namespace ipath {
namespace {

Requester::Shape shape_for(Service service, const ibv_qp_cap& cap, CompletionRing& completions) {
    const size_t tail = std::max<size_t>({cap.max_send_sge * sizeof(ibv_sge), cap.max_inline_data,
                                          service == Service::rc ? sizeof(PostedWork::Atomic) : 0});
    return {
        .capacity = cap.max_send_wr, .entry_size = sizeof(PostedWork) + tail, .completions = &completions};
}

void add_immediate(ibv_wc& entry, const PacketView& packet, size_t offset) {
    entry.imm_data = packet.extension<uint32_t>(offset);
    entry.wc_flags |= IBV_WC_WITH_IMM;
}

}  // namespace

VerbsQp::VerbsQp(Engine& engine, Service service, const QueuePairOptions& options, Parts parts)
    : Qp{engine, service, shape_for(service, options.cap, *parts.send_cq),
         parts.srq ? nullptr : &own_receives_, parts.regions},
      recv_cq_{std::move(parts.recv_cq)},
      srq_{std::move(parts.srq)},
      own_receives_{std::move(parts.regions), srq_ ? 0 : options.cap.max_recv_wr,
                    srq_ ? 0 : options.cap.max_recv_sge},
      receives_{srq_ ? srq_.get() : &own_receives_},
      held_{std::make_unique_for_overwrite<uint8_t[]>(receives_->stride())},
      always_flags_{uint8_t(options.signal_all ? SendWork::signalled : 0)},
      cap_{options.cap},
      send_cq_{std::move(parts.send_cq)} {
    if (options.reports_first_packet) report_first_packet();
    cap_.max_recv_wr = own_receives_.capacity();
    cap_.max_recv_sge = own_receives_.max_pieces();
}

// One that an unreliable message left unused serves the next.
bool VerbsQp::hold_receive() {
    if (holding_) return true;
    if (receives_->empty()) return false;
    std::memcpy(held_.get(), &receives_->front(), receives_->stride());
    receives_->pop();
    if (srq_) watch_limit();
    return holding_ = true;
}

void VerbsQp::watch_limit() {
    uint32_t limit = srq_->limit.load(std::memory_order_relaxed);
    if (srq_->size() < limit && srq_->limit.compare_exchange_strong(limit, 0))
        report(bit(IBV_EVENT_SRQ_LIMIT_REACHED));
}

ibv_wc* VerbsQp::complete_receive(ibv_wc_status status, Lrh lrh) {
    holding_ = false;
    ibv_wc* entry = completion_in(*recv_cq_);
    if (entry == nullptr) return nullptr;
    describe_receive(*entry, held().id, origin_of(lrh)).status = status;
    return entry;
}

// Places a send's payload, or refuses it and returns false.
bool VerbsQp::place(const PacketView& packet) {
    const Pieces pieces = held().pieces();
    const uint32_t offset = responder().offset();
    if (offset + packet.payload.size() > std::min<uint64_t>(size_of(pieces), max_message)) {
        if (is_reliable()) complete_receive(IBV_WC_LOC_LEN_ERR);
        return responder().refuse(syndrome::invalid_request), false;
    }
    if (!receives_->regions().allows(pieces, IBV_ACCESS_LOCAL_WRITE)) {
        complete_receive(IBV_WC_LOC_PROT_ERR);
        responder().refuse(syndrome::operational_error);
        return fail(), false;
    }
    return scatter(packet.payload, pieces, offset), true;
}

void VerbsQp::receive_request(const PacketView& packet) {
    const Position position{packet};
    if (!position.is_send && !position.is_write) return responder().fetch(packet);
    const bool takes_receive = position.is_send || position.has_immediate;
    if (takes_receive && !hold_receive()) return responder().not_ready();
    if (!(position.is_send ? place(packet) : responder().write(packet))) return;

    if (takes_receive && position.last) {
        ibv_wc* entry = complete_receive(IBV_WC_SUCCESS, packet.lrh);
        if (entry == nullptr) return responder().refuse(syndrome::operational_error);
        entry->byte_len = responder().offset() + packet.payload.size();
        if (position.is_write) entry->opcode = IBV_WC_RECV_RDMA_WITH_IMM;
        if (position.has_immediate)
            add_immediate(*entry, packet, position.is_write && position.first ? sizeof(Reth) : 0);
    }
    responder().accept(packet);
    if (position.last && !holding_) expect_more_like(packet);
}

// The buffer starts with room for a GRH, whether or not there is one.
void VerbsQp::receive_datagram(const PacketView& packet) {
    if (!hold_receive()) return engine().count(TransportReceiveDrop::no_receive_posted);
    const Pieces pieces = held().pieces();
    const uint32_t size = sizeof(Grh) + packet.payload.size();
    if (size > size_of(pieces)) return engine().count(TransportReceiveDrop::bad_size);
    if (!receives_->regions().allows(pieces, IBV_ACCESS_LOCAL_WRITE))
        return complete_receive(IBV_WC_LOC_PROT_ERR), fail();

    ibv_wc* entry = complete_receive(IBV_WC_SUCCESS, packet.lrh);
    if (entry == nullptr) return;
    scatter(packet.payload, pieces, sizeof(Grh));
    entry->byte_len = size;
    entry->src_qp = raw(packet.deth().source_qp.get());
    entry->dlid_path_bits = uint8_t(raw(packet.lrh.dlid.get()) & ((1U << engine().port().lmc) - 1));
    if (packet.bth.opcode == Opcode::ud_send_only_immediate) add_immediate(*entry, packet, sizeof(Deth));
    if (!packet.grh) return;
    scatter(network_header_of(*packet.grh, engine().port()), pieces, 0);
    entry->wc_flags |= IBV_WC_GRH;
}

void VerbsQp::flush_receives() {
    while (holding_ || (!srq_ && hold_receive())) complete_receive(IBV_WC_WR_FLUSH_ERR);
    if (srq_ && !std::exchange(told_last_wqe_, true)) report(bit(IBV_EVENT_QP_LAST_WQE_REACHED));
}

void VerbsQp::discard_receives() {
    // An SRQ's request outlives this QP, so its owner has to hear of it.
    if (holding_ && srq_) complete_receive(IBV_WC_WR_FLUSH_ERR);
    own_receives_.pop_until(own_receives_.posted());
    holding_ = told_last_wqe_ = false;
}

void VerbsQp::announce(uint32_t events) {
    const auto raise = [events](EventSource* source, ibv_event_type event) {
        if (source != nullptr && (events & bit(event)) != 0) source->raise(event);
    };
    for (SharedCompletions* cq : {send_cq_.get(), recv_cq_.get()})
        if ((events & bit(IBV_EVENT_CQ_ERR)) != 0 && cq->has_overflowed())
            raise(std::exchange(cq->handle, nullptr), IBV_EVENT_CQ_ERR);
    if (srq_) raise(srq_->handle, IBV_EVENT_SRQ_LIMIT_REACHED);
    for (const ibv_event_type event :
         {IBV_EVENT_COMM_EST, IBV_EVENT_SQ_DRAINED, IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR,
          IBV_EVENT_QP_FATAL, IBV_EVENT_QP_LAST_WQE_REACHED})
        raise(handle(), event);
}

}  // namespace ipath
