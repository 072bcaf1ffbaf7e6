#pragma once

#include <benchmark/benchmark.h>
#include <rte_cycles.h>

#include "ipath/core/temporary_folder.hpp"
#include "ipath/fabric/port_registry.hpp"
#include "ipath/ipoib/interface.hpp"

// Both ends of a link on one core, which shows what the code costs with no cache line crossing to another.
namespace ipath::bench {

// Two Active ports back to back, in simulated time.
struct Ports {
    Ports();
    // Throws a SetupError if it never comes true.
    void wait_for(const std::function<bool()>& done, const char* what);

    TemporaryFolder folder;
    ControlLoop loop{ControlLoop::Time::simulated};
    std::shared_ptr<Port> a = open_port(loop, {.target = folder / "lab.sock", .guid = Guid{1}});
    std::shared_ptr<Port> b = open_port(loop, {.target = folder / "lab.sock", .guid = Guid{2}});
    Subscription a_enabled = a->enable();
    Subscription b_enabled = b->enable();
    Owned<rte_mempool> pool = make_pool("bench", 16383, RTE_MBUF_DEFAULT_DATAROOM, SOCKET_ID_ANY);
};

// Hosts 1 and 2, on native interfaces that are up.
struct Hosts : Ports {
    explicit Hosts(ipoib::Mode mode = ipoib::Mode::datagram);

    std::unique_ptr<ipoib::Interface> from;
    std::unique_ptr<ipoib::Interface> to;
};

// One of 198.18.0.0/15.
inline inet::IpAddress host(uint32_t number) {
    const BigEndian<uint32_t> address{0xc612'0000 + number};
    return inet::IpAddress::from_v4(&address);
}

// Fills `room` with new IPv4 packets from host 1, of which only the header is written.
Burst make_packets(rte_mempool* pool, Burst room, const inet::IpAddress& to, uint16_t size);

// Enough packets of a size that their reader, which rests when it keeps up with its writer, never does.
constexpr size_t backlog_of(size_t size) { return size <= 128 ? 2048 : 256; }

// Calls `send` and `receive`, which say how many packets they moved, for a backlog of each in turn.
template <class Send, class Receive>
void time_both_ends(benchmark::State& state, size_t size, Send send, Receive receive) {
    const size_t backlog = backlog_of(size);
    const auto cycles_of = [&](auto end) {
        constexpr size_t most_calls = 100'000'000;
        const uint64_t start = rte_rdtsc();
        for (size_t moved = 0, calls = 0; moved < backlog; moved += end())
            if (++calls == most_calls) throw std::runtime_error{"packets were lost"};
        return double(rte_rdtsc() - start);
    };
    double sending = 0;
    double receiving = 0;
    while (state.KeepRunningBatch(int64_t(backlog))) {
        sending += cycles_of(send);
        receiving += cycles_of(receive);
    }
    state.counters["tx_cycles"] = {sending, benchmark::Counter::kAvgIterations};
    state.counters["rx_cycles"] = {receiving, benchmark::Counter::kAvgIterations};
}

}  // namespace ipath::bench
