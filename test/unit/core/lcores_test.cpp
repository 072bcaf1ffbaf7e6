// What passes between a worker and the control lcore, besides claims.

#include "ipath/core/control_thread.hpp"
#include "ipath/core/dpdk.hpp"

#include "support/lcore.hpp"

namespace ipath::test {
namespace {

TEST(Lcores, AMailboxHandsOverWhatItsValuesPointTo) {
    constexpr uint64_t total = 20'000;
    std::vector<uint64_t> letters(total);
    Mailbox<const uint64_t*> mailbox{64};
    const Lcore worker{[&, sent = uint64_t{0}]() mutable {
        for (; sent < total; ++sent)
            if (letters[sent] = sent; !mailbox.push(&letters[sent])) return;
    }};
    uint64_t received = 0;
    EXPECT_TRUE(eventually([&] {
        for (const uint64_t* letter = nullptr; mailbox.pop(letter);) EXPECT_EQ(*letter, received++);
        return received == total;
    }));
}

TEST(Lcores, ABurstNeverSeesARetiredObjectEnd) {
    struct Table {
        ~Table() { alive = false; }
        volatile bool alive = true;
    };
    Readers readers;
    Gate gate{readers};
    auto table = std::make_shared<Table>();
    std::atomic<const Table*> published{table.get()};
    std::atomic<uint64_t> bursts{0};
    const Lcore worker{[&] {
        const Gate::Pass pass{gate};
        const Table* seen = published.load(std::memory_order_acquire);
        std::this_thread::yield();
        EXPECT_TRUE(seen->alive);
        bursts.fetch_add(1, std::memory_order_relaxed);
    }};
    EXPECT_TRUE(eventually([&] {
        auto next = std::make_shared<Table>();
        published.store(next.get(), std::memory_order_release);
        readers.retire(std::exchange(table, next));
        readers.reclaim();
        return bursts.load(std::memory_order_relaxed) > 200;
    }));
}

TEST(Lcores, TheLoopsLockGivesAnyThreadItsTimers) {
    const auto loop = background_control_loop();
    std::unique_lock lock{*loop};
    unsigned expiries = 0;
    Timer timer{*loop, [&] { ++expiries; }};
    for (unsigned round = 1; round <= 20; ++round) {
        timer.start();
        lock.unlock();
        EXPECT_TRUE(eventually([&] {
            const std::scoped_lock look{*loop};
            return expiries == round;
        }));
        lock.lock();
    }
}

}  // namespace
}  // namespace ipath::test
