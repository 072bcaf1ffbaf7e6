#include "ipath/inet/hold_queue.hpp"

#include <algorithm>

namespace ipath::inet {
namespace {

constexpr Duration ask_interval = 500ms;
constexpr Duration sweep_interval = 100ms;
constexpr Duration full_link_interval = 5ms;
constexpr Duration lone_patience = 1s;
constexpr size_t requests_per_turn = 256;
constexpr unsigned undeliverable_capacity = 128;

template <class Node>
void push(Node*& list, Node& node) {
    node.next = std::exchange(list, &node);
}

}  // namespace

HoldQueue::HoldQueue(ControlLoop& loop, Gate& gate, const AdjacencyTable& table, HoldOptions options,
                     Emit emit)
    : table_{table},
      loop_{loop},
      gate_{gate},
      options_{std::move(options)},
      emit_{std::move(emit)},
      hash_{options_.limits.destinations},
      buckets_(hash_.buckets()),
      waiting_storage_(options_.limits.destinations),
      held_storage_(options_.limits.mbufs),
      requests_{options_.limits.destinations, options_.socket},
      undeliverable_{loop,
                     [this](const rte_mbuf* packet, uint64_t) {
                         if (options_.unreachable) options_.unreachable(packet);
                     },
                     undeliverable_capacity, options_.socket},

      // It never keeps the loop awake, so a flood of requests gets a bounded share of the control lcore.
      poller_{loop.poll([this] {
          serve();
          return false;
      })} {
    open_.reserve(waiting_storage_.size());
    for (Waiting& waiting : waiting_storage_) push(spare_waiting_, waiting);
    for (Held& held : held_storage_) push(spare_held_, held);
}

HoldQueue::~HoldQueue() { discard(); }

HoldQueue::Waiting* HoldQueue::find(const IpAddress& key) const {
    Waiting* waiting = buckets_[hash_(key)];
    while (waiting != nullptr && waiting->key != key) waiting = waiting->next;
    return waiting;
}

Target HoldQueue::target_of(const IpAddress& key) const {
    const Adjacency* adjacency = table_.find(key);
    return adjacency == nullptr ? unresolved_target : adjacency->use();
}

bool HoldQueue::has_room(const Waiting& waiting, const rte_mbuf* packet) const {
    const HoldLimits& limits = options_.limits;
    const uint32_t most = std::min(limits.mbufs, packet->pool->size / limits.pool_share);
    return waiting.packets < limits.packets_per_destination &&
           mbufs_ + packet->nb_segs <= (waiting.packets == 0 ? most : most / 2);
}

HoldQueue::Advice HoldQueue::advise(const IpAddress& key, const rte_mbuf* packet) const {
    const Waiting* waiting = find(key);
    if (waiting == nullptr || has_room(*waiting, packet)) return Advice::hold;
    if (is_resolved(target_of(key))) return Advice::release_first;
    return waiting == lone_ && loop_.now() - waiting->since < lone_patience ? Advice::wait : Advice::hold;
}

void HoldQueue::hold(const IpAddress& key, rte_mbuf* packet) {
    Waiting* waiting = find(key);
    if (waiting != lone_) note_other_traffic();
    if (waiting == nullptr) {
        if (target_of(key) == failed_target) return drop(packet, HoldDrop::neighbor_unreachable);
        waiting = open(key);
    }
    if (waiting == nullptr) {
        // This packet is lost, but the next one need not be.
        if (table_.find(key) == nullptr) std::ignore = requests_.push(key);
        return drop(packet, HoldDrop::hold_too_many_destinations);
    }
    if (!has_room(*waiting, packet)) return drop(packet, HoldDrop::hold_full);

    Held* held = std::exchange(spare_held_, spare_held_->next);
    *held = {.packet = packet};
    (waiting->packets++ == 0 ? waiting->first : waiting->last->next) = held;
    waiting->last = held;
    mbufs_ += packet->nb_segs;
}

HoldQueue::Waiting* HoldQueue::open(const IpAddress& key) {
    if (spare_waiting_ == nullptr) return nullptr;
    const Instant now = loop_.now();
    Waiting* waiting = std::exchange(spare_waiting_, spare_waiting_->next);
    *waiting = {.key = key, .since = now};
    push(buckets_[hash_(key)], *waiting);
    if (open_.empty()) sweep_at_.store(now + sweep_interval, std::memory_order_relaxed);
    open_.push_back(waiting);
    lone_ = waiting;
    ask(*waiting, now);
    return waiting;
}

// The caller takes it out of open_.
void HoldQueue::close(Waiting& waiting) {
    Waiting** link = &buckets_[hash_(waiting.key)];
    while (*link != &waiting) link = &(*link)->next;
    *link = waiting.next;
    push(spare_waiting_, waiting);
    if (lone_ == &waiting) lone_ = nullptr;
}

void HoldQueue::ask(Waiting& waiting, Instant now) {
    if (now >= waiting.ask_at && requests_.push(waiting.key)) waiting.ask_at = now + ask_interval;
}

bool HoldQueue::release() {
    idle_watch_.note_call();
    if (empty()) return true;
    const Instant now = loop_.now();
    if (link_full_ || table_.version() != swept_version_.load(std::memory_order_relaxed) ||
        now >= sweep_at_.load(std::memory_order_relaxed))
        sweep(now);
    return !link_full_;
}

void HoldQueue::sweep(Instant now) {
    // Read first: a target that changes behind the sweep then brings on another.
    swept_version_.store(table_.version(), std::memory_order_relaxed);
    link_full_ = false;
    std::erase_if(open_, [&](Waiting* waiting) {
        const Target target = target_of(waiting->key);
        if (is_resolved(target)) {
            link_full_ = link_full_ || !send_all(*waiting, target);
            if (waiting->packets > 0) return false;
        } else if (target == failed_target || now - waiting->since >= options_.limits.patience) {
            const auto why =
                target == failed_target ? HoldDrop::neighbor_unreachable : HoldDrop::hold_expired;
            while (waiting->packets > 0) drop(pop(*waiting), why);
        } else {
            ask(*waiting, now);
            return false;
        }
        close(*waiting);
        return true;
    });
    const Duration interval = link_full_ ? full_link_interval : sweep_interval;
    sweep_at_.store(empty() ? Instant::max() : now + interval, std::memory_order_relaxed);
}

bool HoldQueue::send_all(Waiting& waiting, Target target) {
    while (waiting.packets > 0) {
        std::array<rte_mbuf*, max_burst> packets;
        std::array<uint16_t, max_burst> segments;  // A packet that has left cannot be asked.
        size_t count = 0;
        for (const Held* held = waiting.first; held != nullptr && count < max_burst; held = held->next) {
            segments[count] = held->packet->nb_segs;
            packets[count++] = held->packet;
        }
        const size_t sent = emit_(Burst{packets}.first(count), target);
        for (size_t i = 0; i < sent; ++i) {
            push(spare_held_, *std::exchange(waiting.first, waiting.first->next));
            mbufs_ -= segments[i];
        }
        waiting.packets -= sent;
        if (sent < count) return false;
    }
    return true;
}

rte_mbuf* HoldQueue::pop(Waiting& waiting) {
    Held* held = std::exchange(waiting.first, waiting.first->next);
    push(spare_held_, *held);
    --waiting.packets;
    mbufs_ -= held->packet->nb_segs;
    return held->packet;
}

void HoldQueue::drop(rte_mbuf* packet, HoldDrop reason) {
    drops_.add(reason);
    if (reason == HoldDrop::neighbor_unreachable || reason == HoldDrop::hold_expired)
        undeliverable_.punt(packet);
    else
        rte_pktmbuf_free(packet);
}

void HoldQueue::discard() {
    for (Waiting* waiting : open_) {
        while (waiting->packets > 0) drop(pop(*waiting), HoldDrop::hold_discarded);
        close(*waiting);
    }
    open_.clear();
    link_full_ = false;
    sweep_at_.store(Instant::max(), std::memory_order_relaxed);
}

// On the control lcore, with no claim to begin with.
void HoldQueue::serve() {
    std::array<IpAddress, requests_per_turn> room;
    for (const IpAddress& key : requests_.pop(std::span{room})) options_.resolve(key);

    const Instant now = loop_.now();
    if (!idle_watch_.idle(now)) return;
    const Instant sweep_at = sweep_at_.load(std::memory_order_relaxed);
    if (sweep_at == Instant::max()) return;
    if (now < sweep_at && table_.version() == swept_version_.load(std::memory_order_relaxed)) return;
    const Gate::Claim claim{gate_};
    sweep(now);
}

}  // namespace ipath::inet
