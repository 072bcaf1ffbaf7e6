#pragma once

#include "ipath/core/dpdk.hpp"
#include "ipath/ipath_pmd/verbs/device.hpp"

namespace ipath::verbs {

// The local keys of every registered pool. It never changes once published.
struct KeyTable {
    struct Region {
        const rte_mempool* pool;
        uintptr_t begin;
        uintptr_t end;
        uint32_t key;
        bool whole_pool;
    };

    // The region that holds all of these bytes, or null.
    [[nodiscard]] const Region* find(const void* data, size_t size) const {
        const auto begin = reinterpret_cast<uintptr_t>(data);
        for (const Region& region : regions)
            if (region.begin <= begin && begin + size <= region.end) return &region;
        return nullptr;
    }

    uint64_t generation = 0;
    std::vector<Region> regions;
};

// Keeps the buffers of mbuf pools registered with one device, from their first use until they are freed.
//
// Registering is a system call, so a worker that meets a new pool only asks for it, and copies until control
// has published its key. Only pools that reach the adapter are pinned.
class PoolRegistry : Pinned {
public:
    PoolRegistry(const Device& device, ibv_pd* domain);
    ~PoolRegistry();

    // For control. Throws a SetupError.
    void add(rte_mempool* pool);

    // For any lcore. A table lasts to the end of the burst, or of control's turn.
    [[nodiscard]] const KeyTable& keys() const { return *published_.load(std::memory_order_acquire); }
    // Of two requests in one turn of the loop, one is forgotten until it is repeated.
    void request(rte_mempool* pool) { requested_.store(pool, std::memory_order_relaxed); }

private:
    struct Pool {
        std::vector<Handle<ibv_mr>> regions;  // None if the device refused.
    };

    static void forget_everywhere(rte_mempool* pool);
    void register_pool(rte_mempool* pool);
    void publish();
    bool serve();

    const Device& device_;
    ibv_pd* domain_;
    // Any thread can free a pool, so these three have a mutex besides the loop's lock.
    std::map<const rte_mempool*, Pool> pools_;
    std::shared_ptr<const KeyTable> table_;
    std::vector<std::shared_ptr<const KeyTable>> replaced_;
    Subscription poller_;
    alignas(cache_line) std::atomic<const KeyTable*> published_{nullptr};
    alignas(cache_line) std::atomic<rte_mempool*> requested_{nullptr};
};

}  // namespace ipath::verbs
