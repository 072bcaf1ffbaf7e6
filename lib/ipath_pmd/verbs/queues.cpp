#include "ipath/ipath_pmd/verbs/queues.hpp"

#include "ipath/core/log.hpp"

namespace ipath::verbs {

CompletionQueue::CompletionQueue(const Device& device, uint32_t depth, ibv_comp_channel* events) {
    ibv_cq_init_attr_ex wanted{
        .cqe = depth,
        .channel = events,
        .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_SLID | IBV_WC_EX_WITH_SRC_QP,
        .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
        .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED};
    if (device.may_use_extended_calls()) extended_ = ibv_create_cq_ex(device.context(), &wanted);
    cq_.reset(extended_ != nullptr ? ibv_cq_ex_to_cq(extended_)
                                   : ibv_create_cq(device.context(), int(depth), nullptr, events, 0));
    if (!cq_) throw device.refusal(errno, "create a completion queue");
}

DatagramQp::DatagramQp(const Device& device, uint8_t port, ibv_qp_cap wanted, ibv_comp_channel* events)
    : port_{port}, completions_{device, wanted.max_send_wr + wanted.max_recv_wr, events} {
    // In a thread domain, a QP has no locks and a doorbell register of its own.
    ibv_td_init_attr no_options{};
    thread_domain_.reset(ibv_alloc_td(device.context(), &no_options));
    ibv_parent_domain_init_attr parent{.pd = device.domain(), .td = thread_domain_.get()};
    if (thread_domain_) parent_domain_.reset(ibv_alloc_parent_domain(device.context(), &parent));

    const auto create = [&](bool extended, uint32_t max_inline) {
        ibv_qp_init_attr_ex attributes{
            .send_cq = completions_.get(),
            .recv_cq = completions_.get(),
            .cap = wanted,
            .qp_type = IBV_QPT_UD,
            .comp_mask = IBV_QP_INIT_ATTR_PD | (extended ? uint32_t{IBV_QP_INIT_ATTR_SEND_OPS_FLAGS} : 0),
            .pd = parent_domain_ ? parent_domain_.get() : device.domain(),
            .send_ops_flags = extended ? uint64_t{IBV_QP_EX_WITH_SEND} : 0};
        attributes.cap.max_inline_data = max_inline;
        qp_.reset(ibv_create_qp_ex(device.context(), &attributes));
        if (qp_ && extended) extended_ = ibv_qp_to_qp_ex(get());
        max_inline_ = std::min(max_inline, attributes.cap.max_inline_data);
        return qp_ != nullptr;
    };
    // No call tells how much inline data a device takes: it refuses the QP.
    const uint32_t most = wanted.max_inline_data;
    if (!(device.may_use_extended_calls() && (create(true, most) || create(true, 0))) &&
        !create(false, most) && !create(false, 0))
        throw device.refusal(errno, "create a UD queue pair");
    log::debug("{}: QP {:#x} has {} posts, {} bytes inline and {} thread domain", device.name(),
               raw(number()), extended_ != nullptr ? "extended" : "plain", max_inline_,
               parent_domain_ ? "a" : "no");
}

bool DatagramQp::is_subject_of(const ibv_async_event& event) const {
    return (event.event_type == IBV_EVENT_QP_FATAL && event.element.qp == get()) ||
           (event.event_type == IBV_EVENT_CQ_ERR && event.element.cq == completions_.get());
}

int DatagramQp::start(DatagramKeys keys) {
    ibv_qp_attr attributes{.qkey = raw(keys.qkey), .pkey_index = keys.pkey_index, .port_num = port_};
    const std::array<std::pair<ibv_qp_state, int>, 3> steps{
        {{IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY},
         {IBV_QPS_RTR, 0},
         {IBV_QPS_RTS, IBV_QP_SQ_PSN}}};
    for (const auto& [state, mask] : steps) {
        attributes.qp_state = state;
        if (const int code = ibv_modify_qp(get(), &attributes, IBV_QP_STATE | mask)) return code;
    }
    return 0;
}

void DatagramQp::reset() {
    // It fails only on a device that has gone or failed, which has stopped its queues.
    ibv_qp_attr attributes{.qp_state = IBV_QPS_RESET};
    ibv_modify_qp(get(), &attributes, IBV_QP_STATE);
    // mlx5 has taken the QP's completions out of the queue, but Soft-RoCE leaves them.
    for (bool found = true; std::exchange(found, false);)
        completions_.poll(max_burst, [&](const auto&) { found = true; });
}

DatagramQp::Posted DatagramQp::post_extended(std::span<ibv_send_wr> requests) {
    ibv_qp_ex* const qp = extended_;
    ibv_wr_start(qp);
    for (const ibv_send_wr& request : requests) {
        qp->wr_id = request.wr_id;
        qp->wr_flags = request.send_flags;
        ibv_wr_send(qp);
        ibv_wr_set_ud_addr(qp, request.wr.ud.ah, request.wr.ud.remote_qpn, request.wr.ud.remote_qkey);
        if ((request.send_flags & IBV_SEND_INLINE) == 0) {
            ibv_wr_set_sge_list(qp, request.num_sge, request.sg_list);
            continue;
        }
        const auto buffer = [&](size_t index) {
            const ibv_sge& piece = request.sg_list[index];
            return ibv_data_buf{reinterpret_cast<void*>(piece.addr), piece.length};  // NOLINT(*-int-to-ptr)
        };
        const std::array buffers{buffer(0), buffer(1)};
        ibv_wr_set_inline_data_list(qp, buffers.size(), buffers.data());
    }
    // Unlike a plain post, this is all or nothing.
    const int error = ibv_wr_complete(qp);
    return {error == 0 ? requests.size() : 0, error};
}

}  // namespace ipath::verbs
