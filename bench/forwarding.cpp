// The router's forwarding pass alone: from a burst of received packets to the call that sends them.

#include <benchmark/benchmark.h>

#include "control/route_table.hpp"
#include "datapath/forwarder.hpp"
#include "datapath/headers.hpp"

namespace ipath::router {
namespace {

// It leaves the packets alone, so that they can be forwarded again.
struct Sink final : inet::TxQueue {
    size_t send(Burst packets, const inet::Adjacency* const*) override { return packets.size(); }
    uint32_t mtu_towards(const rte_mbuf*, const inet::Adjacency*) override { return 0; }
};

// A 46-byte packet for host `host` of subnet `subnet`.
inet::IpAddress write_packet(rte_mbuf* packet, Family family, uint8_t subnet, uint8_t host) {
    packet->pkt_len = packet->data_len = 46;
    if (family == Family::v4) {
        packet->packet_type = RTE_PTYPE_L3_IPV4;
        inet::Ipv4Header ip{
            0x45, 0, 46, 0, 0, 255, inet::Protocol::udp, 0, {198, 19, 0, 1}, {198, 18, subnet, host}};
        ip.checksum = inet::internet_checksum(bytes_of(ip));
        store(header_of(packet), ip);
    } else {
        packet->packet_type = RTE_PTYPE_L3_IPV6;
        inet::IpAddress address{{0x20, 0x01, 0x0d, 0xb8, 0, 0, 0, subnet}};
        address.bytes.back() = host;
        store(header_of(packet),
              inet::Ipv6Header{0x6000'0000, 6, inet::Protocol::udp, 255, address, address});
    }
    return inet::destination_of(packet);
}

template <Family family>
void forward(benchmark::State& state) {
    const auto ports = uint8_t(state.range(0));
    const auto hosts = uint8_t(state.range(1));
    ControlLoop loop;
    RouteTable table{loop, nullptr};
    Sink sink;
    std::vector<Lane> all_lanes(ports);
    Lanes lanes;
    for (uint16_t port = 0; Lane & lane : all_lanes) {
        lane.tx = &sink;
        lane.mtu = 1500;
        lanes.publish(lane.port = PortId{port++}, &lane);
    }
    Punts punts;
    Forwarder forwarder{table.fib(), lanes, punts};

    const auto pool = make_pool("bench", max_burst, RTE_MBUF_DEFAULT_DATAROOM, SOCKET_ID_ANY);
    std::array<rte_mbuf*, max_burst> packets{};
    for (size_t i = 0; i < packets.size(); ++i) {
        packets[i] = rte_pktmbuf_alloc(pool.get());
        table.set({write_packet(packets[i], family, i % ports, i % hosts), family == Family::v4 ? 24 : 64},
                  Origin::connected, {.paths = {{PortId(i % ports)}}});
    }
    constexpr size_t rounds = 250;  // Then the TTL is nearly spent.
    while (state.KeepRunningBatch(rounds * max_burst)) {
        for (size_t i = 0; i < packets.size(); ++i) write_packet(packets[i], family, i % ports, i % hosts);
        for (size_t round = 0; round < rounds; ++round) forwarder.forward(all_lanes[0], packets);
    }
    int64_t forwarded = 0;
    for (const Lane& lane : all_lanes) forwarded += int64_t(lane.flow[Flow::forwarded]);
    if (forwarded != state.iterations()) state.SkipWithError("packets were dropped");
    state.SetItemsProcessed(forwarded);
}

void cases(benchmark::internal::Benchmark* benchmark) {
    benchmark->ArgNames({"ports", "hosts"})->Args({1, 1})->Args({1, 64})->Args({4, 64});
}
BENCHMARK(forward<Family::v4>)->Apply(cases);
BENCHMARK(forward<Family::v6>)->Apply(cases);

}  // namespace
}  // namespace ipath::router
