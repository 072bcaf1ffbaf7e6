#include "datapath/forwarder.hpp"

#include <bit>

#include "ipath/inet/steering.hpp"

#include "datapath/headers.hpp"
#include "datapath/scope.hpp"

namespace ipath::router {
namespace {

using Error = inet::IcmpError::Kind;

struct Scopes {
    Scope source;
    Scope destination;
};

Scopes scopes_of(const rte_mbuf* packet) {
    const auto [destination, family] = key_of(packet);
    if (family == Family::v4) return {scope_of_v4(destination - 4), scope_of_v4(destination)};
    return {scope_of_v6(destination - 16), scope_of_v6(destination)};
}

void count_hop(rte_mbuf* packet) {
    if (family_of(packet) == Family::v4)
        decrement_ttl<Family::v4>(header_of(packet));
    else
        decrement_ttl<Family::v6>(header_of(packet));
}

}  // namespace

void Forwarder::forward(Lane& ingress, Burst packets) {
    const PrefixTrie::Reader routes = fib_.trie.reader();
    std::array<HopId, max_burst> hops;
    const HopId* found = nullptr;
    if (fib_.large.load(std::memory_order_relaxed)) {
        if (family_of(packets[0]) == Family::v6) {
            routes.find_all(std::span{hops}.first(packets.size()),
                            [&](size_t i) { return key_of(packets[i]); });
            found = hops.data();
        } else {
            for (const rte_mbuf* packet : packets) __builtin_prefetch(routes.root_of(key_of(packet)));
        }
    }
    if (!ingress.clamps_mss.load(std::memory_order_relaxed)) [[likely]] {
        const size_t done = forward_run(routes, packets, found);
        if (done == packets.size()) [[likely]]
            return;
        packets = packets.subspan(done);
    }
    for (rte_mbuf* packet : packets) forward_one(routes, ingress, packet);
    flush();
}

// Returns how many it took. If that is all of them, they leave in the array that they came in.
inline size_t Forwarder::forward_run(const PrefixTrie::Reader& routes, Burst packets, const HopId* found) {
    const PrefixTrie::Key first = key_of(packets[0]);
    const NextHop& hop = fib_.hops[raw(found != nullptr ? found[0] : routes.find(first))];
    if (hop.egress == PortId::none) return 0;
    Lane& egress = *lanes_[hop.egress];
    if (!egress.is_direct()) return 0;

    std::array<const inet::Adjacency*, max_burst> next_hops;
    const Run run{routes, fib_.hops.data(), &hop, egress.mtu.load(std::memory_order_relaxed), found};
    const size_t count = run_functions_[raw(first.family)](run, packets, next_hops.data());
    if (count == packets.size()) [[likely]]
        egress.forward(packets, next_hops.data());
    else
        for (size_t i = 0; i < count; ++i) stage(egress, packets[i], next_hops[i]);
    return count;
}

[[gnu::always_inline]] inline void Forwarder::forward_one(const PrefixTrie::Reader& routes, Lane& ingress,
                                                          rte_mbuf* packet) {
    const bool ordinary = family_of(packet) == Family::v4
                              ? is_ordinary<Family::v4>(packet, header_of(packet))
                              : is_ordinary<Family::v6>(packet, header_of(packet));
    if (!ordinary && !admit(ingress, packet)) return;
    const NextHop& hop = resolve(routes, packet);
    if (hop.egress == PortId::none) [[unlikely]]
        return end_here(ingress, packet, hop);
    if (!ordinary && !may_leave_link(ingress, packet)) return;

    Lane& egress = *lanes_[hop.egress];
    if (egress.tx == nullptr) [[unlikely]] {
        packet->port = raw(ingress.port);
        return stage(egress, packet, nullptr);
    }
    for (Lane* lane : {&ingress, &egress})
        if (lane->clamps_mss.load(std::memory_order_relaxed) &&
            clamp_mss(packet, lane->mtu.load(std::memory_order_relaxed))) [[unlikely]]
            lane->flow.add(Flow::mss_clamped);
    if (packet->pkt_len > egress.mtu.load(std::memory_order_relaxed) &&
        !fits_anyway(ingress, egress, packet, hop.adjacency)) [[unlikely]]
        return;
    count_hop(packet);
    stage(egress, packet, hop.adjacency);
}

// They are routed again, because the adjacency that the other worker saw was good only for its burst.
void Forwarder::forward_for_others(Lane& egress, Burst packets) {
    const PrefixTrie::Reader routes = fib_.trie.reader();
    for (rte_mbuf* packet : packets) {
        if (Lane* ingress = lanes_[PortId(packet->port)])
            forward_one(routes, *ingress, packet);
        else
            egress.drop(packet, Drop::port_closed);
    }
    flush();
}

void Forwarder::send_own(Lane& egress, std::span<const Outgoing> packets) {
    const NextHop on_link{.egress = egress.port};
    for (Outgoing outgoing : packets) {
        const NextHop& hop = outgoing.on_link ? on_link : resolve(outgoing.packet);
        if (hop.egress != egress.port) {  // The route has changed since control chose this port.
            rte_pktmbuf_free(outgoing.packet);
            egress.flow.add(Flow::originated_lost);
            continue;
        }
        const bool sent = egress.transmit({&outgoing.packet, 1}, &hop.adjacency) == 1;
        egress.flow.add(sent ? Flow::originated : Flow::originated_lost);
    }
}

inline void Forwarder::stage(Lane& egress, rte_mbuf* packet, const inet::Adjacency* next_hop) {
    if (egress.stage(packet, next_hop)) waiting_[waiting_count_++] = &egress;
}

void Forwarder::flush() {
    for (Lane* lane : std::span{waiting_}.first(std::exchange(waiting_count_, 0))) lane->flush();
}

[[gnu::always_inline]] inline const NextHop& Forwarder::resolve(const PrefixTrie::Reader& routes,
                                                                const rte_mbuf* packet) const {
    const NextHop& hop = fib_.hops[raw(routes.find(key_of(packet)))];
    return hop.action == Action::multipath ? choose_path(hop, packet) : hop;
}

const NextHop& Forwarder::resolve(const rte_mbuf* packet) const {
    return resolve(fib_.trie.reader(), packet);
}

// When a port goes down, its flows are spread over the others, whose own flows stay put.
const NextHop& Forwarder::choose_path(const NextHop& hop, const rte_mbuf* packet) const {
    const uint32_t hash = inet::flow_hash(inet::ether_type_of(header_of(packet)), first_segment(packet));
    const auto is_up = [&](const NextHop& path) {
        return lanes_[path.egress]->up.load(std::memory_order_relaxed);
    };
    // The top bits have already chosen the receive queue.
    const NextHop& first_choice = hop.paths[inet::queue_for(std::rotl(hash, 16), hop.path_count)];
    if (is_up(first_choice)) [[likely]]
        return first_choice;
    const std::span paths{hop.paths, hop.path_count};
    uint32_t skip = inet::queue_for(std::rotl(hash, 24), std::ranges::count_if(paths, is_up));
    for (const NextHop& path : paths)
        if (is_up(path) && skip-- == 0) return path;
    return first_choice;
}

bool Forwarder::admit(Lane& ingress, rte_mbuf* packet) {
    const auto drop = [&](Drop reason) {
        ingress.drop(packet, reason);
        return false;
    };
    if (const auto fault = check_header(packet)) return drop(*fault);
    const auto [source, destination] = scopes_of(packet);
    if (source != Scope::global && source != Scope::link_local) return drop(Drop::martian_source);
    if (destination == Scope::martian) return drop(Drop::martian_destination);
    if (destination == Scope::multicast) return drop(Drop::multicast);
    if (family_of(packet) == Family::v4) {
        if (const auto fault = check_options(header_of(packet))) {
            if (fault->reason == Drop::source_route) return drop(fault->reason);  // RFC 7126, 4.3 and 4.4.
            refuse(ingress, packet, fault->reason, {Error::parameter_problem, fault->offset});
            return false;
        }
    }
    // Every link has the same IPv6 link-local prefix, so the route table cannot say whose an address is.
    if (destination == Scope::link_group ||
        (destination == Scope::link_local && family_of(packet) == Family::v6)) {
        deliver(ingress, packet);
        return false;
    }
    return true;
}

bool Forwarder::may_leave_link(Lane& ingress, rte_mbuf* packet) {
    const auto [source, destination] = scopes_of(packet);
    const Family family = family_of(packet);
    if ((packet->ol_flags & inet::link_multicast_flag) != 0)
        ingress.drop(packet, Drop::link_broadcast);  // RFC 1812, 5.3.4.
    else if (source == Scope::link_local && family == Family::v6)
        refuse(ingress, packet, Drop::link_local, {Error::beyond_scope});
    else if (source == Scope::link_local || destination == Scope::link_local)
        ingress.drop(packet, Drop::link_local);
    else if (header_of(packet)[ttl_offset(family)] <= 1)
        refuse(ingress, packet, Drop::ttl_expired, {Error::time_exceeded});
    else
        return true;
    return false;
}

// The packet is longer than the port's MTU, but a connection may take more than that.
bool Forwarder::fits_anyway(Lane& ingress, Lane& egress, rte_mbuf* packet, const inet::Adjacency* next_hop) {
    if (!egress.up.load(std::memory_order_relaxed)) {  // Its MTU is not known yet.
        egress.drop(packet, Drop::egress_down);
        return false;
    }
    const uint32_t limit = egress.tx->mtu_towards(packet, next_hop);
    if (packet->pkt_len <= limit) return true;
    if (may_fragment(packet)) {
        flush();  // Earlier packets leave first.
        count_hop(packet);
        egress.forward_in_fragments(packet, next_hop, limit);
        return false;
    }
    egress.drops.add(Drop::packet_too_big);
    if (!punts_.complain(packet, ingress.port, {Error::too_big, limit})) rte_pktmbuf_free(packet);
    return false;
}

void Forwarder::end_here(Lane& ingress, rte_mbuf* packet, const NextHop& hop) {
    if (hop.action == Action::local) return deliver(ingress, packet);
    if (hop.action == Action::blackhole) return ingress.drop(packet, Drop::blackhole);
    if (hop.action != Action::broadcast) return refuse(ingress, packet, Drop::no_route, {Error::no_route});
    if (hop.owner != ingress.port) return ingress.drop(packet, Drop::directed_broadcast);  // RFC 2644.
    packet->ol_flags |= inet::link_multicast_flag;
    deliver(ingress, packet);
}

void Forwarder::deliver(Lane& ingress, rte_mbuf* packet) {
    if (punts_.deliver(packet, ingress.port))
        ingress.flow.add(Flow::local);
    else
        ingress.drop(packet, Drop::local_queue_full);
}

void Forwarder::refuse(Lane& ingress, rte_mbuf* packet, Drop reason, inet::IcmpError error) {
    ingress.drops.add(reason);
    if (!punts_.complain(packet, ingress.port, error)) rte_pktmbuf_free(packet);
}

}  // namespace ipath::router
