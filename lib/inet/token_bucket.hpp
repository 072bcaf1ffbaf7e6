#pragma once

#include <algorithm>
#include <cstdint>

#include "ipath/core/clock.hpp"

namespace ipath::inet {

// Allows `burst` events at once and `per_second` in the long run. It belongs to one lcore.
class TokenBucket {
public:
    // A rate of 0 allows nothing.
    TokenBucket(uint32_t per_second, uint32_t burst)
        : cost_{Duration{1s} / std::max(per_second, 1U)},
          depth_{per_second == 0 ? Duration{} : cost_ * burst} {}

    [[nodiscard]] bool take(Instant now) {
        const Instant full_at = std::max(full_at_, now) + cost_;
        if (full_at - now > depth_) return false;
        full_at_ = full_at;
        return true;
    }

private:
    Duration cost_;
    Duration depth_;
    Instant full_at_;
};

}  // namespace ipath::inet
