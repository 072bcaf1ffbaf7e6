#include "datapath/lane.hpp"

#include <rte_cycles.h>
#include <rte_pause.h>

#include "datapath/headers.hpp"

namespace ipath::router {
namespace {

constexpr uint64_t patience_us = 50;

}  // namespace

// A port that has used up its patience gets no more until it has taken a whole burst, so that it costs the
// other ports nothing for as long as it is stuck.
size_t Lane::insist(Burst packets, const inet::Adjacency* const* next_hops, size_t taken) {
    const uint64_t deadline = rte_get_tsc_cycles() + rte_get_tsc_hz() * patience_us / 1'000'000;
    while (taken < packets.size() && !stalled_ && up.load(std::memory_order_relaxed)) {
        rte_pause();
        stalled_ = rte_get_tsc_cycles() > deadline;
        taken += offer(packets.subspan(taken), next_hops + taken);
    }
    rte_pktmbuf_free_bulk(packets.data() + taken, packets.size() - taken);
    return taken;
}

Drop Lane::why_refused() const {
    if (tx == nullptr) return Drop::handoff_full;
    return up.load(std::memory_order_relaxed) ? Drop::egress_full : Drop::egress_down;
}

void Lane::forward_in_fragments(rte_mbuf* packet, const inet::Adjacency* next_hop, uint32_t limit) {
    std::array<rte_mbuf*, max_fragments> room;
    const Burst fragments = make_fragments(packet, room, limit, pool);
    if (fragments.empty()) return drop(packet, Drop::cannot_fragment);
    rte_pktmbuf_free(packet);

    std::array<const inet::Adjacency*, max_fragments> next_hops;
    next_hops.fill(next_hop);
    if (transmit(fragments, next_hops.data()) < fragments.size()) return drops.add(why_refused());
    flow.add(Flow::forwarded);
    flow.add(Flow::fragmented);
}

}  // namespace ipath::router
