#include "unit/conformance/endpoint.hpp"

namespace ipath::test {

Body numbered(size_t size, size_t number) {
    Body body(size);
    for (size_t i = 0; i < size; ++i) body[i] = uint8_t((number >> i % 2 * 8) + i * 7);
    return body;
}

std::vector<Body> bodies_of(const std::vector<Heard>& packets) {
    std::vector<Body> bodies;
    bodies.reserve(packets.size());
    for (const Heard& packet : packets) bodies.push_back(packet.body);
    return bodies;
}

Endpoint::Endpoint(Port& port, Shape shape) : port{port}, pool{1023, shape.frame_room} {
    DatagramOptions options{.frame_header = frame_header, .mbuf_port = mbuf_port};
    for (size_t queue = 0; queue < shape.queues; ++queue) {
        options.receive_queues.push_back({&receive_gates.emplace_back(port.loop().readers()), pool.get()});
        options.send_queues.push_back({&send_gates.emplace_back(port.loop().readers())});
    }
    options.control_received = [this](const Arrival& arrival, Bytes body) {
        heard_by_control.push_back({arrival, {body.begin(), body.end()}});
    };
    channel = port.open_datagram(options);
    channel->activate(0, test_qkey);
}

const Destination& Endpoint::to(const Endpoint& peer, bool with_grh) {
    const PortAttributes& remote = peer.port.attributes();
    AddressVector path{.dlid = remote.lid};
    if (with_grh) path.global = {port.attributes().gids.front(), remote.gids.front()};
    // A software link tells the other end of a new QP through the loop.
    for (int turn = 0; turn < 8; ++turn) port.loop().turn({});
    return *destinations.emplace_back(channel->make_destination(path, peer.channel->qpn()));
}

const Destination& Endpoint::to(const Gid& group, Lid mlid) {
    const AddressVector path{.dlid = mlid, .global = GlobalRoute{port.attributes().gids.front(), group}};
    for (int turn = 0; turn < 8; ++turn) port.loop().turn({});
    return *destinations.emplace_back(channel->make_destination(path, Qpn::multicast));
}

rte_mbuf* Endpoint::frame(const Body& body, rte_mempool* from) const {
    Body bytes(frame_header, 0xee);
    bytes.insert(bytes.end(), body.begin(), body.end());
    return make_packet(from != nullptr ? from : pool.get(), bytes).release();
}

size_t Endpoint::offer(std::vector<rte_mbuf*>& packets, const Departure& departure, size_t queue) {
    const std::vector departures(max_burst, departure);
    const Gate::Pass pass{send_gates[queue]};
    const size_t taken = channel->sender(queue).send(
        Burst{packets}.first(std::min(packets.size(), max_burst)), departures.data());
    packets.erase(packets.begin(), packets.begin() + ptrdiff_t(taken));
    return taken;
}

void Endpoint::send(std::vector<rte_mbuf*> packets, const Departure& departure, size_t queue) {
    EXPECT_TRUE(
        port.loop().run_until([&] { return offer(packets, departure, queue), packets.empty(); }, patience));
}

void Endpoint::poll(size_t queue) {
    std::array<rte_mbuf*, max_burst> packets;
    std::array<Arrival, max_burst> arrivals;
    const Gate::Pass pass{receive_gates[queue]};
    const size_t count = channel->receiver(queue).receive(packets, arrivals.data());
    for (size_t i = 0; i < count; ++i) {
        const Owned<rte_mbuf> packet{packets[i]};
        const char* fault = "";
        EXPECT_EQ(rte_mbuf_check(packet.get(), 1, &fault), 0) << fault;
        EXPECT_EQ(packet->port, mbuf_port);
        const Body bytes = contents(packet.get());
        heard.push_back({arrivals[i], {bytes.begin() + frame_header, bytes.end()}, queue, packet->ol_flags});
    }
}

std::vector<Heard> Endpoint::hear(size_t count) {
    const auto enough = [&] {
        for (size_t queue = 0; queue < receive_gates.size(); ++queue) poll(queue);
        return heard.size() >= count;
    };
    port.loop().run_until(enough, patience);
    EXPECT_EQ(heard.size(), count);
    heard.resize(count);
    return std::exchange(heard, {});
}

uint64_t Endpoint::counter(const std::string& name) const {
    Tally tally;
    channel->report(tally);
    return tally.at(name);
}

uint64_t Endpoint::drops() const {
    Tally tally;
    channel->report(tally);
    uint64_t sum = 0;
    for (const auto& [name, count] : tally) sum += name.find("_drop_") != std::string::npos ? count : 0;
    return sum;
}

void Conformance::SetUp() {
    pair = GetParam().open();
    const auto active = [this](size_t index) { return port(index).attributes().state == IBV_PORT_ACTIVE; };
    ASSERT_TRUE(eventually([&] { return active(0) && active(1); })) << port(0).why_down();
}

}  // namespace ipath::test
