#pragma once

#include <algorithm>
#include <concepts>

#include "ipath/inet/hold_queue.hpp"

namespace ipath::inet {

// The part of a transmit queue that knows its link. Its calls come inside a Pass or a Claim of the gate.
//
//   key(packet, key)        Says which adjacency a packet with no next hop goes by.
//   stager()                Gives a stage(slot, packet, target), which prepares a packet as number `slot`
//                           of the next flush, below max_burst. It ends before that flush, and can keep in
//                           registers what the link would have to read again after each store to a packet.
//   flush(packets)          Sends what was staged, says how many the link took, and undoes the rest.
//   divert(packet, target)  Deals with a packet for which key() or stage() said false, once those before it
//                           have been flushed. The target is unresolved if key() did. False leaves the packet
//                           with the caller, as when the link is full.
//
// It may also have `Target implied_target(key)`, for keys that are not listed and need no resolving.
template <class Link>
concept TransmitLink = requires(Link link, rte_mbuf* packet, IpAddress key, Target target, Burst packets) {
    { link.key(packet, key) } -> std::same_as<bool>;
    { link.stager()(size_t{}, packet, target) } -> std::same_as<bool>;
    { link.flush(packets) } -> std::same_as<size_t>;
    { link.divert(packet, target) } -> std::same_as<bool>;
};

// The front of every transmit queue: it finds each packet's target, holds the packets that have none yet, and
// sends those ahead of newer ones. Control makes and ends it, while `link` is whole.
template <TransmitLink Link>
class NeighborSender : Pinned {
public:
    NeighborSender(Link& link, ControlLoop& loop, Gate& gate, const AdjacencyTable& table,
                   HoldOptions options)
        : link_{link},
          table_{table},
          held_{loop, gate, table, std::move(options),
                [this](Burst packets, Target target) { return send_held(packets, target); }} {}

    // TxQueue::send(), inside the caller's Gate::Pass. `next_hops` itself may be null. A call with no packets
    // still releases held ones, and so spares control a claim.
    //
    // It also comes back short, rather than drop, in the first second of resolving the only destination that
    // the queue has: a traffic generator then loses nothing.
    [[gnu::always_inline]] size_t send(Burst packets, const Adjacency* const* next_hops = nullptr) {
        if (!held_.empty() || packets.size() > max_burst) [[unlikely]]
            return send_carefully(packets, next_hops, 0);
        const size_t staged = stage_run<false>(packets, next_hops);
        const size_t sent = staged == 0 ? 0 : link_.flush(packets.first(staged));
        if (sent == packets.size() || sent < staged) [[likely]]
            return sent;
        return send_carefully(packets, next_hops, sent);
    }

    [[nodiscard]] HoldQueue& held() { return held_; }
    [[nodiscard]] const HoldQueue& held() const { return held_; }

private:
    static const Adjacency* const* from(const Adjacency* const* next_hops, size_t index) {
        return next_hops == nullptr ? nullptr : next_hops + index;
    }

    // False if the packet has no key.
    [[gnu::always_inline]] bool look_up(const rte_mbuf* packet, const Adjacency* const* next_hop,
                                        IpAddress& key, Target& target) {
        const Adjacency* adjacency = next_hop == nullptr ? nullptr : *next_hop;
        if (adjacency != nullptr) {
            key = adjacency->key;
        } else {
            if (!link_.key(packet, key)) [[unlikely]]
                return false;
            adjacency = table_.find(key);
        }
        if (adjacency != nullptr) [[likely]]
            target = adjacency->use();
        else if constexpr (requires { link_.implied_target(key); })
            target = link_.implied_target(IpAddress::from_halves(key.half(0), key.half(1)));
        else
            target = unresolved_target;
        return true;
    }

    // Stages packets up to the first that needs more thought.
    template <bool holding>
    [[gnu::always_inline]] size_t stage_run(Burst packets, const Adjacency* const* next_hops) {
        auto stage = link_.stager();
        const auto is_ready = [this](const IpAddress& key, Target target) {
            return is_resolved(target) && !(holding && held_.holds(key));
        };
        const auto has_next_hop = [=](size_t slot) {
            return next_hops != nullptr && next_hops[slot] != nullptr;
        };
        size_t slot = 0;
        while (slot < packets.size()) {
            if (has_next_hop(slot)) {
                const Target target = next_hops[slot]->use();
                if (!is_ready(next_hops[slot]->key, target) || !stage(slot, packets[slot], target))
                    [[unlikely]]
                    break;
                ++slot;
                continue;
            }
            IpAddress key;
            Target target = unresolved_target;
            if (!look_up(packets[slot], nullptr, key, target) || !is_ready(key, target)) [[unlikely]]
                break;
            // Packets come in trains, which need only one look-up.
            IpAddress next_key;
            do {
                if (!stage(slot, packets[slot], target)) [[unlikely]]
                    return slot;
            } while (++slot < packets.size() && !has_next_hop(slot) && link_.key(packets[slot], next_key) &&
                     next_key == key);
        }
        return slot;
    }

    [[gnu::noinline]] size_t send_carefully(Burst packets, const Adjacency* const* next_hops, size_t done) {
        if (!held_.release()) return done;
        while (done < packets.size()) {
            const Burst part = packets.subspan(done, std::min(max_burst, packets.size() - done));
            if (const size_t staged = stage_run<true>(part, from(next_hops, done)); staged > 0) {
                held_.note_other_traffic();
                const size_t sent = link_.flush(part.first(staged));
                done += sent;
                if (sent < staged) break;
            } else {
                if (!take_first(packets.subspan(done), from(next_hops, done))) break;
                ++done;
            }
        }
        return done;
    }

    // For a packet that could not be staged. It is looked up afresh, so it may have been resolved by now.
    bool take_first(Burst rest, const Adjacency* const* next_hops) {
        IpAddress key;
        Target target = unresolved_target;
        if (!look_up(rest[0], next_hops, key, target)) return link_.divert(rest[0], unresolved_target);

        const auto advice = held_.advise(key, rest[0]);
        if (advice == HoldQueue::Advice::wait && all_for(key, rest, next_hops)) return false;
        if (advice == HoldQueue::Advice::release_first) {
            if (!held_.release() || held_.holds(key)) return false;
            look_up(rest[0], next_hops, key, target);
        }
        if (is_resolved(target) && !held_.holds(key)) {
            held_.note_other_traffic();
            return send_held(rest.first(1), target) == 1;
        }
        held_.hold(key, rest[0]);
        return true;
    }

    bool all_for(const IpAddress& wanted, Burst packets, const Adjacency* const* next_hops) {
        for (size_t i = 0; i < packets.size(); ++i) {
            IpAddress key;
            Target target = unresolved_target;
            if (!look_up(packets[i], from(next_hops, i), key, target) || key != wanted) return false;
        }
        return true;
    }

    size_t send_held(Burst packets, Target target) {
        size_t done = 0;
        while (done < packets.size()) {
            const Burst rest = packets.subspan(done);
            size_t staged = 0;
            while (staged < rest.size() && link_.stager()(staged, rest[staged], target)) ++staged;
            const size_t sent = staged > 0 ? link_.flush(rest.first(staged)) : link_.divert(rest[0], target);
            done += sent;
            if (sent < std::max<size_t>(staged, 1)) break;
        }
        return done;
    }

    Link& link_;
    const AdjacencyTable& table_;
    HoldQueue held_;
};

}  // namespace ipath::inet
