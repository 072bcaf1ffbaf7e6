#pragma once

#include "ipath/core/control_loop.hpp"
#include "ipath/core/counters.hpp"

namespace ipath::inet {

// Tells control when nobody is calling a queue. The gate cannot say, as queues may share one and a busy loop
// turns in microseconds: so short a pause between bursts is no reason to take a queue from its worker.
class IdleWatch {
public:
    // Whoever has the queue's gate says so for each call.
    void note_call() { calls_.add(); }

    // Control asks every turn.
    [[nodiscard]] bool idle(Instant now) {
        if (now < next_look_) return false;
        next_look_ = now + ControlLoop::poll_interval;
        const uint64_t calls = calls_.get();
        return std::exchange(seen_, calls) == calls;
    }

private:
    Counter calls_;
    uint64_t seen_ = 0;
    Instant next_look_;
};

}  // namespace ipath::inet
