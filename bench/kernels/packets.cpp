// A packet's way, layer by layer: a record ring, a datagram channel, and the native API. Sizes are of what
// each is given. The last two include the making and freeing of mbufs.

#include "ipath/ipath_pmd/link/record_ring.hpp"
#include "ipath/ipath_pmd/port/datagram_channel.hpp"
#include "ipath/ipoib/address.hpp"

#include "rig.hpp"

namespace ipath::bench {
namespace {

constexpr size_t usual_burst = 32;

size_t free_all(Burst packets) {
    rte_pktmbuf_free_bulk(packets.data(), packets.size());
    return packets.size();
}

void ring(benchmark::State& state) {
    const auto size = uint32_t(state.range());
    const auto memory = std::make_unique<RingMemory>();
    std::atomic<bool> broken{false};
    RingWriter writer{*memory, nullptr, broken};
    RingReader reader{*memory, nullptr, broken};
    std::vector<uint8_t> packet(size);
    store(&packet[offsetof(Lrh, words)], BigEndian{uint16_t((size + icrc_size) / 4)});

    const auto write = [&] {
        size_t count = 0;
        for (uint8_t* record = nullptr; count < usual_burst && (record = writer.push(size)) != nullptr;
             ++count)
            std::memcpy(record, packet.data(), size);
        writer.flush();
        return count;
    };
    const auto read = [&] {
        size_t count = 0;
        auto copy = [&](Bytes record) {
            std::memcpy(packet.data(), record.data(), record.size());
            return ++count < usual_burst ? Verdict::more : Verdict::enough;
        };
        if (reader.has_packets()) reader.drain(copy);
        return count;
    };
    time_both_ends(state, size, write, read);
}
BENCHMARK(ring)->ArgName("size")->Arg(84)->Arg(1520);

void datagram_channel(benchmark::State& state) {
    const auto size = uint16_t(state.range());
    Ports ports;
    Gate sending{ports.loop.readers()};
    Gate receiving{ports.loop.readers()};
    const auto from = ports.a->open_datagram({.send_queues = {{&sending}}});
    const auto to = ports.b->open_datagram({.receive_queues = {{&receiving, ports.pool.get()}}});
    for (DatagramChannel* channel : {from.get(), to.get()}) channel->activate(0, Qkey{1});
    ports.loop.run_for(10ms);
    const auto destination = from->make_destination({.dlid = ports.b->attributes().lid}, to->qpn());

    std::array<Departure, usual_burst> departures{};
    departures.fill({destination.get(), ipoib::tag_of(inet::EtherType::ipv4)});
    std::array<Arrival, usual_burst> arrivals{};
    std::array<rte_mbuf*, usual_burst> room{};
    const auto send = [&] {
        const Gate::Pass pass{sending};
        return from->sender(0).send(make_packets(ports.pool.get(), room, host(2), size), departures.data());
    };
    const auto receive = [&] {
        const Gate::Pass pass{receiving};
        return free_all(Burst{room}.first(to->receiver(0).receive(room, arrivals.data())));
    };
    time_both_ends(state, size, send, receive);
}
BENCHMARK(datagram_channel)->ArgName("size")->Arg(50)->Arg(1486);

void native(benchmark::State& state) {
    const auto size = uint16_t(state.range(0));
    Hosts hosts;
    std::vector<rte_mbuf*> room(state.range(1));
    const std::vector<const inet::Adjacency*> no_next_hops(room.size());
    inet::TxQueue& tx = hosts.from->tx_queue(0);
    inet::RxQueue& rx = hosts.to->rx_queue(0);
    const auto send = [&](Burst burst) {
        const size_t sent =
            tx.send(make_packets(hosts.pool.get(), burst, host(2), size), no_next_hops.data());
        free_all(burst.subspan(sent));
        return sent;
    };
    const auto receive = [&] { return free_all(Burst{room}.first(rx.receive(room))); };

    send(Burst{room}.first(1));
    hosts.wait_for([&] { return receive() > 0; }, "ARP");
    time_both_ends(state, size, [&] { return send(room); }, receive);
}
BENCHMARK(native)->ArgNames({"size", "burst"})->ArgsProduct({{50, 1486}, {1, 4, 32, 256}});

}  // namespace
}  // namespace ipath::bench
