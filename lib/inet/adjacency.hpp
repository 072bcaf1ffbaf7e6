#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include <rte_byteorder.h>

#include "ipath/core/control_loop.hpp"
#include "ipath/inet/address.hpp"

namespace ipath::inet {

// What a link needs to send to one destination, in one word: a MAC for Ethernet, a pointer for IPoIB.
using Target = uint64_t;
inline constexpr Target unresolved_target = 0;  // Packets wait.
inline constexpr Target failed_target = 1;      // Packets are unreachable.
constexpr bool is_resolved(Target target) { return target > failed_target; }

// Control writes it, through its table; workers read it inside a Gate::Pass.
struct alignas(cache_line) Adjacency {
    // For a worker that has a packet for it. The line stays shared, as the flag is rarely clear.
    [[nodiscard]] Target use() const {
        if (!used.load(std::memory_order_relaxed)) [[unlikely]]
            used.store(true, std::memory_order_relaxed);
        return target.load(std::memory_order_acquire);
    }
    // For control: whether it has been used since this was last called.
    [[nodiscard]] bool take_used() const {
        return used.load(std::memory_order_relaxed) && used.exchange(false, std::memory_order_relaxed);
    }

    // A neighbour, a group, or anything else that the link can spell in 16 bytes.
    IpAddress key;
    std::atomic<Target> target{unresolved_target};
    mutable std::atomic<bool> used{false};

    // The table's own.
    std::atomic<Adjacency*> next{nullptr};
    std::weak_ptr<Adjacency> owners;
};

// Spreads keys over a power of two of buckets. It is seeded, to make it hard to aim at one bucket.
class KeyHash {
public:
    explicit KeyHash(size_t at_least_buckets);

    [[nodiscard]] size_t buckets() const { return size_t{1} << (64 - shift_); }
    [[nodiscard]] size_t operator()(const IpAddress& key) const {
        // The golden ratio spreads consecutive hosts evenly, which a random multiplier now and then does not.
        const uint64_t host = rte_be_to_cpu_64(key.half(1));
        return (key.half(0) * seeds_[0] ^ host ^ seeds_[1]) * 0x9e37'79b9'7f4a'7c15 >> shift_;
    }

private:
    std::array<uint64_t, 2> seeds_;
    unsigned shift_;
};

// The adjacencies of one interface. Control changes it while workers read it, with no lock.
//
// An entry is listed for as long as somebody holds it, and the table evicts nothing: whoever resolves a kind
// of key also decides how many of them to keep.
class AdjacencyTable : Pinned {
public:
    static constexpr size_t default_capacity = 16384;

    explicit AdjacencyTable(ControlLoop& loop, size_t capacity = default_capacity);

    // For workers and control. The result is good until the end of the burst.
    [[nodiscard]] const Adjacency* find(const IpAddress& key) const {
        const Adjacency* entry = buckets_[hash_(key)].load(std::memory_order_acquire);
        while (entry != nullptr && entry->key != key) [[unlikely]]
            entry = entry->next.load(std::memory_order_acquire);
        return entry;
    }
    // It moves after any target has become resolved or failed.
    [[nodiscard]] uint64_t version() const { return version_.load(std::memory_order_acquire); }

    // The entry for `key`, made unresolved if there was none. When the last holder lets go, it is unlisted
    // and retired. A holder may outlive the table, but not the loop. For keys from the configuration.
    std::shared_ptr<Adjacency> pin(const IpAddress& key);
    // The same for keys from traffic: it gives null rather than grow past the capacity.
    std::shared_ptr<Adjacency> try_pin(const IpAddress& key);

    // If the old target pointed to something, retire that afterwards.
    void set_target(Adjacency& entry, Target target);

    [[nodiscard]] size_t size() const { return size_; }
    [[nodiscard]] bool full() const { return size_ >= capacity_; }

private:
    void unlist(Adjacency* entry);

    KeyHash hash_;
    std::vector<std::atomic<Adjacency*>> buckets_;
    alignas(cache_line) std::atomic<uint64_t> version_{0};
    ControlLoop& loop_;
    size_t capacity_;
    size_t size_ = 0;
    std::shared_ptr<AdjacencyTable*> self_;  // Holders see it expire.
};

}  // namespace ipath::inet
