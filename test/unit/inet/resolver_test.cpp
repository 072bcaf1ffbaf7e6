#include "ipath/inet/resolver.hpp"

#include <list>

#include <gtest/gtest.h>

#include "ipath/core/error.hpp"

#include "packets.hpp"

namespace ipath::inet {
namespace {

struct Station;

// A broadcast link that takes a millisecond.
struct Wire {
    ControlLoop loop{ControlLoop::Time::simulated};
    std::vector<Station*> stations;
    std::list<Timer> in_flight;
    size_t link_size = 6;
};

struct Station final : ResolverLink {
    Station(Wire& wire, uint8_t number, const std::vector<Prefix>& addresses, size_t capacity = 4096,
            const ResolverOptions& options = {})
        : wire{wire}, table{wire.loop, capacity}, resolver{wire.loop, table, *this, options} {
        wire.stations.push_back(this);
        become(number);
        resolver.set_addresses(addresses);
        resolver.set_link_up(true);
    }

    void become(uint8_t number) {
        address = {{2, 0, 0, 0, 0, number}, uint8_t(wire.link_size)};
        resolver.set_identity(address, link_local_from_mac({2, 0, 0, 0, 0, number}));
    }
    void send(const std::function<bool(const Station&)>& hears, EtherType type, Bytes packet) {
        if (mute) return;
        const auto deliver = [this, hears, type, copy = Packet{} + packet] {
            for (Station* other : wire.stations)
                if (other != this && hears(*other)) other->resolver.receive(type, copy);
        };
        wire.in_flight.emplace_back(wire.loop, deliver).start(1ms);
    }
    void send_unicast(const LinkAddress& to, EtherType type, Bytes packet) override {
        ++unicasts;
        last = Packet{} + packet;
        if (!path_broken) send([to](const Station& other) { return other.address == to; }, type, packet);
    }
    void send_multicast(const IpAddress& group, EtherType type, Bytes packet) override {
        ++multicasts;
        last = Packet{} + packet;
        send([group](const Station& other) { return group.is_v4() || other.groups.contains(group); }, type,
             packet);
    }
    Subscription join(const IpAddress& group) override {
        return Subscription{[this, joined = groups.emplace(group, 0)] { groups.erase(joined); }};
    }
    void publish(Adjacency& neighbor, const LinkAddress& link) override {
        table.set_target(neighbor, link.bytes[5]);
    }
    void suspect(Adjacency& /*neighbor*/, const LinkAddress& /*link*/) override { path_broken = false; }
    [[nodiscard]] bool is_impaired() const override { return impaired; }

    // What a transmit queue does for a packet. A resolved target is the neighbour's number.
    Target use(const IpAddress& to) {
        const Adjacency* adjacency = table.find(to);
        const Target target = adjacency == nullptr ? unresolved_target : adjacency->use();
        if (target == unresolved_target) resolver.resolve(to);
        return target;
    }
    [[nodiscard]] uint64_t count(const std::string& name) const {
        Tally tally;
        resolver.report(tally);
        return tally.at(name);
    }

    Wire& wire;
    LinkAddress address{};
    bool mute = false;
    bool path_broken = false;
    bool impaired = false;
    unsigned unicasts = 0;
    unsigned multicasts = 0;
    Packet last;
    std::multimap<IpAddress, int> groups;
    AdjacencyTable table;
    Resolver resolver;
};

// Each story is told for ARP and for ND, on Ethernet and on IPoIB.
struct Resolving : testing::TestWithParam<std::tuple<bool, size_t>> {
    Resolving() {
        run_for(5s);
        a.unicasts = a.multicasts = 0;
    }

    static IpAddress at(unsigned number) {
        IpAddress address = std::get<0>(GetParam()) ? host(0) : ip("2001:db8::");
        store(&address.bytes[14], BigEndian{uint16_t(number)});
        return address;
    }
    static std::vector<Prefix> on_link(unsigned number) {
        return {{at(number), uint8_t(at(0).is_v4() ? 16 : 64)}};
    }

    void run_for(Duration span) { wire.loop.run_for(span); }
    // Sends to b every 10 ms, and says for how long that found `target`.
    Duration keep_sending(Duration span, Target target) {
        Duration found{};
        for (; span > 0s; span -= 10ms, run_for(10ms)) found += a.use(at(3)) == target ? 10ms : 0ms;
        return found;
    }

    Wire wire{.link_size = std::get<1>(GetParam())};
    Station a{wire, 2, on_link(2)};
    Station b{wire, 3, on_link(3)};
};
INSTANTIATE_TEST_SUITE_P(Links, Resolving, testing::Combine(testing::Bool(), testing::Values(6, 20)));

TEST_P(Resolving, OneRequestTeachesBothEndsAndNoBystander) {
    const Station c{wire, 4, on_link(4)};
    EXPECT_EQ(a.use(at(3)), unresolved_target);
    run_for(3ms);
    EXPECT_EQ(a.use(at(3)), 3U);
    EXPECT_EQ(b.use(at(2)), 2U);
    EXPECT_EQ(a.multicasts, 1U);
    EXPECT_TRUE(c.resolver.neighbors().empty());
}

TEST_P(Resolving, OnlyANeighborInUseIsProbedAndTrafficFlowsMeanwhile) {
    EXPECT_EQ(keep_sending(31s, 3), 31s - 10ms);
    EXPECT_EQ(a.unicasts, 6U);
    EXPECT_EQ(a.multicasts, 1U);
    run_for(4min);
    EXPECT_EQ(a.unicasts, 7U);
    EXPECT_EQ(a.resolver.neighbors().at(0).state, "stale");
    run_for(2min);
    EXPECT_EQ(a.table.size(), 0U);
}

TEST_P(Resolving, ASilentChangeOfAddressIsFollowedWithinTenSeconds) {
    keep_sending(20ms, 3);
    b.mute = true;
    b.become(9);
    keep_sending(3s, 3);
    b.mute = false;
    EXPECT_GT(keep_sending(7s, 9), 2s);
    EXPECT_EQ(a.count("neighbor_failed"), 0U);
}

TEST_P(Resolving, TheLinkIsToldWhenAProbeIsLost) {
    keep_sending(20ms, 3);
    a.path_broken = true;
    EXPECT_EQ(keep_sending(6500ms, 3), 6500ms);
    EXPECT_FALSE(a.path_broken);
    EXPECT_EQ(a.resolver.neighbors().at(0).state, "reachable");
}

TEST_P(Resolving, NoKnownNeighborFailsWhileTheLinkIsImpaired) {
    keep_sending(20ms, 3);
    a.impaired = b.mute = true;
    EXPECT_EQ(keep_sending(30s, 3), 30s);
    a.impaired = false;
    EXPECT_GT(keep_sending(6s, failed_target), 0s);
}

TEST_P(Resolving, SilenceIsRememberedUntilTheNeighborAnnouncesItself) {
    a.use(at(5));
    run_for(3100ms);
    EXPECT_EQ(a.use(at(5)), failed_target);
    EXPECT_EQ(a.multicasts, 3U);
    const Station late{wire, 5, on_link(5)};
    run_for(2ms);
    EXPECT_EQ(a.use(at(5)), 5U);
    run_for(10s);
    EXPECT_EQ(late.count("resolver_announcements_sent"), 2 * 3U) << "its address and its link-local one";
}

TEST_P(Resolving, AnAddressThatMovesIsFollowedAtOnce) {
    Station standby{wire, 4, on_link(4)};
    keep_sending(4s, 3);
    b.resolver.set_addresses({});
    standby.resolver.set_addresses(on_link(3));
    run_for(2ms);
    EXPECT_EQ(a.use(at(3)), 4U);
    EXPECT_EQ(b.groups.size(), 2U) << "all nodes, and its link-local address's";
}

TEST_P(Resolving, NothingFailsWhileTheLinkIsDownAndComingUpAsksAtOnce) {
    a.resolver.set_link_up(false);
    EXPECT_EQ(keep_sending(10500ms, unresolved_target), 10500ms);
    EXPECT_EQ(a.multicasts, 0U);
    a.resolver.set_link_up(true);
    run_for(3ms);
    EXPECT_EQ(a.use(at(3)), 3U);
}

TEST_P(Resolving, APinnedNeighborIsSoughtUntilItAnswers) {
    b.mute = true;
    const NeighborHandle gateway = a.resolver.neighbor(at(3));
    run_for(20s);
    EXPECT_EQ(gateway->target, unresolved_target);
    b.mute = false;
    run_for(10min);
    EXPECT_EQ(gateway->target, 3U);
}

TEST_P(Resolving, APermanentEntryIsNeitherProbedNorOverridden) {
    a.resolver.set_neighbor(at(3), LinkAddress{{2, 0, 0, 0, 0, 7}, a.address.size});
    b.become(9);
    EXPECT_EQ(keep_sending(20s, 7), 20s);
    EXPECT_EQ(a.unicasts + a.multicasts, 0U);
    a.resolver.set_neighbor(at(3), std::nullopt);
    EXPECT_EQ(keep_sending(20ms, 9), 10ms);
    EXPECT_THROW(a.resolver.set_neighbor(at(3), LinkAddress{{2}, 8}), SetupError);
}

TEST_P(Resolving, AFloodEvictsOnlyIdleNeighbors) {
    Station small{wire, 4, on_link(4), 16, {.limits = {.unanswered = 100}}};
    const Station idle{wire, 5, on_link(5)};
    const NeighborHandle pinned = small.resolver.neighbor(at(2));
    small.use(at(3));
    small.use(at(5));
    for (unsigned tick = 0; tick < 2500; ++tick) {
        run_for(10ms);
        if (tick > 1500) small.use(at(100 + tick));
        ASSERT_EQ(small.use(at(3)), 3U);
        ASSERT_EQ(pinned->target, 2U);
        ASSERT_LE(small.table.size(), 16U);
    }
    EXPECT_EQ(small.count("neighbor_evicted"), 1U);
    EXPECT_GT(small.count("neighbor_table_full"), 0U);
}

TEST_P(Resolving, RequestsAndAnswersAreBounded) {
    Station limited{wire, 4, on_link(4), 4096, {.limits = {.unanswered = 10}, .answers_per_second = 5}};
    for (unsigned number = 100; number < 200; ++number) limited.use(at(number));
    EXPECT_EQ(limited.multicasts, 10U);
    EXPECT_EQ(limited.count("neighbor_too_many_unanswered"), 90U);
    a.use(at(4));
    for (int i = 0; i < 20; ++i)
        limited.resolver.receive(at(0).is_v4() ? EtherType::arp : EtherType::ipv6, a.last);
    EXPECT_EQ(limited.unicasts, 5U);
}

TEST_P(Resolving, ADuplicateOfOurAddressIsCountedAndNotLearned) {
    const Station twin{wire, 4, on_link(2)};
    run_for(2ms);
    EXPECT_EQ(a.count("resolver_address_conflicts"), 1U);
    EXPECT_TRUE(a.resolver.neighbors().empty());
}

TEST(Resolver, FollowsTheRulesOfEachProtocol) {
    Wire wire;
    const IpAddress us = ip("2001:db8::2");
    const IpAddress peer = ip("2001:db8::3");
    Station a{wire, 2, {{us, 64}, {host(2), 16}}, 16, {.router = true}};
    const auto link = [](uint8_t first, uint8_t last) { return LinkAddress{{first, 0, 0, 0, 0, last}, 6}; };
    const auto hear = [&](const NdMessage& message) { a.resolver.receive(EtherType::ipv6, message.build()); };

    hear({NdType::neighbor_solicitation, {}, solicited_node_group(us), us});
    const uint8_t flags = NdMessage::router_flag | NdMessage::override_flag;
    EXPECT_EQ(NdMessage::parse(a.last, 6),
              (NdMessage{NdType::neighbor_advertisement, us, all_nodes, us, flags, a.address}));

    hear({NdType::neighbor_solicitation, peer, us, us, 0, link(2, 3)});
    hear({NdType::neighbor_advertisement, peer, us, peer, NdMessage::solicited_flag, link(2, 4)});
    EXPECT_EQ(a.use(peer), 3U) << "it did not ask to override";

    const auto ask = [&](const LinkAddress& from, const IpAddress& sender) {
        a.unicasts = 0;
        a.resolver.receive(EtherType::arp,
                           ArpMessage{ArpMessage::Operation::request, from, sender, {}, host(2)}.build());
        return a.unicasts == 1;
    };
    EXPECT_TRUE(ask(link(2, 5), unspecified_v4));
    EXPECT_TRUE(ask(link(2, 5), ip("198.18.0.1")));
    EXPECT_FALSE(ask(link(1, 5), host(5)));
    EXPECT_FALSE(ask(link(2, 5), host(0xffff)));
    EXPECT_FALSE(ask(link(2, 5), all_hosts));
    EXPECT_EQ(a.count("resolver_malformed"), 3U);
    EXPECT_EQ(a.resolver.neighbors().size(), 1U) << "none of those is a neighbour";
}

}  // namespace
}  // namespace ipath::inet
