#pragma once

#include "ipath/core/clock.hpp"
#include "ipath/ipath_pmd/link/boxes.hpp"
#include "ipath/ipath_pmd/transport/work_queues.hpp"
#include "ipath/ipath_pmd/wire/packet.hpp"

namespace ipath {

class Qp;

inline constexpr uint32_t max_message = 1U << 30;

// How a visit to one half of a QP ended.
enum class Visit : uint8_t {
    finished,  // It has no more to send until something happens.
    paused,    // It sent some, and has more.
    blocked,   // The link took nothing.
};

// The half of a QP that sends requests and hears responses, IBA 9.7. Its calls are made inside the gate.
//
// PSNs are counted here in 32 bits, and cut to 24 on the wire.
class Requester {
public:
    struct Shape {
        uint32_t capacity = 0;
        size_t entry_size = sizeof(SendWork);
        CompletionRing* completions = nullptr;  // Null for a channel.
        uint16_t frame_header = 0;              // Of tagged mbufs.
    };

    Requester(Qp& qp, const Shape& shape);

    [[nodiscard]] WorkRing<SendWork>& queue() { return queue_; }
    [[nodiscard]] bool has_unsent() const { return next_ != queue_.posted(); }
    [[nodiscard]] bool is_draining() const { return queue_.done() != started_ || unacked_ != next_psn_; }
    [[nodiscard]] Psn next_psn() const { return Psn{next_psn_}; }
    [[nodiscard]] uint32_t bytes_in_flight() const { return load_; }
    [[nodiscard]] Instant deadline() const { return deadline_; }

    void start_at(Psn psn) { next_psn_ = unacked_ = highest_ = psn.value(); }
    void configure(const ibv_qp_attr& attributes);

    // `ring` is null if the link has no way to the peer.
    Visit transmit(RingWriter* ring, uint32_t window);
    Visit transmit_datagrams(Outbox& outbox);
    void receive(const PacketView& packet);
    void expire();

    // Completes every request with IBV_WC_WR_FLUSH_ERR, or discards them.
    void flush();
    void discard();

    // A channel's short cut: while nothing is queued and nothing would be sent twice, it may write packets
    // itself from next_psn() on, up to this many bytes of them, and then say so.
    [[nodiscard]] int32_t room_to_bypass(uint32_t window) const {
        return retains_ || !queue_.empty() ? 0 : int32_t(window - load_);
    }

    void bypassed(uint32_t packets, uint32_t bytes);

private:
    // Sending, in requester.cpp.
    template <bool global>
    void send_usual(RingWriter& ring, uint32_t posted, uint32_t enough);
    bool start(SendWork& work);
    bool send_data(RingWriter& ring, SendWork& work, uint32_t window);
    bool send_fetch(RingWriter& ring, PostedWork& work);
    bool send_datagram(Outbox& outbox, PostedWork& work);
    void copy_payload(SendWork& work, uint32_t offset, MutableBytes to, const RingWriter& ring) const;
    [[nodiscard]] bool may_touch(SendWork& work) const;
    [[nodiscard]] uint32_t first_psn(const SendWork& work) const;
    void complete(ibv_wc_status status);
    void complete_until(uint32_t until);
    void fail(ibv_wc_status status);
    void forget_progress();

    // Reliability, in requester_responses.cpp.
    bool acknowledge(uint32_t until);
    void advance(uint32_t until);
    void hear_acknowledge(uint32_t psn, uint8_t code);
    void hear_result(uint32_t psn, const PacketView& packet);
    void wait_for_receiver(uint8_t timer_code);
    void recover();
    void retry();
    void rewind();
    void keep_time(bool restart);

    static constexpr int64_t unlimited = INT64_MAX;

    Qp& qp_;
    WorkRing<SendWork> queue_;
    CompletionRing* completions_;
    uint32_t next_ = 0;     // The request that has next_psn_.
    uint32_t started_ = 0;  // Those before it have PSNs.
    uint32_t next_psn_ = 0;
    uint32_t unacked_ = 0;
    uint32_t highest_ = 0;  // What next_psn_ had reached before going back.
    uint32_t load_ = 0;     // About how many bytes are unacknowledged.
    int64_t credits_ = unlimited;
    uint32_t receives_taken_ = 0;  // By requests that have started and not completed.
    uint16_t frame_header_;
    uint8_t fetches_ = 0;
    uint8_t max_fetches_ = 0;
    uint8_t retries_ = 0;
    uint8_t max_retries_ = 0;
    uint8_t rnr_retries_ = 0;
    uint8_t max_rnr_retries_ = 0;
    bool retains_ = false;     // Keeps requests until they are acknowledged.
    bool recovering_ = false;  // Has gone back, and seen no progress since.
    bool resting_ = false;     // After an RNR NAK.
    Duration timeout_{};
    Instant deadline_;
};

}  // namespace ipath
