// DPDK's libraries are not built with ThreadSanitizer, which therefore misses the order that they keep. These
// stand in front of their functions and tell it, for the one object that changes hands.

#include <array>
#include <span>

#include <dlfcn.h>
#include <rte_launch.h>
#include <rte_lcore.h>
#include <rte_mempool.h>

extern "C" {
void __tsan_acquire(void* address);
void __tsan_release(void* address);
}

#define IN_DPDK(name) reinterpret_cast<decltype(&name)>(dlsym(RTLD_NEXT, #name))

namespace {

std::array<rte_mempool_ops, RTE_MEMPOOL_MAX_OPS_IDX> pool_drivers;

int put_into_pool(rte_mempool* pool, void* const* objects, unsigned count) {
    for (void* object : std::span{objects, count}) __tsan_release(object);
    return pool_drivers.at(pool->ops_index).enqueue(pool, objects, count);
}

int get_from_pool(rte_mempool* pool, void** objects, unsigned count) {
    const int result = pool_drivers.at(pool->ops_index).dequeue(pool, objects, count);
    for (void* object : std::span{objects, result == 0 ? count : 0}) __tsan_acquire(object);
    return result;
}

struct Job {
    lcore_function_t* function;
    void* argument;
};
std::array<Job, RTE_MAX_LCORE> jobs;

int do_job(void* job) {
    __tsan_acquire(job);
    const int result = static_cast<Job*>(job)->function(static_cast<Job*>(job)->argument);
    __tsan_release(job);
    return result;
}

}  // namespace

int rte_mempool_register_ops(const rte_mempool_ops* ops) {
    rte_mempool_ops watched = *ops;
    watched.enqueue = put_into_pool;
    watched.dequeue = get_from_pool;
    const int index = IN_DPDK(rte_mempool_register_ops)(&watched);
    if (index >= 0) pool_drivers.at(index) = *ops;
    return index;
}

int rte_eal_remote_launch(lcore_function_t* function, void* argument, unsigned worker_id) {
    Job& job = jobs.at(worker_id) = {function, argument};
    __tsan_release(&job);
    return IN_DPDK(rte_eal_remote_launch)(do_job, &job, worker_id);
}

int rte_eal_wait_lcore(unsigned worker_id) {
    const int result = IN_DPDK(rte_eal_wait_lcore)(worker_id);
    __tsan_acquire(&jobs.at(worker_id));
    return result;
}

void rte_eal_mp_wait_lcore() {
    unsigned lcore = 0;
    RTE_LCORE_FOREACH_WORKER(lcore) rte_eal_wait_lcore(lcore);
}

extern "C" const char* __tsan_default_suppressions() {
    return
        // EAL hands its own record of an alarm to the interrupt thread under a spinlock.
        "race:^rte_eal_alarm_set$\n"
        // It reads the ring's indexes as volatile, not as atomic.
        "race_top:^rte_ring_empty$\n";
}
