// The time and memory to set up some neighbours or groups, and ten times as many. Both ends' are counted.

#include "ipath/ipoib/address.hpp"

#include "../memory.hpp"
#include "rig.hpp"

namespace ipath::bench {
namespace {

// `grow` adds to fresh hosts, and returns whatever keeps that in place.
template <class Grow>
void time_growth(benchmark::State& state, Grow grow) {
    Hosts hosts;
    const double before = mebibytes_allocated();
    decltype(grow(hosts)) kept;
    while (state.KeepRunning()) kept = grow(hosts);
    state.counters["MiB"] = mebibytes_allocated() - before;
}

// Until each has a path. They are permanent entries, each with a QPN of its own on the far port.
void scale_neighbors(benchmark::State& state) {
    time_growth(state, [count = uint32_t(state.range())](Hosts& hosts) {
        auto address = ipoib::HardwareAddress::of(hosts.to->link_address());
        std::vector<inet::NeighborHandle> handles;
        for (uint32_t number = 3; handles.size() < count; ++number) {
            address.qpn = Qpn{raw(address.qpn.get()) + 1};
            hosts.from->set_neighbor(host(number), address.link_address());
            handles.push_back(hosts.from->neighbor(host(number)));
            rte_mbuf* packet = nullptr;
            const inet::Adjacency* next_hop = handles.back().get();
            make_packets(hosts.pool.get(), {&packet, 1}, host(number), 50);
            hosts.wait_for([&] { return hosts.from->tx_queue(0).send({&packet, 1}, &next_hop) == 1; },
                           "room");
            if (number % max_burst != 0) continue;
            hosts.loop.run_for(2ms);
            hosts.to->rx_queue(0).receive({&packet, 1});  // Which drops them, since no such QP is there.
        }
        hosts.loop.run_for(10ms);
        const auto has_path = [](const ipoib::PathEntry& entry) { return entry.path.has_value(); };
        if (std::ranges::count_if(hosts.from->paths(), has_path) < count) throw std::runtime_error{"no path"};
        return handles;
    });
}

// Until the SA has made each.
void scale_groups(benchmark::State& state) {
    time_growth(state, [count = uint32_t(state.range())](Hosts& hosts) {
        std::vector<Subscription> memberships;
        while (memberships.size() < count) {
            const BigEndian<uint32_t> group{uint32_t(0xefc0'0000 + memberships.size())};  // 239.192/14
            memberships.push_back(hosts.from->join(inet::IpAddress::from_v4(&group)));
        }
        const auto is_joined = [](const ipoib::GroupEntry& entry) { return entry.path.has_value(); };
        for (int seconds = 0; !std::ranges::all_of(hosts.from->groups(), is_joined); ++seconds) {
            if (seconds == 60) throw std::runtime_error{"a group was not joined"};
            hosts.loop.run_for(seconds == 0 ? 2ms : 1s);
        }
        return memberships;
    });
}

BENCHMARK(scale_neighbors)->Arg(1600)->Arg(16'000)->Iterations(1)->Unit(benchmark::kMillisecond);
BENCHMARK(scale_groups)->Arg(400)->Arg(4000)->Iterations(1)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace ipath::bench
