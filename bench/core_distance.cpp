// core_distance CPU CPU: prints the nanoseconds that a cache line takes to go from one to the other and back.
#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include <sched.h>

namespace {

constexpr int batches = 21;
constexpr int trips_per_batch = 1000;

alignas(128) std::atomic<int> ball{0};

void move_to(const char* cpu) {
    cpu_set_t set{};
    CPU_SET(std::atoi(cpu), &set);
    if (sched_setaffinity(0, sizeof set, &set) == 0) return;
    std::perror(cpu);
    std::_Exit(EXIT_FAILURE);
}

void hit_after(int count) {
    while (ball.load(std::memory_order_acquire) != count) {
    }
    ball.store(count + 1, std::memory_order_release);
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 3 || std::atoi(argv[1]) == std::atoi(argv[2])) {
        std::fputs("usage: core_distance CPU OTHER_CPU\n", stderr);
        return EXIT_FAILURE;
    }
    const std::jthread other{[&] {
        move_to(argv[2]);
        for (int trip = 0; trip < batches * trips_per_batch; ++trip) hit_after(2 * trip + 1);
    }};
    move_to(argv[1]);

    std::array<std::chrono::duration<double, std::nano>, batches> times{};
    int trip = 0;
    for (auto& time : times) {
        const auto start = std::chrono::steady_clock::now();
        for (int i = 0; i < trips_per_batch; ++i) hit_after(2 * trip++);
        time = std::chrono::steady_clock::now() - start;
    }
    // The median is proof against the batches in which a thread was not running.
    std::ranges::sort(times);
    std::printf("%.0f\n", times[batches / 2].count() / trips_per_batch);
}
