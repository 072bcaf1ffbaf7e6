#include "ipath/core/gate.hpp"

#include <cerrno>

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ipath/core/error.hpp"

namespace ipath {
namespace {

long membarrier(membarrier_cmd command) { return syscall(SYS_membarrier, command, 0, 0); }

// After this, each worker has either shown its entry to us or will see what we stored before it.
void fence_workers() { membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED); }

// A burst ends within microseconds unless its thread was preempted, perhaps by this one.
template <class Done>
void wait_until(Done done) {
    for (unsigned spins = 0; !done(); ++spins)
        if (spins > 4096) usleep(20);
}

}  // namespace

Gate::Gate(Readers& readers) : readers_{readers} { readers_.gates_.push_back(this); }

Gate::~Gate() {
    std::erase(readers_.gates_, this);
    std::erase_if(readers_.awaited_, [this](const auto& burst) { return burst.first == this; });
}

Gate::Claim::Claim(Gate& gate) : gate_{gate} {
    if (gate_.claims_.fetch_add(1) > 0) return;
    fence_workers();
    const uint64_t seen = gate_.crossings_.load(std::memory_order_acquire);
    wait_until([&] { return seen % 2 == 0 || gate_.crossings_.load(std::memory_order_acquire) != seen; });
}

Readers::Readers() {
    if (membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) != 0)
        throw SetupError::from_errno(errno, "register for membarrier(2)",
                                     "use Linux 4.14 or later, and allow the call in any seccomp filter");
}

void Readers::reclaim() {
    if (expiring_.empty() && !retired_.empty()) {
        expiring_.swap(retired_);
        fence_workers();
        for (const Gate* gate : gates_)
            if (const uint64_t seen = gate->crossings_.load(std::memory_order_acquire); seen % 2 != 0)
                awaited_.emplace_back(gate, seen);
    }
    std::erase_if(awaited_, [](const auto& burst) {
        return burst.first->crossings_.load(std::memory_order_acquire) != burst.second;
    });
    // Moved out first, because a destructor may retire more.
    if (awaited_.empty()) std::exchange(expiring_, {}).clear();
}

void Readers::drain() {
    wait_until([this] {
        reclaim();
        return !reclaiming();
    });
}

}  // namespace ipath
