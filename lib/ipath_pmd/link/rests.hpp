#pragma once

#include <algorithm>
#include <cstdint>

namespace ipath {

// Each look at a ring's index costs its writer a cache miss, so a reader that is keeping up with a stream
// rests between looks. That would only delay a writer that waits for answers. The two are told apart by
// trying: a rest has paid if it gathered much more than a look did without one.
class Rests {
public:
    static constexpr uint64_t cycles = 8000;

    // Says whether to rest after a look that found so many bytes.
    bool follow(uint32_t found) {
        if (resting_ && found >= std::max(least_harvest, 2 * unrested_)) {
            patience_ = least_patience;
            resting_ = found < backlog;
        } else if (resting_) {
            patience_ = std::min(2 * patience_, most_patience);
            resting_ = false;
        } else if (read_ += found; read_ >= patience_) {
            read_ = 0;
            unrested_ = found;
            resting_ = found < backlog;
        }
        return resting_;
    }
    [[nodiscard]] bool is_resting() const { return resting_; }

private:
    static constexpr uint32_t least_harvest = 1024;
    // Reading this much is rest enough.
    static constexpr uint32_t backlog = 64 * 1024;
    // The bytes that are read between tries.
    static constexpr uint32_t least_patience = 32 * 1024;
    static constexpr uint32_t most_patience = 16 * 1024 * 1024;

    uint32_t patience_ = least_patience;
    uint32_t read_ = 0;
    uint32_t unrested_ = 0;
    bool resting_ = false;
};

}  // namespace ipath
