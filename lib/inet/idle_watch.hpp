#pragma once

#include "ipath/core/control_loop.hpp"

namespace ipath::inet {

// Tells control when nobody is calling a queue. A busy loop turns in microseconds, and so short a pause
// between bursts is no reason to take a queue from its worker.
class IdleWatch {
public:
    explicit IdleWatch(const Gate& gate) : gate_{gate} {}

    // Call it every turn.
    [[nodiscard]] bool idle(Instant now) {
        if (now < next_look_) return false;
        next_look_ = now + ControlLoop::poll_interval;
        return gate_.idle_since(mark_);
    }

private:
    const Gate& gate_;
    uint64_t mark_ = 0;
    Instant next_look_;
};

}  // namespace ipath::inet
