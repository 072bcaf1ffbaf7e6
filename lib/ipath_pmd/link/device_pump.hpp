#pragma once

#include "ipath/ipath_pmd/link/framing.hpp"

namespace ipath {

IPATH_COUNTER_NAMES(PumpCounter, rx_drop_link_down, tx_drop_link_down)

// Moves packets between the rings of a mesh and a DPDK port.
//
// Whichever lcore begins a receive burst or ends a transmit burst does the work, and one that finds another
// at it goes on without waiting. The control lcore steps in when no worker does.
class DevicePump final : public Pump {
public:
    // How long a full ring may hold up the device's queue, and with it the MADs there.
    static constexpr Duration longest_hold = 50ms;

    struct Device {
        rte_mempool* pool;  // Each of its mbufs holds a whole frame.
        Framing& framing;
        Inspector& inspector;
    };
    // Called on the control lcore with what takes the control path, and the room for its CRCs.
    using Deliver = std::function<void(Bytes frame)>;

    // `far` is the mesh at the device's end of the rings.
    DevicePump(ControlLoop& loop, Mesh& far, const Device& device, Deliver deliver);
    ~DevicePump() override;

    void receive() override;
    void transmit() override;

    // For the control lcore. While it is not up, whatever comes from either side is a counted drop.
    void set_up(bool up) { up_.store(up, std::memory_order_relaxed); }
    // Sends ahead of data. False if too many are waiting.
    [[nodiscard]] bool send_control(Bytes frame);
    void report(Tally& tally) const;

private:
    // What one direction's holder owns.
    struct alignas(cache_line) Direction {
        explicit Direction(Readers& readers) : gate{readers} {}

        template <class Work>
        void try_run(Work work);
        template <class Work>
        bool run_if_neglected(Work work);

        Gate gate;
        std::atomic<bool> taken{false};
        Burst held;  // The part of `room` that has yet to be passed on.
        std::array<rte_mbuf*, max_burst> room{};
        Counters<PumpCounter> counters;
        alignas(cache_line) uint64_t idle_mark = 0;
    };

    bool tend();
    bool pull();
    bool has_held_too_long();
    bool push();

    ControlLoop& loop_;
    Framing& framing_;
    Inspector& inspector_;
    Deliver deliver_;
    std::atomic<bool> up_{false};

    Direction in_;
    Distributor distributor_;
    std::optional<Instant> holding_since_;
    size_t pulled_since_ = 0;

    Direction out_;
    Departures departures_;
    // Something may be left to send, so the next receive burst looks too.
    alignas(cache_line) std::atomic<bool> unsent_{false};

    Subscription tender_;
};

}  // namespace ipath
