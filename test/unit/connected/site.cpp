#include "site.hpp"

namespace ipath::test {
namespace {

// It follows the IP header, and the rest of the packet counts up from its number.
struct Stamp {
    uint32_t number;
    uint32_t queue;
};

inet::Packet stamped(const inet::IpAddress& from, const inet::IpAddress& to, size_t size, Stamp stamp) {
    inet::Packet payload(size - sizeof(inet::Ipv4Header));
    for (size_t i = 0; i < payload.size(); ++i) payload[i] = uint8_t((stamp.number + i) % 251);
    store(payload.data(), stamp);
    return inet::ip_packet(from, to, inet::Protocol{253}, payload);
}

}  // namespace

bool Host::send(const inet::IpAddress& to, size_t size, size_t queue) {
    uint32_t& number = next_to[{to, queue}];
    rte_mbuf* packet = make_packet(pool, stamped(address, to, size, {number, uint32_t(queue)})).release();
    if (packet == nullptr) throw std::runtime_error{"the pool is empty"};
    const inet::Adjacency* next_hop = nullptr;
    if (interface->tx_queue(queue).send({&packet, 1}, &next_hop) == 0) return rte_pktmbuf_free(packet), false;
    ++number;
    return true;
}

void Host::receive() {
    for (size_t queue = 0; queue < interface->rx_queue_count(); ++queue) {
        std::array<rte_mbuf*, 256> room{};
        for (rte_mbuf* packet : Burst{room}.first(interface->rx_queue(queue).receive(room))) {
            const inet::Packet bytes = contents(Owned<rte_mbuf>{packet}.get());
            const auto stamp = load<Stamp>(&bytes.at(sizeof(inet::Ipv4Header)));
            const inet::IpAddress from = inet::source_of(bytes.data());
            EXPECT_TRUE(bytes == stamped(from, inet::destination_of(bytes.data()), bytes.size(), stamp));
            out_of_order +=
                size_t{stamp.number < std::exchange(next_from[{from, stamp.queue}], stamp.number + 1)};
            last_size = bytes.size();
            ++received;
        }
    }
}

size_t Host::connections(Direction direction, std::string_view state) const {
    return std::ranges::count_if(interface->connections(), [&](const ipoib::ConnectionEntry& entry) {
        return entry.direction == direction && entry.state == state;
    });
}

uint32_t Host::mtu_towards(const inet::IpAddress& to) const {
    return interface->tx_queue(0).mtu_towards(make_packet(pool, inet::udp(address, to)).get(), nullptr);
}

Host& Site::add(unsigned number, const HostOptions& options) {
    Host& host = hosts.emplace_back(inet::host(number), pool.get());
    if (options.apart) host.own_loop = std::make_unique<ControlLoop>(ControlLoop::Time::simulated);
    const unsigned port = options.port.value_or(number);
    host.port = ports[port].lock();
    if (!host.port) {
        const PortOptions where{.target = folder / "switch", .guid = Guid{0x1000 + port}};
        host.port =
            std::make_shared<FatefulPort>(open_port(options.apart ? *host.own_loop : loop, where), fate);
        ports[port] = host.port;
    }
    host.interface = ipoib::Interface::open(
        "host" + std::to_string(number), host.port, options.interface,
        {std::vector(options.rx_queues, pool.get()), std::vector(options.tx_queues, SOCKET_ID_ANY)});
    host.interface->set_addresses({{host.address, 16}});
    host.too_big_reports =
        host.interface->on_too_big([&host](const rte_mbuf*, uint32_t mtu) { host.too_big.push_back(mtu); });
    EXPECT_TRUE(run_until([&] { return host.interface->is_up(); })) << host.interface->why_down();
    return host;
}

void Site::kill(Host& host) {
    const auto usual = std::exchange(fate, [](Mad&) { return std::vector<Duration>{}; });
    hosts.remove_if([&](const Host& each) { return &each == &host; });
    fate = usual;
}

void Site::step() {
    loop.run_for(1ms);
    while (fabric.forward() > 0) {
    }
    for (Host& host : hosts) {
        if (host.frozen) continue;
        if (host.own_loop) host.own_loop->run_for(1ms);
        host.receive();
    }
    while (fabric.forward() > 0) {
    }
}

void Site::run_for(Duration span) {
    std::ignore = run_until([] { return false; }, span);
}

bool Site::run_until(const std::function<bool()>& done, Duration limit) {
    for (const Instant end = loop.now() + limit; !done(); step())
        if (loop.now() >= end) return false;
    return true;
}

bool Site::delivers(Host& from, Host& to, size_t size) {
    const size_t before = to.received;
    return from.send(to, size) && run_until([&] { return to.received > before; }, 5s) && to.last_size == size;
}

}  // namespace ipath::test
