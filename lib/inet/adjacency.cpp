#include "ipath/inet/adjacency.hpp"

#include <bit>

#include <rte_random.h>

namespace ipath::inet {

KeyHash::KeyHash(size_t at_least_buckets)
    : seeds_{rte_rand() | 1, rte_rand() | 1}, shift_(std::countl_zero(uint64_t{at_least_buckets - 1} | 1)) {}

AdjacencyTable::AdjacencyTable(ControlLoop& loop, size_t capacity)
    : hash_{capacity},
      buckets_(hash_.buckets()),
      loop_{loop},
      capacity_{capacity},
      self_{std::make_shared<AdjacencyTable*>(this)} {}

std::shared_ptr<Adjacency> AdjacencyTable::pin(const IpAddress& key) {
    if (const Adjacency* listed = find(key)) return listed->owners.lock();

    const auto let_go = [self = std::weak_ptr{self_}](Adjacency* entry) {
        std::unique_ptr<Adjacency> owned{entry};
        if (const auto table = self.lock()) {
            (*table)->unlist(entry);
            (*table)->loop_.retire(std::move(owned));
        }
    };
    std::shared_ptr<Adjacency> entry{new Adjacency{.key = key}, let_go};
    entry->owners = entry;
    auto& bucket = buckets_[hash_(key)];
    entry->next.store(bucket.load(std::memory_order_relaxed), std::memory_order_relaxed);
    bucket.store(entry.get(), std::memory_order_release);
    ++size_;
    return entry;
}

std::shared_ptr<Adjacency> AdjacencyTable::try_pin(const IpAddress& key) {
    return full() && find(key) == nullptr ? nullptr : pin(key);
}

void AdjacencyTable::unlist(Adjacency* entry) {
    auto* link = &buckets_[hash_(entry->key)];
    while (link->load(std::memory_order_relaxed) != entry)
        link = &link->load(std::memory_order_relaxed)->next;
    link->store(entry->next.load(std::memory_order_relaxed), std::memory_order_release);
    --size_;
}

void AdjacencyTable::set_target(Adjacency& entry, Target target) {
    if (entry.target.exchange(target, std::memory_order_release) != target && target != unresolved_target)
        version_.fetch_add(1, std::memory_order_release);
}

}  // namespace ipath::inet
