#pragma once

#include "datapath/forwarder.hpp"

namespace ipath::router {

IPATH_COUNTER_NAMES(Activity, turns, busy_turns, sleeps)

// Runs packets to completion on one lcore. Control makes it, and ends it once run() has returned.
class Worker : Pinned {
public:
    Worker(ControlLoop& loop, const Fib& fib, unsigned lcore)
        : gate_{loop.readers()}, forwarder_{fib, lanes_, punts_}, lcore_{lcore} {}

    // Turns until stop(), and sleeps between turns once they have found nothing for a while.
    void run();
    // One burst from each of its queues. Says whether there was anything.
    bool turn();

    // The rest is for control.
    void stop() { stopping_.store(true, std::memory_order_relaxed); }
    void set_idle_sleep(Duration sleep) { idle_sleep_.store(sleep, std::memory_order_relaxed); }
    [[nodiscard]] unsigned lcore() const { return lcore_; }
    [[nodiscard]] Lanes& lanes() { return lanes_; }
    [[nodiscard]] Punts& punts() { return punts_; }
    [[nodiscard]] const Forwarder& forwarder() const { return forwarder_; }
    [[nodiscard]] const Counters<Activity>& activity() const { return activity_; }

private:
    bool serve(Lane& lane);
    bool do_chores(Lane& lane);

    Gate gate_;
    Lanes lanes_;
    Punts punts_;
    Forwarder forwarder_;
    Counters<Activity> activity_;
    std::atomic<bool> stopping_{false};
    std::atomic<Duration> idle_sleep_{};
    bool slept_ = false;
    unsigned lcore_;
};

}  // namespace ipath::router
