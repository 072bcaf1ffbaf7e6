#include "ipath/ipath_pmd/verbs/connected_channel.hpp"

namespace ipath::verbs {
namespace {

// Not every provider raises the last-WQE event, so a QP in Error is given this long to flush its request.
constexpr Duration flush_time = 200ms;
// How long the worker then has to take that completion, before control does.
constexpr Duration reading_time = 2s;

}  // namespace

DeviceConnectedReceiver::DeviceConnectedReceiver(const DevicePort& port, const ConnectedOptions& options,
                                                 size_t queue)
    : ConnectionHome{port, *options.receive_queues[queue].gate, 2 * depth},
      supply_{options.receive_queues[queue].pool, options.mbuf_port},
      frame_header_{options.frame_header},
      first_room_{
          std::min<uint32_t>(options.max_message, supply_.room() - frame_header_ + sizeof(PayloadTag))},
      overflow_room_{options.max_message - first_room_},
      overflow_{*port.device, std::max<size_t>(size_t{depth} * overflow_room_, 1),
                supply_.pool()->socket_id} {
    port.device->pools().add(supply_.pool());
    ibv_srq_init_attr creation{.attr = {.max_wr = depth, .max_sge = 2}};
    srq_ = port.made(ibv_create_srq(port.device->domain(), &creation), "create a shared receive queue");
    for (uint32_t slot = 0; slot < depth; ++slot) {
        posted_.at(slot).reset(rte_pktmbuf_alloc(supply_.pool()));
        if (!posted_.at(slot))
            throw SetupError{
                "the receive pool is empty",
                "give it " + std::to_string(depth) + " more mbufs for each queue in connected mode", ENOMEM};
        post(slot);
    }
    tender_ = port.device->loop().poll([this] { return tend(); });
}

// The tag lands just before the body, in the frame header or the headroom.
void DeviceConnectedReceiver::post(uint64_t slot) {
    const uint8_t* start = supply_.arm(posted_[slot].get(), 0) + frame_header_ - sizeof(PayloadTag);
    std::array<ibv_sge, 2> pieces{{
        {reinterpret_cast<uintptr_t>(start), first_room_, port().device->pools().keys().find(start, 1)->key},
        {reinterpret_cast<uintptr_t>(overflow_.data() + slot * overflow_room_), overflow_room_,
         overflow_.key()},
    }};
    ibv_recv_wr request{.wr_id = slot, .sg_list = pieces.data(), .num_sge = overflow_room_ > 0 ? 2 : 1};
    if (ibv_recv_wr* refused = nullptr; ibv_post_srq_recv(srq_.get(), &request, &refused) != 0)
        drops_.add(ConnectedReceiveDrop::receive_failed);
}

size_t DeviceConnectedReceiver::receive(Burst room, Arrival* arrivals) {
    std::array<ibv_wc, max_burst> entries;
    const auto completions = poll(std::span{entries}.first(room.size()));
    size_t count = 0;
    for (const ibv_wc& completion : completions) {
        if (rte_mbuf* message = take_message(completion, arrivals[count])) room[count++] = message;
        post(completion.wr_id);
    }
    if (completions.size() < room.size()) emptyings_.add();
    return count;
}

rte_mbuf* DeviceConnectedReceiver::take_message(const ibv_wc& completion, Arrival& arrival) {
    using enum ConnectedReceiveDrop;
    if (completion.status == IBV_WC_WR_FLUSH_ERR) return nullptr;
    if (completion.status != IBV_WC_SUCCESS)
        return note_failure(completion.qp_num), drops_.add(receive_failed), nullptr;
    activity(completion.qp_num).add();
    if (completion.opcode != IBV_WC_RECV || completion.byte_len < sizeof(PayloadTag))
        return drops_.add(bad_size), nullptr;
    Owned<rte_mbuf> message{rte_mbuf_raw_alloc(supply_.pool())};
    if (!message) return drops_.add(no_mbuf), nullptr;
    message.swap(posted_[completion.wr_id]);

    const uint32_t in_first = std::min(completion.byte_len, first_room_);
    const uint8_t* body =
        supply_.arm(message.get(), frame_header_ + in_first - sizeof(PayloadTag)) + frame_header_;
    arrival = {load<PayloadTag>(body - sizeof(PayloadTag)), Lid{completion.slid}, false};
    const Bytes rest{overflow_.data() + completion.wr_id * overflow_room_, completion.byte_len - in_first};
    if (!rest.empty() && !append(message.get(), supply_.pool(), rest)) return drops_.add(no_mbuf), nullptr;
    return message.release();
}

// Destroying a QP may take its completions out of the CQ, and the SRQ would lose their requests for good. So
// it goes to Error first, and ends once the CQ has been emptied after that.
void DeviceConnectedReceiver::dispose(Handle<ibv_qp> qp, bool /*holds_mbufs*/) {
    ibv_qp_attr error{.qp_state = IBV_QPS_ERR};
    if (ibv_modify_qp(qp.get(), &error, IBV_QP_STATE) == 0)
        closing_.push_back({std::move(qp), port().device->loop().now()});
}

bool DeviceConnectedReceiver::tend() {
    const Instant now = port().device->loop().now();
    if (flushed_.empty()) {
        emptyings_seen_ = emptyings_.get();
        while (!closing_.empty() && now - closing_.front().since >= flush_time)
            flushed_.splice(flushed_.end(), closing_, closing_.begin());
    } else if (emptyings_.get() - emptyings_seen_ >= 2) {  // The first may have begun too early.
        flushed_.clear();
    } else if (now - flushed_.back().since >= reading_time) {
        const Gate::Claim claim{gate()};
        std::array<ibv_wc, depth> entries;
        for (const ibv_wc& completion : poll(entries)) {
            if (completion.status == IBV_WC_SUCCESS) drops_.add(ConnectedReceiveDrop::unread_at_close);
            post(completion.wr_id);
        }
        flushed_.clear();
    }
    return tell_failures();
}

}  // namespace ipath::verbs
