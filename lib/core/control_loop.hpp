#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "ipath/core/clock.hpp"
#include "ipath/core/file_descriptor.hpp"
#include "ipath/core/gate.hpp"
#include "ipath/core/pinned.hpp"
#include "ipath/core/subscription.hpp"

namespace ipath {

class Timer;

// The control lcore: timers, sockets, and the rings that workers fill. It needs no EAL.
//
// All control state belongs to whoever holds this loop's lock. The loop holds it except while it sleeps, so
// another thread sets things up with `std::scoped_lock lock{loop}`. Workers never take it.
class ControlLoop : Pinned {
public:
    // Simulated time stands still while there is work and jumps ahead when there is none.
    enum class Time : uint8_t { real, simulated };

    // Workers make no system call to wake the loop, so pollers run at least this often.
    static constexpr Duration poll_interval = 1ms;

    explicit ControlLoop(Time time = Time::real);
    ~ControlLoop();

    void lock() { mutex_.lock(); }
    void unlock();

    // May be called from any lcore.
    [[nodiscard]] Instant now() const;

    void run();
    // Ends run(). May be called from any thread or a signal handler.
    void stop();
    void run_for(Duration span);
    // Whether `done` came true within `limit`.
    bool run_until(const std::function<bool()>& done, Duration limit);
    // One turn, which sleeps up to `patience` if there is nothing to do.
    void turn(Duration patience);

    // Calls `ready` whenever `fd` can be read (or written), has failed or has hung up. One watch for each fd.
    enum class Wait : uint8_t { readable, readable_or_writable };
    Subscription watch(int fd, std::function<void()> ready, Wait wait = Wait::readable);

    // Calls `poller` every turn. It says whether it found work, in which case the loop does not sleep.
    Subscription poll(std::function<bool()> poller);

    // Destroys `object` once every burst that might have seen it has ended. Unpublish it first.
    void retire(std::shared_ptr<const void> object) { readers_.retire(std::move(object)); }
    Readers& readers() { return readers_; }

private:
    friend class Timer;
    using Timers = std::multimap<Instant, Timer*>;

    void wake() const;
    void run_timers();
    [[nodiscard]] Duration time_to_sleep(Duration patience) const;

    const Time time_;
    std::atomic<Instant> simulated_now_{Instant{1h}};
    alignas(cache_line) std::recursive_mutex mutex_;  // Apart from what workers read in now().
    FileDescriptor epoll_;
    FileDescriptor wakeup_;
    std::atomic<bool> stopping_{false};
    bool sleeping_ = false;
    bool busy_ = false;
    Timers timers_;
    uint64_t next_watch_ = 1;
    std::map<uint64_t, std::function<void()>> watches_;
    Signal<> pollers_;
    size_t poller_count_ = 0;
    Readers readers_;
    Instant next_reclaim_;
};

// A one-shot timer of the control loop. Its callback may restart or destroy it.
class Timer : Pinned {
public:
    Timer(ControlLoop& loop, std::function<void()> expired) : loop_{loop}, expired_{std::move(expired)} {}
    ~Timer() { cancel(); }

    // Replaces any earlier deadline. With no delay, it defers work until the current callback has returned.
    void start(Duration delay = {});
    void cancel();
    [[nodiscard]] bool pending() const { return entry_.has_value(); }

private:
    friend class ControlLoop;
    ControlLoop& loop_;
    std::function<void()> expired_;
    std::optional<ControlLoop::Timers::iterator> entry_;
};

}  // namespace ipath
