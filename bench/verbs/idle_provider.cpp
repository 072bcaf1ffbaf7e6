#include "idle_provider.hpp"

#include <algorithm>
#include <utility>

namespace ipath::bench {
namespace {

struct {
    const ibv_cq* receive_cq;
    uint32_t message_size;
    int receives;
    const ibv_cq* send_cq;  // While it has a completion.
    uint64_t send_id;
    decltype(verbs_context::create_cq_ex) create_cq;
    decltype(verbs_context::create_qp_ex) create_qp;
} state;

int post_recv(ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** /*refused*/) {
    int count = 0;
    for (; request != nullptr; request = request->next) ++count;
    state.receive_cq = qp->recv_cq;
    state.receives += count;
    return 0;
}

void note_send(const ibv_qp& qp, uint64_t id, unsigned flags) {
    if ((flags & IBV_SEND_SIGNALED) == 0) return;
    state.send_cq = qp.send_cq;
    state.send_id = id;
}

int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** /*refused*/) {
    for (; request != nullptr; request = request->next) note_send(*qp, request->wr_id, request->send_flags);
    return 0;
}

int poll_cq(ibv_cq* cq, int most, ibv_wc* entries) {
    if (cq == state.send_cq) {
        state.send_cq = nullptr;
        entries[0] = {.wr_id = state.send_id};
        return 1;
    }
    const int count = cq == state.receive_cq ? std::min(most, state.receives) : 0;
    state.receives -= count;
    std::fill_n(entries, count, ibv_wc{.byte_len = state.message_size});
    return count;
}

int next_poll(ibv_cq_ex* cq) {
    if (ibv_cq_ex_to_cq(cq) == state.receive_cq && state.receives > 0) return --state.receives, 0;
    if (ibv_cq_ex_to_cq(cq) != state.send_cq) return ENOENT;
    state.send_cq = nullptr;
    cq->wr_id = state.send_id;
    return 0;
}

ibv_cq_ex* create_cq(ibv_context* context, ibv_cq_init_attr_ex* wanted) {
    ibv_cq_ex* cq = state.create_cq(context, wanted);
    cq->start_poll = [](ibv_cq_ex* self, ibv_poll_cq_attr*) { return next_poll(self); };
    cq->next_poll = next_poll;
    cq->end_poll = [](ibv_cq_ex*) {};
    cq->read_byte_len = [](ibv_cq_ex*) { return state.message_size; };
    cq->read_wc_flags = cq->read_slid = cq->read_src_qp = [](ibv_cq_ex*) { return 0U; };
    return cq;
}

ibv_qp* create_qp(ibv_context* context, ibv_qp_init_attr_ex* wanted) {
    ibv_qp_ex* qp = ibv_qp_to_qp_ex(state.create_qp(context, wanted));
    qp->wr_start = [](ibv_qp_ex*) {};
    qp->wr_send = [](ibv_qp_ex* self) { note_send(self->qp_base, self->wr_id, self->wr_flags); };
    qp->wr_set_ud_addr = [](ibv_qp_ex*, ibv_ah*, uint32_t, uint32_t) {};
    qp->wr_set_sge_list = [](ibv_qp_ex*, size_t, const ibv_sge*) {};
    qp->wr_set_inline_data_list = [](ibv_qp_ex*, size_t, const ibv_data_buf*) {};
    qp->wr_complete = [](ibv_qp_ex*) { return 0; };
    return &qp->qp_base;
}

}  // namespace

void do_nothing(ibv_context* context, uint32_t message_size) {
    state = {.message_size = message_size};
    context->ops.post_recv = post_recv;
    context->ops.post_send = post_send;
    context->ops.poll_cq = poll_cq;
    verbs_context* provider = verbs_get_ctx(context);
    if (provider->create_cq_ex == nullptr) return;
    state.create_cq = std::exchange(provider->create_cq_ex, create_cq);
    state.create_qp = std::exchange(provider->create_qp_ex, create_qp);
}

}  // namespace ipath::bench
