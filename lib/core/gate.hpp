#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "ipath/core/pinned.hpp"

namespace ipath {

inline constexpr size_t cache_line = 64;

class Readers;

// Guards the state of one queue, and marks its bursts as read-side critical sections.
//
// The worker pays two plain stores and a load for each burst and never waits. Control pays for both sides'
// ordering with membarrier(2), when it claims the queue or reclaims what it has retired. A queue that nobody
// polls therefore holds nothing up, and control can do its housekeeping for it.
class alignas(cache_line) Gate : Pinned {
public:
    explicit Gate(Readers& readers);
    ~Gate();

    // One burst of the owning worker. If it is false, control has the queue: touch nothing and return 0.
    class Pass : Pinned {
    public:
        explicit Pass(Gate& gate)
            : gate_{gate}, entered_{gate.crossings_.load(std::memory_order_relaxed) + 1} {
            gate_.crossings_.store(entered_, std::memory_order_relaxed);
            std::atomic_signal_fence(std::memory_order_seq_cst);
        }
        ~Pass() { gate_.crossings_.store(entered_ + 1, std::memory_order_release); }

        // Ask once.
        explicit operator bool() const { return gate_.claims_.load(std::memory_order_acquire) == 0; }

    private:
        Gate& gate_;
        uint64_t entered_;
    };

    // Control owns the queue while this lives. It waits for a burst that is under way. Claims may nest.
    class Claim : Pinned {
    public:
        explicit Claim(Gate& gate);
        ~Claim() { gate_.claims_.fetch_sub(1, std::memory_order_release); }

    private:
        Gate& gate_;
    };

    // For control: whether no burst has run since `mark` was last passed here.
    [[nodiscard]] bool idle_since(uint64_t& mark) const {
        const uint64_t crossings = crossings_.load(std::memory_order_acquire);
        return std::exchange(mark, crossings) == crossings && crossings % 2 == 0;
    }

private:
    friend class Readers;
    std::atomic<uint64_t> crossings_{0};  // Odd inside a burst.
    std::atomic<uint32_t> claims_{0};
    Readers& readers_;
};

// Every gate of one control loop, and the objects that wait for their bursts to end.
class Readers : Pinned {
public:
    Readers();

    void retire(std::shared_ptr<const void> object) { retired_.push_back(std::move(object)); }
    [[nodiscard]] bool reclaiming() const { return !retired_.empty() || !expiring_.empty(); }

    // Frees what has become safe to free, without waiting.
    void reclaim();
    // Waits until everything retired has been freed: for an owner that is about to go.
    void drain();
    // The same, and waits for the bursts under way even if nothing has been retired.
    void synchronize() {
        retire(nullptr);
        drain();
    }

private:
    friend class Gate;
    std::vector<const Gate*> gates_;
    std::vector<std::pair<const Gate*, uint64_t>> awaited_;
    std::vector<std::shared_ptr<const void>> retired_;
    std::vector<std::shared_ptr<const void>> expiring_;
};

}  // namespace ipath
