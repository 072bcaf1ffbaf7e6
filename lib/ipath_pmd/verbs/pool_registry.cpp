// For the mempool events, which DPDK keeps for drivers.
#define ALLOW_INTERNAL_API

#include "ipath/ipath_pmd/verbs/pool_registry.hpp"

#include <algorithm>
#include <set>

#include "ipath/core/log.hpp"

namespace ipath::verbs {
namespace {

struct Registries {
    std::mutex mutex;
    std::set<PoolRegistry*> all;
};

// Never destroyed: a pool can be freed from a destructor that runs at exit.
Registries& registries() {
    static auto& instance = *new Registries;
    return instance;
}

// Where a pool's buffers lie, in as few ranges as its pages allow.
std::vector<MutableBytes> buffers_of(rte_mempool* pool) {
    using Ranges = std::vector<MutableBytes>;
    Ranges pieces;
    if ((rte_pktmbuf_priv_flags(pool) & RTE_PKTMBUF_POOL_F_PINNED_EXT_BUF) != 0) {
        const auto note = [](rte_mempool*, void* list, void* object, unsigned) {
            const auto* mbuf = static_cast<rte_mbuf*>(object);
            static_cast<Ranges*>(list)->emplace_back(static_cast<uint8_t*>(mbuf->buf_addr), mbuf->buf_len);
        };
        rte_mempool_obj_iter(pool, note, &pieces);
    } else {
        const auto note = [](rte_mempool*, void* list, rte_mempool_memhdr* chunk, unsigned) {
            static_cast<Ranges*>(list)->emplace_back(static_cast<uint8_t*>(chunk->addr), chunk->len);
        };
        rte_mempool_mem_iter(pool, note, &pieces);
    }
    std::ranges::sort(pieces, {}, &MutableBytes::data);

    const auto page_size = size_t(sysconf(_SC_PAGESIZE));
    Ranges ranges;
    for (const MutableBytes piece : pieces) {
        // A gap shorter than a page cannot hide one that is unmapped.
        if (!ranges.empty() && size_t(piece.data() - ranges.back().data()) < ranges.back().size() + page_size)
            ranges.back() = {ranges.back().data(), piece.data() + piece.size()};
        else
            ranges.push_back(piece);
    }
    return ranges;
}

bool still_exists(const rte_mempool* pool) {
    const auto strike_off = [](rte_mempool* other, void* sought) {
        if (auto*& wanted = *static_cast<const rte_mempool**>(sought); wanted == other) wanted = nullptr;
    };
    rte_mempool_walk(strike_off, static_cast<void*>(&pool));
    return pool == nullptr;
}

}  // namespace

PoolRegistry::PoolRegistry(const Device& device, ibv_pd* domain)
    : device_{device}, domain_{domain}, poller_{device.loop().poll([this] { return serve(); })} {
    // A key that outlived its pool would send whatever the old pages hold. DPDK ignores a repeated callback.
    rte_mempool_event_callback_register(
        [](rte_mempool_event event, rte_mempool* pool, void*) {
            if (event == RTE_MEMPOOL_EVENT_DESTROY) forget_everywhere(pool);
        },
        nullptr);
    const std::scoped_lock lock{registries().mutex};
    publish();
    registries().all.insert(this);
}

PoolRegistry::~PoolRegistry() {
    const std::scoped_lock lock{registries().mutex};
    registries().all.erase(this);
}

void PoolRegistry::add(rte_mempool* pool) {
    const std::scoped_lock lock{registries().mutex};
    if (const auto known = pools_.find(pool); known == pools_.end() || known->second.regions.empty())
        register_pool(pool);
}

void PoolRegistry::register_pool(rte_mempool* pool) {
    Pool registered;
    for (const MutableBytes range : buffers_of(pool))
        registered.regions.push_back(device_.register_memory(range, IBV_ACCESS_LOCAL_WRITE, domain_));
    pools_[pool] = std::move(registered);
    publish();
}

void PoolRegistry::forget_everywhere(rte_mempool* pool) {
    const std::scoped_lock lock{registries().mutex};
    for (PoolRegistry* registry : registries().all)
        if (registry->pools_.erase(pool) != 0) registry->publish();
}

void PoolRegistry::publish() {
    auto table = std::make_shared<KeyTable>();
    table->generation = table_ ? table_->generation + 1 : 1;
    for (const auto& [pool, registered] : pools_)
        for (const auto& region : registered.regions) {
            const auto begin = reinterpret_cast<uintptr_t>(region->addr);
            table->regions.push_back(
                {pool, begin, begin + region->length, region->lkey, registered.regions.size() == 1});
        }
    published_.store(table.get(), std::memory_order_release);
    replaced_.push_back(std::exchange(table_, std::move(table)));
}

bool PoolRegistry::serve() {
    const std::scoped_lock lock{registries().mutex};
    for (auto& table : std::exchange(replaced_, {})) device_.loop().retire(std::move(table));

    rte_mempool* pool = requested_.exchange(nullptr, std::memory_order_relaxed);
    if (pool == nullptr || pools_.contains(pool) || !still_exists(pool)) return false;
    try {
        register_pool(pool);
    } catch (const SetupError& error) {
        log::warning("packets from pool {} will be copied: {}", +pool->name, error.what());
        pools_[pool] = {};
    }
    return true;
}

}  // namespace ipath::verbs
