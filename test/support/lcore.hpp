#pragma once

#include <functional>
#include <thread>

#include <gtest/gtest.h>
#include <rte_lcore.h>

#include "ipath/core/clock.hpp"

namespace ipath::test {

// A worker, with mempool caches of its own, that calls `turn` again and again for as long as it lives.
class Lcore {
public:
    explicit Lcore(std::function<void()> turn)
        : thread_{[turn = std::move(turn)](const std::stop_token& stop) {
              ASSERT_EQ(rte_thread_register(), 0);
              for (; !stop.stop_requested(); std::this_thread::yield()) turn();
              rte_thread_unregister();
          }} {}

private:
    std::jthread thread_;
};

// Waits, in real time, for what other threads do.
inline bool eventually(const std::function<bool()>& done) {
    for (const auto end = std::chrono::steady_clock::now() + 60s; !done(); std::this_thread::sleep_for(200us))
        if (std::chrono::steady_clock::now() > end) return false;
    return true;
}

}  // namespace ipath::test
