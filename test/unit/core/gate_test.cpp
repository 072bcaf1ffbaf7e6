#include "ipath/core/gate.hpp"

#include <thread>

#include <gtest/gtest.h>

namespace ipath {
namespace {

TEST(Gate, AClaimTurnsBurstsAway) {
    Readers readers;
    Gate gate{readers};
    {
        const Gate::Claim claim{gate};
        {
            const Gate::Claim nested{gate};
        }
        EXPECT_FALSE(Gate::Pass{gate});
    }
    EXPECT_TRUE(Gate::Pass{gate});
}

TEST(Gate, RetiredObjectsOutliveOnlyTheBurstsThatMayHaveSeenThem) {
    Readers readers;
    Gate busy{readers};
    const Gate never_polled{readers};
    auto object = std::make_shared<int>();
    const std::weak_ptr<int> watched = object;
    {
        const Gate::Pass earlier{busy};
        readers.retire(std::move(object));
        readers.reclaim();
        EXPECT_FALSE(watched.expired());
    }
    const Gate::Pass later{busy};
    readers.reclaim();
    EXPECT_TRUE(watched.expired());
}

TEST(Gate, WorkerAndControlNeverOverlap) {
    Readers readers;
    Gate gate{readers};
    volatile uint64_t shared = 0;
    uint64_t bursts = 0;
    std::atomic<bool> started = false;
    std::jthread worker{[&](const std::stop_token& stop) {
        for (; !stop.stop_requested(); started = true)
            if (const Gate::Pass pass{gate}) shared = shared + 1, ++bursts;
    }};
    while (!started) std::this_thread::yield();
    constexpr uint64_t claims = 2000;
    for (uint64_t i = 0; i < claims; ++i) {
        const Gate::Claim claim{gate};
        shared = shared + 1;
    }
    worker.request_stop();
    worker.join();
    EXPECT_EQ(shared, bursts + claims);
}

}  // namespace
}  // namespace ipath
