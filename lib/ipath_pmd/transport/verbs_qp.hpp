#pragma once

#include "ipath/ipath_pmd/transport/engine.hpp"
#include "ipath/ipath_pmd/transport/packet_copy.hpp"

namespace ipath {

// The parts of a CQ and an SRQ that QPs share, and keep until the worker has let go of them. Their events
// travel with the QP that caused them. `handle` is control's, and null once there is nobody to tell.
struct SharedCompletions : CompletionRing {
    using CompletionRing::CompletionRing;
    EventSource* handle = nullptr;
};

struct SharedReceives : ReceiveQueue {
    using ReceiveQueue::ReceiveQueue;
    std::atomic<uint32_t> limit{0};
    EventSource* handle = nullptr;
};

// A QP that takes work requests and gives completions.
class VerbsQp final : public Qp {
public:
    struct Parts {
        std::shared_ptr<const Regions> regions;
        std::shared_ptr<SharedCompletions> send_cq;
        std::shared_ptr<SharedCompletions> recv_cq;
        std::shared_ptr<SharedReceives> srq;
    };

    VerbsQp(Engine& engine, Service service, const QueuePairOptions& options, Parts parts);

    [[nodiscard]] const ibv_qp_cap& cap() const { return cap_; }

    // These only queue the requests, and need no gate.
    int post_send(ibv_send_wr* request, ibv_send_wr** bad);
    int post_mbufs(ibv_send_wr* request, Burst packets, ibv_send_wr** bad);
    int post_recv(ibv_recv_wr* request, ibv_recv_wr** bad);

    // Inside the gate.

    // False if it has to go the long way.
    [[nodiscard]] bool receive_usual(const Engine::UsualSend& send) {
        ReceiveQueue& queue = *receives_;
        const uint32_t index = queue.done();
        if (index == queue.posted()) return false;
        const ReceiveWork& work = queue[index];
        if (work.piece_count == 0) return false;
        const ibv_sge piece = work.pieces()[0];
        const uint32_t size = send.payload.size();
        if (size > piece.length ||
            !queue.regions().allows(piece.lkey, piece.addr, size, IBV_ACCESS_LOCAL_WRITE))
            return false;
        ibv_wc* entry = recv_cq_->push();
        if (entry == nullptr) return false;

        *entry = completion_for(work.id, send.lrh);
        entry->byte_len = size;
        queue.pop_until(index + 1);
        responder().accept_usual();
        if (srq_) watch_limit();
        copy_payload(bytes_at(piece.addr), send.payload.data(), size);
        return true;
    }

    // For a packet that the engine has admitted or accepted.
    void receive_request(const PacketView& packet);
    void receive_datagram(const PacketView& packet);

private:
    void flush_receives() override;
    void discard_receives() override;
    void announce(uint32_t events) override;

    template <class AddPayload>
    int post(ibv_send_wr* request, ibv_send_wr** bad, AddPayload add_payload);
    bool describe(const ibv_send_wr& request, PostedWork& work) const;
    bool add_pieces(const ibv_send_wr& request, PostedWork& work) const;

    [[nodiscard]] ibv_wc completion_for(uint64_t id, Lrh lrh) const {
        return {.wr_id = id,
                .opcode = IBV_WC_RECV,
                .qp_num = raw(qpn()),
                .slid = raw(lrh.slid.get()),
                .sl = lrh.sl()};
    }
    [[nodiscard]] ReceiveWork& held() const { return *reinterpret_cast<ReceiveWork*>(held_.get()); }
    bool hold_receive();
    bool place(const PacketView& packet);
    void watch_limit();
    ibv_wc* complete_receive(ibv_wc_status status, Lrh lrh = {});

    std::shared_ptr<SharedCompletions> recv_cq_;
    std::shared_ptr<SharedReceives> srq_;
    ReceiveQueue own_receives_;
    ReceiveQueue* receives_;
    // A copy of the request that the message under way goes to, as an SRQ's slot may be reused meanwhile.
    std::unique_ptr<uint8_t[]> held_;
    bool holding_ = false;
    bool told_last_wqe_ = false;
    uint8_t always_flags_;
    ibv_qp_cap cap_;
    std::shared_ptr<SharedCompletions> send_cq_;
};

}  // namespace ipath
