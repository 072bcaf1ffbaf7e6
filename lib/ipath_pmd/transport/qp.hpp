#pragma once

#include "ipath/ipath_pmd/port/verbs.hpp"
#include "ipath/ipath_pmd/transport/doorbell.hpp"
#include "ipath/ipath_pmd/transport/responder.hpp"
#include "ipath/ipath_pmd/transport/run_list.hpp"

namespace ipath {

class Engine;

struct Sending;
struct Responding;
struct Timing;

// A queue pair of the software HCA: its state, and what its two halves share.
//
// Control sets a QP up without claiming its queue, because the worker reads a half's settings only in the
// states in which that half runs: control writes them first, and then publishes the state.
class Qp : public Listed<Sending>, public Listed<Responding>, public Listed<Timing> {
public:
    // What the worker tells control: a bit for each ibv_event_type, and these.
    static constexpr uint32_t failed = 1U << 30;
    static constexpr uint32_t released = 1U << 31;
    static constexpr uint32_t bit(ibv_event_type event) { return 1U << event; }

    virtual ~Qp() = default;

    [[nodiscard]] Engine& engine() const { return engine_; }
    [[nodiscard]] Qpn qpn() const { return qpn_; }
    [[nodiscard]] Service service() const { return service_; }
    [[nodiscard]] bool is_reliable() const { return service_ == Service::rc; }
    [[nodiscard]] ibv_qp_state state() const { return state_.load(std::memory_order_acquire); }
    [[nodiscard]] bool may_send() const { return state() == IBV_QPS_RTS || state() == IBV_QPS_SQD; }
    [[nodiscard]] bool may_receive() const { return state() >= IBV_QPS_RTR && state() < IBV_QPS_ERR; }

    // For control.

    void modify(const ibv_qp_attr& attributes, int mask);
    [[nodiscard]] ibv_qp_attr query();

    // Inside the gate.

    [[nodiscard]] const Route& route() const { return route_; }
    [[nodiscard]] Pkey pkey() const { return pkey_; }
    [[nodiscard]] Qkey qkey() const { return qkey_.load(std::memory_order_relaxed); }
    [[nodiscard]] unsigned access() const { return access_.load(std::memory_order_relaxed); }
    [[nodiscard]] uint8_t rnr_timer() const { return rnr_timer_.load(std::memory_order_relaxed); }
    [[nodiscard]] uint32_t mtu() const { return 1U << mtu_shift_; }
    [[nodiscard]] uint32_t mtu_shift() const { return mtu_shift_; }
    [[nodiscard]] uint32_t packets_for(uint32_t length) const {
        return length <= mtu() ? 1 : ((length - 1) >> mtu_shift_) + 1;
    }
    // Not for a channel, which has none.
    [[nodiscard]] const Regions& regions() const { return *regions_; }
    [[nodiscard]] Requester& requester() { return requester_; }
    [[nodiscard]] Responder& responder() { return responder_; }
    [[nodiscard]] bool is_from_peer(const PacketView& packet) const;

    // Lets later one-packet sends with the same headers as `packet` take Engine::match_usual().
    void expect_more_like(const PacketView& packet);

    void report(uint32_t events);
    // Moves to Error. The flush follows at the start of the next burst.
    void fail(uint32_t events = 0);
    void stop_sending();
    void note_drained();
    // Whether an entry could be had: if not, the QP has failed.
    [[nodiscard]] ibv_wc* completion_in(CompletionRing& ring) {
        ibv_wc* entry = ring.push();
        if (entry == nullptr) [[unlikely]]
            fail(bit(IBV_EVENT_CQ_ERR) | bit(IBV_EVENT_QP_FATAL));
        return entry;
    }

    // For any thread: has the gate's next holder look at this QP.
    void ring();

    // Whether it has requests outstanding. Control may ask.
    [[nodiscard]] bool is_busy() const { return busy_.load(std::memory_order_acquire); }

protected:
    void report_first_packet() { reports_first_packet_ = true; }
    Qp(Engine& engine, Service service, const Requester::Shape& shape, const ReceiveQueue* credited,
       std::shared_ptr<const Regions> regions);

    // Inside the gate: completes receives as flushed, or (on Reset and destruction) forgets them.
    virtual void flush_receives() = 0;
    virtual void discard_receives() = 0;
    // For control, while the QP has a handle.
    virtual void announce(uint32_t events) = 0;
    [[nodiscard]] EventSource* handle() const { return handle_; }

private:
    friend class Engine;

    // The LRH and the BTH up to the PSN, as words, less the bits that vary from packet to packet.
    struct Usual {
        static constexpr auto lrh_mask =
            std::bit_cast<uint64_t>(Lrh{0xff, 0x03, Lid{0xffff}, uint16_t{0}, Lid{0xffff}});
        static constexpr auto bth_mask =
            std::bit_cast<uint64_t>(std::array<uint8_t, 8>{0xff, 0x0f, 0xff, 0xff, 0, 0xff, 0xff, 0xff});
        // The version, the length and the next header.
        static constexpr auto grh_mask =
            std::bit_cast<uint64_t>(std::array<uint8_t, 8>{0xf0, 0, 0, 0, 0xff, 0xff, 0xff, 0});
        static constexpr auto grh =
            std::bit_cast<uint64_t>(std::array<uint8_t, 8>{6 << 4, 0, 0, 0, 0, 0, Grh::next_is_bth, 0});

        std::array<uint64_t, 2> lrh{~lrh_mask, ~lrh_mask};  // Without a GRH, and with. These match nothing.
        uint64_t bth = 0;
    };

    void apply(int mask);
    void follow_port();
    void attend();
    void stand_down();

    Usual usual_;
    Responder responder_;
    Requester requester_;
    Engine& engine_;
    std::shared_ptr<const Regions> regions_;
    std::atomic<ibv_qp_state> state_{IBV_QPS_RESET};
    Qpn qpn_{};
    Service service_;
    uint8_t mtu_shift_ = 0;
    bool established_ = false;
    bool reports_first_packet_ = false;
    bool wants_drained_event_ = false;
    bool closed_ = false;
    std::atomic<bool> busy_{false};
    Pkey pkey_{};
    Route route_;
    Gid remote_gid_{};
    std::array<Gid, 2> usual_gids_{};  // As in the GRH, if usual_ has one.
    std::atomic<Qkey> qkey_{};
    std::atomic<unsigned> access_{0};
    std::atomic<uint8_t> rnr_timer_{0};
    Doorbell<Qp>::Hook to_worker_;
    Doorbell<Qp>::Hook to_control_;

    // Control's own.
    ibv_qp_attr attributes_{};
    EventSource* handle_ = nullptr;
    std::unique_ptr<Qp> self_;  // From the end of the handle until the worker has let go.
};

}  // namespace ipath
