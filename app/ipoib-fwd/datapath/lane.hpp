#pragma once

#include "ipath/inet/interface.hpp"

#include "datapath/counters.hpp"
#include "datapath/fib.hpp"

namespace ipath::router {

// Sees the packets of a port, from any worker.
class Observer : Pinned {
public:
    virtual void observe(Burst packets) = 0;

protected:
    ~Observer() = default;
};

// A packet of the router's own, from control to the worker that sends it.
struct Outgoing {
    rte_mbuf* packet;
    bool on_link;  // It takes no route.
};

// One worker's share of one port. Control fills it in before publishing it, and then writes only the atomics.
class alignas(cache_line) Lane : Pinned {
public:
    // Whether bursts can go through it with no more than the usual steps.
    [[nodiscard]] bool is_direct() const {
        return tx != nullptr && !clamps_mss.load(std::memory_order_relaxed);
    }

    void observe(Burst packets) const {
        if (Observer* capture = observer.load(std::memory_order_acquire)) [[unlikely]]
            capture->observe(packets);
    }

    void drop(rte_mbuf* packet, Drop reason) {
        drops.add(reason);
        rte_pktmbuf_free(packet);
    }

    // Sends packets or hands them to the worker that can, tries again for a moment, and frees the rest.
    // Returns how many went.
    size_t transmit(Burst packets, const inet::Adjacency* const* next_hops) {
        if (tx != nullptr) observe(packets);
        const size_t taken = offer(packets, next_hops);
        if (taken < packets.size()) [[unlikely]]
            return insist(packets, next_hops, taken);
        stalled_ = false;
        return taken;
    }

    // The same, for packets that were received and so must be accounted for.
    void forward(Burst packets, const inet::Adjacency* const* next_hops) {
        const size_t taken = transmit(packets, next_hops);
        if (tx != nullptr) flow.add(Flow::forwarded, taken);
        if (taken < packets.size()) [[unlikely]]
            drops.add(why_refused(), packets.size() - taken);
    }
    // Takes an IPv4 packet that is longer than `limit` and may be fragmented.
    void forward_in_fragments(rte_mbuf* packet, const inet::Adjacency* next_hop, uint32_t limit);

    // Keeps up to max_burst packets for flush(). Says whether this is the first.
    bool stage(rte_mbuf* packet, const inet::Adjacency* next_hop) {
        staged_[staged_count_] = packet;
        staged_hops_[staged_count_] = next_hop;
        return staged_count_++ == 0;
    }
    void flush() {
        if (staged_count_ > 0)
            forward({staged_.data(), std::exchange(staged_count_, 0)}, staged_hops_.data());
    }

    PortId port = PortId::none;
    std::atomic<bool> up{false};
    std::atomic<bool> clamps_mss{false};
    std::atomic<uint32_t> mtu{0};
    std::atomic<Observer*> observer{nullptr};
    std::vector<inet::RxQueue*> rx;
    // A port may have fewer transmit queues than there are workers. A worker with none hands its packets,
    // unchanged, to one that has.
    inet::TxQueue* tx = nullptr;
    Mailbox<rte_mbuf*>* handoff = nullptr;
    std::vector<std::unique_ptr<Mailbox<rte_mbuf*>>> inboxes;
    std::unique_ptr<Mailbox<Outgoing>> outbox;  // In one lane of each port.
    rte_mempool* pool = nullptr;

    Counters<Flow> flow;
    Counters<Drop> drops;

private:
    [[nodiscard]] size_t offer(Burst packets, const inet::Adjacency* const* next_hops) const {
        return tx != nullptr ? tx->send(packets, next_hops)
                             : handoff->push(std::span<rte_mbuf* const>{packets});
    }
    [[gnu::cold]] size_t insist(Burst packets, const inet::Adjacency* const* next_hops, size_t taken);
    [[nodiscard]] Drop why_refused() const;

    bool stalled_ = false;
    size_t staged_count_ = 0;
    std::array<rte_mbuf*, max_burst> staged_;
    std::array<const inet::Adjacency*, max_burst> staged_hops_;
};

// A worker's lanes by PortId. Control takes a port's routes away, and waits for bursts to end, before its
// lane.
class Lanes {
public:
    [[nodiscard]] Lane* operator[](PortId port) const {
        return slots_[raw(port)].load(std::memory_order_acquire);
    }
    // No lane is at this PortId or beyond.
    [[nodiscard]] size_t extent() const { return extent_.load(std::memory_order_relaxed); }

    void publish(PortId port, Lane* lane) {
        slots_.at(raw(port)).store(lane, std::memory_order_release);
        extent_.store(std::max<size_t>(extent(), raw(port) + 1), std::memory_order_relaxed);
    }

private:
    std::atomic<size_t> extent_{0};
    std::array<std::atomic<Lane*>, max_ports> slots_{};
};

}  // namespace ipath::router
