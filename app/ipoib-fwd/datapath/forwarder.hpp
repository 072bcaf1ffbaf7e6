#pragma once

#include "datapath/lane.hpp"
#include "datapath/punts.hpp"
#include "datapath/run.hpp"

namespace ipath::router {

// What one worker does with packets, from their IP header on. Call it inside a Gate::Pass.
class Forwarder : Pinned {
public:
    Forwarder(const Fib& fib, const Lanes& lanes, Punts& punts) : fib_{fib}, lanes_{lanes}, punts_{punts} {}

    // Each takes 1 to max_burst packets, and has sent, punted or dropped them all when it returns.
    void forward(Lane& ingress, Burst packets);
    void forward_for_others(Lane& egress, Burst packets);
    void send_own(Lane& egress, std::span<const Outgoing> packets);

    // Where a packet with a checked header goes: never Action::multipath. Control may ask too.
    [[nodiscard]] const NextHop& resolve(const rte_mbuf* packet) const;

private:
    size_t forward_run(const PrefixTrie::Reader& routes, Burst packets, const HopId* found);
    void forward_one(const PrefixTrie::Reader& routes, Lane& ingress, rte_mbuf* packet);
    void stage(Lane& egress, rte_mbuf* packet, const inet::Adjacency* next_hop);
    void flush();

    [[nodiscard]] const NextHop& resolve(const PrefixTrie::Reader& routes, const rte_mbuf* packet) const;
    [[nodiscard]] const NextHop& choose_path(const NextHop& hop, const rte_mbuf* packet) const;

    // Those that return false have disposed of the packet.
    bool admit(Lane& ingress, rte_mbuf* packet);
    bool may_leave_link(Lane& ingress, rte_mbuf* packet);
    bool fits_anyway(Lane& ingress, Lane& egress, rte_mbuf* packet, const inet::Adjacency* next_hop);
    void end_here(Lane& ingress, rte_mbuf* packet, const NextHop& hop);
    void deliver(Lane& ingress, rte_mbuf* packet);
    void refuse(Lane& ingress, rte_mbuf* packet, Drop reason, inet::IcmpError error);

    const Fib& fib_;
    const Lanes& lanes_;
    Punts& punts_;
    std::array<RunFunction, 2> run_functions_{choose_run_function(inet::Family::v4),
                                              choose_run_function(inet::Family::v6)};
    size_t waiting_count_ = 0;
    std::array<Lane*, max_burst> waiting_;  // Lanes with staged packets.
};

}  // namespace ipath::router
