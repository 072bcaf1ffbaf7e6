#include "ipath/core/control_loop.hpp"

#include <algorithm>
#include <array>
#include <span>

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "ipath/core/error.hpp"

namespace ipath {
namespace {

constexpr uint64_t wakeup_id = 0;

void add_to_epoll(int epoll, int fd, uint32_t events, uint64_t id) {
    epoll_event event{.events = events, .data = {.u64 = id}};
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) != 0)
        throw SetupError::from_errno(errno, "watch a file descriptor", "raise the limit on open files");
}

}  // namespace

ControlLoop::ControlLoop(Time time)
    : time_{time}, epoll_{epoll_create1(EPOLL_CLOEXEC)}, wakeup_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)} {
    add_to_epoll(epoll_.get(), wakeup_.get(), EPOLLIN | EPOLLET, wakeup_id);
}

ControlLoop::~ControlLoop() { readers_.drain(); }

void ControlLoop::unlock() {
    // The holder may have started a timer that the sleeping loop does not know of.
    if (std::exchange(sleeping_, false)) wake();
    mutex_.unlock();
}

void ControlLoop::wake() const { eventfd_write(wakeup_.get(), 1); }

Instant ControlLoop::now() const {
    return time_ == Time::real ? std::chrono::steady_clock::now()
                               : simulated_now_.load(std::memory_order_relaxed);
}

void ControlLoop::run() {
    while (!stopping_.exchange(false)) turn(1h);
}

void ControlLoop::stop() {
    stopping_ = true;
    wake();
}

void ControlLoop::run_for(Duration span) {
    run_until([] { return false; }, span);
}

bool ControlLoop::run_until(const std::function<bool()>& done, Duration limit) {
    const Instant end = now() + limit;
    while (!done()) {
        const Duration left = end - now();
        turn(std::max(left, Duration{}));
        if (left <= Duration{}) return done();
    }
    return true;
}

Duration ControlLoop::time_to_sleep(Duration patience) const {
    if (busy_) return {};
    if (poller_count_ > 0 || readers_.reclaiming()) patience = std::min(patience, poll_interval);
    if (timers_.empty()) return patience;
    return std::clamp<Duration>(timers_.begin()->first - now(), {}, patience);
}

void ControlLoop::turn(Duration patience) {
    std::unique_lock guard{mutex_};
    const Duration sleep = time_to_sleep(patience);
    const auto timeout = time_ == Time::real ? std::chrono::ceil<std::chrono::milliseconds>(sleep) : 0ms;

    std::array<epoll_event, 32> events;
    sleeping_ = timeout > 0ms;
    guard.unlock();
    const int ready = epoll_wait(epoll_.get(), events.data(), events.size(), int(timeout.count()));
    guard.lock();
    sleeping_ = false;
    busy_ = false;

    for (const epoll_event& event : std::span{events}.first(std::max(ready, 0))) {
        const auto watch = watches_.find(uint64_t{event.data.u64});
        if (watch != watches_.end()) std::function{watch->second}();  // A copy, as it may cancel itself.
    }
    pollers_.emit();
    if (time_ == Time::simulated && ready <= 0) simulated_now_ = now() + time_to_sleep(sleep);
    run_timers();
    if (!readers_.reclaiming() || now() < next_reclaim_) return;
    // Each round interrupts every worker, so a busy loop gathers what it retires.
    if (time_ == Time::real) next_reclaim_ = now() + poll_interval;
    readers_.reclaim();
}

void ControlLoop::run_timers() {
    // A timer that restarts itself with no delay must not starve the sockets.
    const Instant deadline = now();
    size_t budget = timers_.size();
    for (; budget > 0 && !timers_.empty() && timers_.begin()->first <= deadline; --budget) {
        Timer& timer = *timers_.begin()->second;
        timer.cancel();
        std::function{timer.expired_}();  // A copy, as it may destroy the timer.
    }
}

Subscription ControlLoop::watch(int fd, std::function<void()> ready, Wait wait) {
    const uint64_t id = next_watch_++;
    add_to_epoll(epoll_.get(), fd, wait == Wait::readable ? EPOLLIN : EPOLLIN | EPOLLOUT, id);
    watches_.emplace(id, std::move(ready));
    return Subscription{[this, fd, id] {
        epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
        watches_.erase(id);
    }};
}

Subscription ControlLoop::poll(std::function<bool()> poller) {
    ++poller_count_;
    auto slot = std::make_shared<Subscription>(pollers_.subscribe([this, poller = std::move(poller)] {
        if (poller()) busy_ = true;
    }));
    return Subscription{[this, slot] {
        slot->reset();
        --poller_count_;
    }};
}

void Timer::start(Duration delay) {
    cancel();
    entry_ = loop_.timers_.emplace(loop_.now() + delay, this);
}

void Timer::cancel() {
    if (entry_) loop_.timers_.erase(*entry_);
    entry_.reset();
}

}  // namespace ipath
