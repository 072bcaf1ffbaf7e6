#pragma once

#include <array>

#include "ipath/core/dpdk.hpp"
#include "ipath/ipath_pmd/verbs/device.hpp"
#include "ipath/ipath_pmd/wire/types.hpp"

// rdma-core's queues for one thread at a time, with each optional feature that the provider grants.
namespace ipath::verbs {

// A completion from ibv_poll_cq(). After a failure, only status() and id() mean anything.
struct PlainCompletion {
    [[nodiscard]] ibv_wc_status status() const { return entry.status; }
    [[nodiscard]] uint64_t id() const { return entry.wr_id; }
    [[nodiscard]] uint32_t size() const { return entry.byte_len; }
    [[nodiscard]] unsigned flags() const { return entry.wc_flags; }
    [[nodiscard]] Lid source() const { return Lid{entry.slid}; }
    [[nodiscard]] Qpn source_qp() const { return Qpn{entry.src_qp}; }

    const ibv_wc& entry;
};

// The same from ibv_start_poll(), which decodes only the fields that are asked for.
struct ExtendedCompletion {
    [[nodiscard]] ibv_wc_status status() const { return cq->status; }
    [[nodiscard]] uint64_t id() const { return cq->wr_id; }
    [[nodiscard]] uint32_t size() const { return ibv_wc_read_byte_len(cq); }
    [[nodiscard]] unsigned flags() const { return ibv_wc_read_wc_flags(cq); }
    [[nodiscard]] Lid source() const { return Lid(ibv_wc_read_slid(cq)); }
    [[nodiscard]] Qpn source_qp() const { return Qpn{ibv_wc_read_src_qp(cq)}; }

    ibv_cq_ex* cq;
};

class CompletionQueue {
public:
    CompletionQueue(const Device& device, uint32_t depth, ibv_comp_channel* events = nullptr);

    [[nodiscard]] ibv_cq* get() const { return cq_.get(); }

    // Shows `visit` between 1 and max_burst completions, if there are any. False if the queue is broken.
    template <class Visit>
    [[gnu::always_inline]] bool poll(size_t most, Visit visit) {
        if (extended_ == nullptr) {
            std::array<ibv_wc, max_burst> entries;
            const int count = ibv_poll_cq(get(), int(most), entries.data());
            for (int i = 0; i < count; ++i) visit(PlainCompletion{entries[i]});
            return count >= 0;
        }
        ibv_cq_ex* const cq = extended_;
        ibv_poll_cq_attr no_options{};
        int result = ibv_start_poll(cq, &no_options);
        if (result != 0) return result == ENOENT;  // A poll that did not start is not ended.
        do visit(ExtendedCompletion{cq});
        while (--most > 0 && (result = ibv_next_poll(cq)) == 0);
        ibv_end_poll(cq);
        return result == 0 || result == ENOENT;
    }

private:
    ibv_cq_ex* extended_ = nullptr;
    Handle<ibv_cq> cq_;
};

struct DatagramKeys {
    uint16_t pkey_index;
    Qkey qkey;

    bool operator==(const DatagramKeys&) const = default;
};

// A UD QP that either sends or receives, and its completion queue.
class DatagramQp {
public:
    // It may be granted less inline data than `wanted`.
    DatagramQp(const Device& device, uint8_t port, ibv_qp_cap wanted, ibv_comp_channel* events = nullptr);

    [[nodiscard]] ibv_qp* get() const { return qp_.get(); }
    [[nodiscard]] Qpn number() const { return Qpn{qp_->qp_num}; }
    [[nodiscard]] uint32_t max_inline() const { return max_inline_; }
    CompletionQueue& completions() { return completions_; }
    [[nodiscard]] bool is_subject_of(const ibv_async_event& event) const;

    // From Reset to RTS. Returns an errno.
    [[nodiscard]] int start(DatagramKeys keys);
    // From any state to Reset. The adapter has let go of every buffer, and no completion is left.
    void reset();

    struct Posted {
        size_t count;
        int error;
    };
    // Posts a linked list of requests that lie side by side, with one doorbell. A request that is inline has
    // two SGEs.
    Posted post(std::span<ibv_send_wr> requests) {
        return extended_ ? post_extended(requests) : post_plain(requests);
    }
    Posted post(std::span<ibv_recv_wr> requests) { return post_plain(requests); }

private:
    template <class Request>
    Posted post_plain(std::span<Request> requests) {
        Request* const next = std::exchange(requests.back().next, nullptr);
        Request* refused = nullptr;
        int error = 0;
        if constexpr (std::is_same_v<Request, ibv_send_wr>)
            error = ibv_post_send(get(), requests.data(), &refused);
        else
            error = ibv_post_recv(get(), requests.data(), &refused);
        requests.back().next = next;
        // Those before the refused one were posted. Soft-RoCE names none when only its doorbell fails.
        return {error == 0 || refused == nullptr ? requests.size() : size_t(refused - requests.data()),
                error};
    }
    Posted post_extended(std::span<ibv_send_wr> requests);

    uint8_t port_;
    Handle<ibv_td> thread_domain_;
    Handle<ibv_pd> parent_domain_;
    CompletionQueue completions_;
    Handle<ibv_qp> qp_;
    ibv_qp_ex* extended_ = nullptr;
    uint32_t max_inline_ = 0;
};

}  // namespace ipath::verbs
