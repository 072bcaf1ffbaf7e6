#pragma once

#include "ipath/ipath_pmd/link/packet_copy.hpp"
#include "ipath/ipath_pmd/transport/engine.hpp"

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

    // Takes `packet`, which matched as `send`, and the followers that repeat it, up to `most` in all. Says
    // how many: none if it has to go the long way.
    template <bool global>
    [[nodiscard]] uint32_t receive_usual(const Engine::UsualSend& send, const uint8_t* packet,
                                         Followers& followers, uint32_t most) {
        ReceiveQueue& queue = *receives_;
        CompletionRing& completions = *recv_cq_;
        const Regions& regions = queue.regions();
        const uint32_t first = queue.done();
        const uint32_t size = send.payload.size();
        const size_t headers = send.payload.data() - packet;
        const Psn first_psn = responder().expected();
        const Origin origin = origin_of(send.lrh);
        most = std::min({most, queue.posted() - first, completions.room()});

        uint32_t count = 0;
        const ReceiveWork* work = nullptr;
        const auto finds_buffer = [&] {
            if (count == most) return false;
            work = &queue[first + count];
            if (work->piece_count == 0) return false;
            const ibv_sge& piece = work->pieces()[0];
            return size <= piece.length &&
                   regions.allows(piece.lkey, piece.addr, size, IBV_ACCESS_LOCAL_WRITE);
        };
        if (!finds_buffer()) return 0;
        do {
            describe_receive(*completions.push(), work->id, origin).byte_len = size;
            copy_payload(bytes_at(work->pieces()[0].addr), packet + headers, size);
            ++count;
        } while (followers.take(packet, [&](const uint8_t* next) {
            return send.is_repeated_by<global>(next, first_psn + count) && finds_buffer();
        }));

        queue.pop_until(first + count);
        responder().accept_usual(count);
        if (srq_) watch_limit();
        return count;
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

    struct Origin {
        Lid lid;
        uint8_t sl;
    };
    static Origin origin_of(Lrh lrh) { return {lrh.slid.get(), lrh.sl()}; }
    // In place, since copying an entry that has just been put together waits for each of its stores.
    ibv_wc& describe_receive(ibv_wc& entry, uint64_t id, Origin origin) const {
        entry = {};
        entry.wr_id = id;
        entry.opcode = IBV_WC_RECV;
        entry.qp_num = raw(qpn());
        entry.slid = raw(origin.lid);
        entry.sl = origin.sl;
        return entry;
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
