#include "forwarder.hpp"

#include <thread>

#include <rte_launch.h>
#include <rte_lcore.h>

#include "ipath/core/error.hpp"

namespace ipath {
namespace {

using Clock = std::chrono::steady_clock;

// An idle forwarder spins for this long, in case more is on its way.
constexpr Duration patience = 200us;

// How long it is since a turn moved anything.
class IdleTime {
public:
    Duration after(size_t moved) {
        const Instant now = Clock::now();
        if (moved > 0) since_ = now;
        return now - since_;
    }

private:
    Instant since_ = Clock::now();
};

struct Worker {
    Switch& fabric;
    std::atomic<bool> stopping{false};

    // Naps grow with the silence, so that the first packet after one is late by a small part of it.
    void run() {
        for (IdleTime idle; !stopping.load(std::memory_order_relaxed);)
            if (const Duration silence = idle.after(fabric.forward()); silence > patience)
                std::this_thread::sleep_for(std::min(silence / 8, ControlLoop::poll_interval));
    }
};

Subscription start_on(unsigned lcore, Switch& fabric) {
    const auto worker = std::make_shared<Worker>(fabric);
    const auto run = [](void* argument) { return static_cast<Worker*>(argument)->run(), 0; };
    if (const int result = rte_eal_remote_launch(run, worker.get(), lcore); result != 0)
        throw SetupError::from_errno(-result, "start the forwarding lcore");
    return Subscription{[worker, lcore] {
        worker->stopping = true;
        rte_eal_wait_lcore(lcore);
    }};
}

Subscription start_beside_control(Switch& fabric) {
    return fabric.own_port().loop().poll([&fabric, idle = IdleTime{}]() mutable {
        // A turn of the loop costs a system call, so forward several times for each.
        constexpr int turns = 32;
        size_t moved = 0;
        for (int turn = 0; turn < turns && (turn == 0 || moved > 0); ++turn) moved += fabric.forward();
        return idle.after(moved) <= patience;
    });
}

}  // namespace

Subscription start_forwarding(Switch& fabric) {
    const unsigned lcore = rte_get_next_lcore(-1U, /*skip_main=*/1, /*wrap=*/0);
    return lcore < RTE_MAX_LCORE ? start_on(lcore, fabric) : start_beside_control(fabric);
}

}  // namespace ipath
