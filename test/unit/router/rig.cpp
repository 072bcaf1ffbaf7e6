#include "rig.hpp"

#include "ipath/core/error.hpp"

namespace ipath::router {

using inet::IpAddress;

void fix_checksum(Packet& ipv4) {
    auto& ip = *reinterpret_cast<inet::Ipv4Header*>(ipv4.data());
    ip.checksum = 0;
    ip.checksum = inet::internet_checksum(Bytes{ipv4}.first(std::clamp<size_t>(ip.size(), 20, ipv4.size())));
}

Packet Datagram::bytes() const {
    const IpAddress source = IpAddress::parse(from);
    const IpAddress destination = IpAddress::parse(to);
    Packet packet;
    const auto add = [&](Bytes part) { packet.insert(packet.end(), part.begin(), part.end()); };
    if (!source.is_v4()) {
        add(bytes_of(
            inet::Ipv6Header{0x6000'0000, uint16_t(payload.size()), protocol, ttl, source, destination}));
        add(payload);
        return packet;
    }
    using Address = std::array<uint8_t, 4>;
    add(bytes_of(inet::Ipv4Header{
        uint8_t(0x45 + options.size() / 4), 0, uint16_t(20 + options.size() + payload.size()), 7, flags, ttl,
        protocol, 0, load<Address>(source.wire().data()), load<Address>(destination.wire().data())}));
    add(options);
    add(payload);
    fix_checksum(packet);
    return packet;
}

Datagram echo_request(const std::string& from, const std::string& to) {
    const IpAddress source = IpAddress::parse(from);
    const bool v4 = source.is_v4();
    Packet message{uint8_t(v4 ? 8 : 128), 0, 0, 0, 0, 1, 0, 2, 'p', 'i', 'n', 'g'};
    store(&message[2],
          BigEndian<uint16_t>{v4 ? inet::internet_checksum(message)
                                 : inet::icmpv6_checksum(source, IpAddress::parse(to), message)});
    return {.from = from,
            .to = to,
            .protocol = v4 ? inet::Protocol::icmp : inet::Protocol::icmpv6,
            .payload = message};
}

FakeLink::FakeLink(unsigned rx_queues, unsigned tx_queues, uint32_t mtu, uint8_t number)
    : rx_queues_{rx_queues}, tx_queues_{tx_queues}, mtu_{mtu}, number_{number} {
    while (queues_.size() < std::max(rx_queues, tx_queues)) queues_.emplace_back(*this);
}

void FakeLink::set_up(bool up) {
    up_ = up;
    changed_.emit();
}

IpAddress FakeLink::link_local_address() const {
    return {{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, number_}};
}

inet::NeighborHandle FakeLink::neighbor(const IpAddress& address) {
    const auto kept = std::make_shared<IpAddress>(address);
    return {kept, reinterpret_cast<const inet::Adjacency*>(kept.get())};
}

void FakeLink::set_neighbor(const IpAddress& address, const std::optional<inet::LinkAddress>& link) {
    neighbors_.erase(address);
    if (link) neighbors_.emplace(address, *link);
}

std::vector<inet::NeighborEntry> FakeLink::neighbors() const {
    std::vector<inet::NeighborEntry> entries;
    entries.reserve(neighbors_.size());
    for (const auto& [address, link] : neighbors_) entries.push_back({address, link, "permanent"});
    return entries;
}

FakeLink::Queue::~Queue() {
    for (rte_mbuf* packet : waiting) rte_pktmbuf_free(packet);
}

size_t FakeLink::Queue::receive(Burst room) {
    const size_t count = std::min(room.size(), waiting.size());
    std::copy_n(waiting.begin(), count, room.begin());
    waiting.erase(waiting.begin(), waiting.begin() + ptrdiff_t(count));
    return count;
}

size_t FakeLink::Queue::send(Burst packets, const inet::Adjacency* const* next_hops) {
    link.send_calls += packets.empty() ? 0 : 1;
    const size_t count = link.up_ ? std::min({packets.size(), link.room, link.room_per_call}) : 0;
    link.room -= count;
    for (size_t i = 0; i < count; ++i) {
        const auto* via = reinterpret_cast<const IpAddress*>(next_hops[i]);
        link.sent_.push_back({test::contents(packets[i]), via != nullptr ? to_string(*via) : ""});
        rte_pktmbuf_free(packets[i]);
    }
    return count;
}

uint32_t FakeLink::Queue::mtu_towards(const rte_mbuf*, const inet::Adjacency*) {
    ++link.mtu_questions;
    return std::max(link.mtu_, link.connection_mtu);
}

std::string RouterTest::three_ports(const std::string& more_for_c) {
    return R"([[port]]
name = "a"
device = "a"
addresses = ["198.18.0.1/24", "2001:db8:0::1/64"]
[[port]]
name = "b"
device = "b"
mtu = 1400
addresses = ["198.18.1.1/24", "2001:db8:1::1/64"]
[[port]]
name = "c"
device = "c"
addresses = ["198.18.2.1/24", "2001:db8:2::1/64"]
)" + more_for_c +
           "\n";
}

OpenPort RouterTest::open(const PortConfig& config, unsigned rx_queues, unsigned tx_queues) {
    const Attachment& attachment = config.attachment;
    if (attachment.device == "missing") throw SetupError{"no such device"};
    return {
        .pool = pool_.get(),
        .interface = std::make_unique<FakeLink>(rx_queues, std::min(tx_queues, most_tx_queues_),
                                                attachment.mtu.value_or(1500), config.name[0] - 'a' + 0xa)};
}

void RouterTest::start(const std::string& config, const std::vector<unsigned>& lcores) {
    queued_ = 0;
    drops_.clear();
    router_.emplace(loop_, static_cast<PortOpener&>(*this), lcores);
    apply(config);
}

void RouterTest::TearDown() {
    settle();
    router_->close();
    const Accounts accounts = router_->accounts();
    EXPECT_EQ(accounts.received, queued_);
    EXPECT_EQ(accounts.received, accounts.forwarded + accounts.local + accounts.dropped);
}

rte_mbuf* RouterTest::queue(std::string_view port, const Packet& packet, size_t queue) {
    rte_mbuf* mbuf = pool_.packet(packet);
    mbuf->packet_type = !packet.empty() && packet[0] >> 4 == 6 ? RTE_PTYPE_L3_IPV6 : RTE_PTYPE_L3_IPV4;
    link(port).arrive(mbuf, queue);
    ++queued_;
    return mbuf;
}

void RouterTest::turn_workers() {
    for (int quiet = 0; quiet < 20; ++quiet)
        for (const auto& worker : router_->workers())
            if (worker->turn()) quiet = 0;
}

void RouterTest::settle() {
    turn_workers();
    loop_.turn({});
    turn_workers();
}

std::vector<Packet> RouterTest::sent(std::string_view port) {
    std::vector<Packet> packets;
    for (FakeLink::Sent& one : link(port).take_sent()) packets.push_back(std::move(one.packet));
    return packets;
}

std::map<std::string, uint64_t> RouterTest::new_drops() {
    std::map<std::string, uint64_t> risen;
    for (const RoutedPort* port : router_->ports()) {
        Tally tally;
        port->report(tally);
        for (const auto& [name, count] : tally) {
            if (!name.starts_with("drop_")) continue;
            const std::string key = port->name() + " " + name.substr(5);
            if (const uint64_t before = std::exchange(drops_[key], count); count > before)
                risen[key] = count - before;
        }
    }
    return risen;
}

}  // namespace ipath::router
