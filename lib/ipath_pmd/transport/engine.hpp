#pragma once

#include "ipath/ipath_pmd/port/soft_port.hpp"
#include "ipath/ipath_pmd/transport/qp.hpp"
#include "ipath/ipath_pmd/transport/usual_send.hpp"

namespace ipath {

IPATH_COUNTER_NAMES(TransportReceiveDrop, wrong_lid, wrong_gid, wrong_qp, wrong_service, wrong_source,
                    qp_not_ready, bad_pkey, bad_qkey, bad_size, duplicate, out_of_sequence, no_receive_posted,
                    invalid_request, access_denied, stale_response, no_mbuf)
IPATH_COUNTER_NAMES(TransportSendDrop, no_such_qp, multicast_ring_full, too_long, bad_chain, connection_down,
                    connection_full)
IPATH_COUNTER_NAMES(TransportEvent, rc_timeouts, rc_retries, rc_sequence_naks_sent, rc_rnr_naks_sent,
                    rc_rnr_naks_received, rx_multicast_filtered)

// One queue's share of the transport: a lane, its QPs, and the lists of those that have work.
//
// Classic verbs and the mbuf channel are both shells over this. Whoever holds the gate runs it: the worker,
// or control when there is work outstanding and the worker has stayed away.
class Engine : Pinned {
public:
    static constexpr uint32_t max_qps = 65536;

    struct Roles {
        bool requests = false;
        bool responses = false;
        bool datagrams = false;
    };

    // The ring to one peer, and how many bytes a requester may have unacknowledged on it.
    struct Way {
        RingWriter* ring = nullptr;
        uint32_t window = 0;
        bool is_shared = false;  // With other peers, as through a switch.
    };

    // `burst` is one burst of the shell, for control to run inside a claim.
    Engine(SoftPort& port, Gate& gate, Roles roles, std::function<void()> burst);
    ~Engine();

    // For control.

    [[nodiscard]] Gate& gate() const { return gate_; }
    // Gives it a QPN, and its events to `handle`.
    void open(Qp& qp, EventSource& handle);
    // It is freed once the worker has let go.
    void close(std::unique_ptr<Qp> qp);
    void report(Tally& tally) const;

    // Inside the gate. A burst is begin(), the parts that it needs, and end().

    void begin() {
        bursts_.add();
        now_.reset();
        if (to_worker_.is_rung()) [[unlikely]]
            answer_doorbell();
    }
    void end() {
        const bool busy = !sending_.empty() || !responding_.empty() || !timing_.empty();
        busy_.store(busy, std::memory_order_relaxed);
    }
    void answer_doorbell();

    [[nodiscard]] bool awaits_responses() const { return !timing_.empty(); }
    // Hears responses, and then runs the timers that they have not stopped.
    void hear_responses();
    void send_requests();
    void send_responses();
    [[nodiscard]] Inbox& requests() { return request_inbox_; }
    [[nodiscard]] Inbox& datagrams() { return datagram_inbox_; }
    [[nodiscard]] Way way_for_requests(const Qp& qp) { return way(request_outbox_, qp.route()); }
    void flush_requests() { request_outbox_.flush(); }
    // Null if there is no such QP, or the port may not send.
    [[nodiscard]] Way way(Outbox& outbox, const Route& route) const;

    struct UsualSend {
        // Whether a packet has the same headers, but for `psn` and whether it asks for an acknowledgement.
        template <bool global = false>
        [[nodiscard]] bool is_repeated_by(const uint8_t* packet, Psn psn) const {
            constexpr size_t grh_size = global ? sizeof(Grh) : 0;
            const uint32_t size = min_packet_size + grh_size + round_up<uint32_t>(payload.size(), 4);
            return load<uint64_t>(packet) == std::bit_cast<uint64_t>(lrh) &&
                   load<uint64_t>(packet + sizeof(Lrh) + grh_size) == bth &&
                   psn_in(packet + grh_size) == psn && (!global || has_usual_grh({packet, size}, *qp));
        }

        Qp* qp = nullptr;
        Bytes payload;
        Lrh lrh;
        uint64_t bth;  // Its first eight bytes.
    };
    // Recognises the next whole send of a QP that has just had one like it, which needs no other check.
    template <bool global = false>
    [[nodiscard]] UsualSend match_usual(Bytes packet) const {
        constexpr uint32_t grh_size = global ? sizeof(Grh) : 0;
        constexpr uint32_t headers = sizeof(Lrh) + grh_size + sizeof(Bth);
        if (global && packet.size() < headers) return {};
        const auto lrh = load<uint64_t>(packet.data());
        const auto bth = load<uint64_t>(packet.data() + sizeof(Lrh) + grh_size);
        const uint32_t size = packet.size() - headers - (bth >> (8 + Bth::pad_shift) & 3);
        Qp* qp = qps_[uint32_t(__builtin_bswap64(bth))];
        if (qp == nullptr || (lrh & Qp::Usual::lrh_mask) != qp->usual_.lrh[global ? 1 : 0] ||
            (bth & Qp::Usual::bth_mask) != qp->usual_.bth ||
            psn_in(packet.data() + grh_size) != qp->responder_.expected() || size > qp->mtu() ||
            (global && !has_usual_grh(packet, *qp))) [[unlikely]]
            return {};
        return {qp, {packet.data() + headers, size}, std::bit_cast<Lrh>(lrh), bth};
    }

    // These count what they refuse.
    [[nodiscard]] tl::expected<PacketView, WireFault> parse(Bytes packet, Plane plane);
    // The QP that a unicast packet is for, if it may have it.
    [[nodiscard]] Qp* addressee(const PacketView& packet);
    // The same, for a request that the responder has then admitted.
    [[nodiscard]] Qp* admit(const PacketView& packet);
    [[nodiscard]] bool accepts(const Qp& qp, const PacketView& packet);
    [[nodiscard]] Qp* find(Qpn qpn) const { return lane_of(qpn) == lane_.lane ? qps_[raw(qpn)] : nullptr; }

    // A copy that changes only under a claim, so control may read it too.
    [[nodiscard]] const PortAttributes& port() const { return attributes_; }
    // The clock is read at most once a burst.
    [[nodiscard]] Instant now() { return now_ ? *now_ : now_.emplace(port_.loop().now()); }

    void wake_requester(Qp& qp) {
        if (qp.requester().has_unsent()) sending_.add(qp);
    }
    void wake_responder(Qp& qp) { responding_.add(qp); }
    // After the requester's deadline has been set.
    void start_timer(Qp& qp);
    static void stop_timer(Qp& qp);

    void count(TransportReceiveDrop name) { receive_drops_.add(name); }
    void count(TransportSendDrop name) { send_drops_.add(name); }
    void count(TransportEvent name) { events_.add(name); }

private:
    friend class Qp;

    // Why the worker's doorbell rang.
    static constexpr uint32_t look = 1;
    static constexpr uint32_t let_go = 2;

    // Of a packet with no GRH.
    static Psn psn_in(const uint8_t* packet) {
        return Psn{__builtin_bswap32(load<uint32_t>(packet + sizeof(Lrh) + offsetof(Bth, ack_request)))};
    }

    static bool has_usual_grh(Bytes packet, const Qp& qp) {
        const uint8_t* grh = packet.data() + sizeof(Lrh);
        uint64_t differs =
            (load<uint64_t>(grh) & Qp::Usual::grh_mask) ^ Qp::Usual::grh ^ length_in_grh(packet.size());
        for (size_t at = 0; at < sizeof qp.usual_gids_; at += sizeof differs)
            differs |= load<uint64_t>(grh + offsetof(Grh, sgid) + at) ^
                       load<uint64_t>(&bytes_of(qp.usual_gids_)[at]);
        return differs == 0;
    }

    void run_timers();
    void follow_port();
    bool collect_reports();
    void keep_house();
    uint32_t take_index();

    SoftPort& port_;
    Gate& gate_;
    Mesh::Reservation lane_;
    PublishedTable<Qp, qps_per_lane> qps_;
    PortAttributes attributes_;

    Inbox request_inbox_;
    Inbox response_inbox_;
    Inbox datagram_inbox_;
    Outbox request_outbox_;
    Outbox response_outbox_;
    Outbox datagram_outbox_;
    RunList<Qp, Sending> sending_;
    RunList<Qp, Responding> responding_;
    RunList<Qp, Timing> timing_;
    std::optional<Instant> now_;
    Instant next_scan_ = Instant::max();
    Counter bursts_;
    std::atomic<bool> busy_{false};
    Counters<WireFault> faults_;
    Counters<TransportReceiveDrop> receive_drops_;
    Counters<TransportSendDrop> send_drops_;
    Counters<TransportEvent> events_;

    Doorbell<Qp> to_worker_{&Qp::to_worker_};
    Doorbell<Qp> to_control_{&Qp::to_control_};

    // Control's own. Indices are given out in the order in which they were freed, after all the unused ones,
    // so a QPN rests for at least max_qps creations.
    std::function<void()> burst_;
    std::unique_ptr<uint32_t[]> freed_;
    uint64_t taken_count_ = 0;
    uint64_t freed_count_ = 0;
    uint32_t first_index_;
    uint32_t closing_ = 0;
    uint64_t bursts_seen_ = 0;
    Instant next_check_;
    std::vector<Subscription> wiring_;
};

// What the two kinds of handle share: a QP that control owns and the worker may still be using.
template <class Interface, class Core>
class QpHandle : public Interface {
public:
    explicit QpHandle(std::unique_ptr<Core> core) : core_{std::move(core)} {
        core_->engine().open(*core_, *this);
    }
    ~QpHandle() override {
        Engine& engine = core_->engine();
        engine.close(std::move(core_));
    }

    [[nodiscard]] Qpn qpn() const override { return core_->qpn(); }
    [[nodiscard]] ibv_qp_state state() override { return core_->state(); }
    void modify(const ibv_qp_attr& attributes, int mask) override { core_->modify(attributes, mask); }
    [[nodiscard]] ibv_qp_attr query() override { return core_->query(); }

    [[nodiscard]] Core& core() const { return *core_; }

private:
    std::unique_ptr<Core> core_;
};

}  // namespace ipath
