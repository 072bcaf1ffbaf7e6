#include "ipath/core/control_loop.hpp"

#include <future>

#include <gtest/gtest.h>
#include <sys/eventfd.h>

#include "ipath/core/control_thread.hpp"
#include "ipath/core/counters.hpp"

namespace ipath {
namespace {

TEST(ControlLoop, TimersFireAtTheirSimulatedDeadlines) {
    ControlLoop loop{ControlLoop::Time::simulated};
    const Instant start = loop.now();
    std::vector<Duration> fired;
    const auto note = [&] { fired.push_back(loop.now() - start); };
    Timer late{loop, note};
    Timer early{loop, note};
    Timer cancelled{loop, note};
    late.start(10min);
    early.start(3ms);
    cancelled.start(1s);
    cancelled.cancel();
    loop.run_for(1h);
    EXPECT_EQ(fired, (std::vector<Duration>{3ms, 10min}));
    EXPECT_EQ(loop.now() - start, 1h);
}

TEST(ControlLoop, CallbacksMayEndThemselves) {
    ControlLoop loop{ControlLoop::Time::simulated};
    const FileDescriptor always_readable{eventfd(1, 0)};
    int calls = 0;
    std::unique_ptr<Timer> timer;
    timer = std::make_unique<Timer>(loop, [&] { timer.reset(), ++calls; });
    timer->start();
    Subscription watch;
    watch = loop.watch(always_readable.get(), [&] { watch.reset(), ++calls; });
    Subscription poller;
    poller = loop.poll([&] { return poller.reset(), ++calls > 0; });
    loop.run_for(1s);
    EXPECT_EQ(calls, 3);
}

TEST(ControlLoop, ATimerStartedFromAnotherThreadWakesTheSleepingLoop) {
    const auto loop = background_control_loop();
    for (int round = 0; round < 20; ++round) {
        std::promise<void> fired;
        std::unique_lock lock{*loop};
        Timer timer{*loop, [&] { fired.set_value(); }};
        timer.start(1ms);
        lock.unlock();
        const auto status = fired.get_future().wait_for(30s);
        lock.lock();
        ASSERT_EQ(status, std::future_status::ready);
    }
}

IPATH_COUNTER_NAMES(Fault, too_long, too_short)

TEST(Counters, AreReportedUnderTheirEnumeratorsNames) {
    Counters<Fault> counters;
    counters.add(Fault::too_short, 3);
    Tally tally{{"drop_too_short", 1}};
    counters.report(tally, "drop_");
    EXPECT_EQ(tally, (Tally{{"drop_too_long", 0}, {"drop_too_short", 4}}));
}

}  // namespace
}  // namespace ipath
