#pragma once

#include "ipath/core/counters.hpp"
#include "ipath/inet/adjacency.hpp"
#include "ipath/inet/idle_watch.hpp"
#include "ipath/inet/punt_queue.hpp"

namespace ipath::inet {

struct HoldLimits {
    uint32_t destinations = 1024;
    uint32_t packets_per_destination = 64;
    // Mbufs in all, and never more than 1/pool_share of the pool that they come from. The second half of
    // either is kept for each destination's first packet. Raise pool_share if many queues share a pool.
    uint32_t mbufs = 2048;
    uint32_t pool_share = 4;
    // How long a destination may stay unresolved.
    Duration patience = 5s;
};

struct HoldOptions {
    // Both are called on the control lcore. `resolve` is called again every so often while packets wait, and
    // whoever takes it on ends it with AdjacencyTable::set_target().
    std::function<void(const IpAddress& key)> resolve;
    std::function<void(const rte_mbuf* packet)> unreachable;
    HoldLimits limits;
    int socket = SOCKET_ID_ANY;
};

IPATH_COUNTER_NAMES(HoldDrop, neighbor_unreachable, hold_expired, hold_full, hold_too_many_destinations,
                    hold_discarded)

// The packets of one transmit queue that wait for their destinations. NeighborSender is the way to use it.
//
// Control makes and ends it. The other calls need a Pass or a Claim of the gate, unless they say otherwise.
class HoldQueue : Pinned {
public:
    // Sends up to max_burst packets to one target, and says how many the link took.
    using Emit = std::function<size_t(Burst packets, Target target)>;

    HoldQueue(ControlLoop& loop, Gate& gate, const AdjacencyTable& table, HoldOptions options, Emit emit);
    ~HoldQueue();

    [[nodiscard]] bool empty() const { return open_.empty(); }
    [[nodiscard]] bool holds(const IpAddress& key) const { return find(key) != nullptr; }

    // Sends what has been resolved, and gives up on what has failed or expired. False if the link is full.
    bool release();

    // Takes a packet, to hold or to count as dropped.
    void hold(const IpAddress& key, rte_mbuf* packet);

    // For a packet that hold() would drop for want of room, there may be something better to do.
    enum class Advice : uint8_t {
        hold,
        release_first,  // Its destination has just been resolved.
        wait,  // The queue has had no other destination since it began to resolve this one, just now.
    };
    [[nodiscard]] Advice advise(const IpAddress& key, const rte_mbuf* packet) const;
    void note_other_traffic() { lone_ = nullptr; }

    // Drops everything, as when a queue is stopped.
    void discard();

    // From any lcore. Adds its drops as tx_drop_NAME.
    void report(Tally& tally) const { drops_.report(tally, "tx_drop_"); }

private:
    struct Held {
        rte_mbuf* packet;
        Held* next;
    };
    struct Waiting {
        IpAddress key;
        Waiting* next;  // In its bucket, or among the spares.
        Held* first;
        Held* last;
        uint32_t packets;
        Instant since;
        Instant ask_at;
    };

    [[nodiscard]] Waiting* find(const IpAddress& key) const;
    [[nodiscard]] Target target_of(const IpAddress& key) const;
    [[nodiscard]] bool has_room(const Waiting& waiting, const rte_mbuf* packet) const;
    Waiting* open(const IpAddress& key);
    void close(Waiting& waiting);
    void ask(Waiting& waiting, Instant now);
    void sweep(Instant now);
    bool send_all(Waiting& waiting, Target target);
    rte_mbuf* pop(Waiting& waiting);
    void drop(rte_mbuf* packet, HoldDrop reason);
    void serve();

    std::vector<Waiting*> open_;  // Oldest first. Its capacity is reserved.
    const AdjacencyTable& table_;
    ControlLoop& loop_;
    Gate& gate_;
    HoldOptions options_;
    Emit emit_;

    KeyHash hash_;
    std::vector<Waiting*> buckets_;
    std::vector<Waiting> waiting_storage_;
    std::vector<Held> held_storage_;
    Waiting* spare_waiting_ = nullptr;
    Held* spare_held_ = nullptr;
    const Waiting* lone_ = nullptr;
    uint32_t mbufs_ = 0;
    bool link_full_ = false;
    Counters<HoldDrop> drops_;

    // Control reads these two to see whether a queue that nobody calls has anything to do.
    std::atomic<uint64_t> swept_version_{0};
    std::atomic<Instant> sweep_at_{Instant::max()};  // The maximum while it is empty.

    Mailbox<IpAddress> requests_;
    PuntQueue undeliverable_;
    IdleWatch idle_watch_;
    Subscription poller_;
};

}  // namespace ipath::inet
