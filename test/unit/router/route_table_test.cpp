#include "control/route_table.hpp"

#include <fstream>
#include <random>
#include <thread>

#include <gtest/gtest.h>

#include "ipath/core/error.hpp"

namespace ipath::router {
namespace {

using inet::IpAddress;
using inet::Prefix;

Target out_of(unsigned port) { return {.paths = {{.port = PortId(port)}}}; }

class RouteTableTest : public testing::Test {
protected:
    [[nodiscard]] const NextHop& hop_for(const IpAddress& address) const {
        const Fib& fib = table_.fib();
        const PrefixTrie::Key key{address.wire().data(), address.family()};
        HopId hop{};
        fib.trie.reader().find_all({&hop, 1}, [&](size_t) { return key; });
        EXPECT_EQ(hop, fib.trie.reader().find(key));
        return fib.hops[raw(hop)];
    }
    [[nodiscard]] unsigned port_for(std::string_view address) const {
        return raw(hop_for(IpAddress::parse(address)).egress);
    }
    void set(std::string_view prefix, unsigned port, Origin origin = Origin::kernel) {
        table_.set(Prefix::parse(prefix), origin, out_of(port));
    }

    static constexpr unsigned nowhere = raw(PortId::none);
    ControlLoop loop_{ControlLoop::Time::simulated};
    std::shared_ptr<int> neighbor_ = std::make_shared<int>();
    RouteTable table_{loop_, [this](PortId, const IpAddress&) {
                          return std::shared_ptr<const inet::Adjacency>{neighbor_, nullptr};
                      }};
};

// Few values for each byte, so that prefixes nest and share nodes. They include both ends of the space.
IpAddress clustered_address(std::mt19937& random, bool v4) {
    constexpr std::array<uint8_t, 4> values{0x00, 0x7f, 0x80, 0xff};
    std::array<uint8_t, 16> bytes{};
    for (size_t i = 0; i < bytes.size(); ++i)
        bytes.at(i) =
            values.at(random() % (i < 2 || i > 5 || random() % 2 == 0 ? 2 : 4)) ^ (i < 2 ? 0xff : 0);
    if (random() % 8 == 0) bytes.at(random() % (v4 ? 4 : 16)) = uint8_t(random());
    return v4 ? IpAddress::from_v4(bytes.data()) : IpAddress::from_v6(bytes.data());
}

TEST_F(RouteTableTest, AgreesWithANaiveTableUnderRandomChurn) {
    std::mt19937 random{1812};
    std::map<std::pair<Prefix, Origin>, unsigned> naive;
    const auto naive_port = [&](const IpAddress& address) {
        std::pair<int, unsigned> best{-1, nowhere};
        for (const auto& [key, port] : naive)
            if (key.first.length > best.first && key.first.contains(address)) best = {key.first.length, port};
        return best.second;
    };

    for (int step = 0; step < 6000; ++step) {
        const bool v4 = random() % 2 == 0;
        IpAddress near = clustered_address(random, v4);
        if (random() % 300 >= naive.size()) {
            const auto length = uint8_t(random() % 50 == 0 ? random() % 8 : 8 + random() % (v4 ? 25 : 121));
            const std::pair key{Prefix{near, length}.network(), Origin(random() % origin_names.size())};
            table_.set(key.first, key.second, out_of(naive[key] = random() % 500));
        } else {
            const auto victim = std::next(naive.begin(), ptrdiff_t(random() % naive.size()));
            near = victim->first.first.address;
            ASSERT_TRUE(table_.erase(victim->first.first, victim->first.second));
            naive.erase(victim);
        }
        for (const IpAddress& address :
             {near, clustered_address(random, true), clustered_address(random, false)})
            ASSERT_EQ(raw(hop_for(address).egress), naive_port(address))
                << to_string(address) << " at " << step;
        if (step % 16 == 0) loop_.turn({});
    }

    for (const auto& [key, port] : naive) ASSERT_TRUE(table_.erase(key.first, key.second));
    loop_.readers().drain();
    EXPECT_EQ(table_.fib().trie.nodes_in_use(), 0U);
    EXPECT_EQ(port_for("255.255.255.255"), nowhere);
}

TEST_F(RouteTableTest, ADefaultRouteLeavesTheTopOfTheSpaceAlone) {
    set("255.255.255.255/32", 1);
    set("0.0.0.0/0", 2);
    EXPECT_EQ(port_for("255.255.255.255"), 1U);
    EXPECT_EQ(port_for("255.255.255.254"), 2U);
    EXPECT_EQ(port_for("2001:db8::1"), nowhere);
}

TEST_F(RouteTableTest, AHiddenOriginTakesOverWhenTheBetterOneGoes) {
    set("198.18.0.0/25", 1, Origin::configured);
    set("198.18.0.0/25", 2, Origin::kernel);
    EXPECT_EQ(port_for("198.18.0.1"), 1U);
    EXPECT_FALSE(table_.erase(Prefix::parse("198.18.0.0/25"), Origin::manual));
    EXPECT_TRUE(table_.erase(Prefix::parse("198.18.0.0/25"), Origin::configured));
    EXPECT_EQ(port_for("198.18.0.1"), 2U);
    EXPECT_EQ(table_.count(Origin::configured), 0U);
    EXPECT_EQ(table_.count(Origin::kernel), 1U);
}

TEST_F(RouteTableTest, ForgettingAPortKeepsARoutesOtherPaths) {
    table_.set(Prefix::parse("198.18.0.0/24"), Origin::kernel, {.paths = {{PortId{1}}, {PortId{2}}}});
    set("198.18.1.0/24", 1);
    table_.forget_port(PortId{1});
    EXPECT_EQ(port_for("198.18.0.1"), 2U);
    EXPECT_EQ(port_for("198.18.1.1"), nowhere);
}

TEST_F(RouteTableTest, NodesAndNeighboursOutliveTheBurstThatMaySeeThem) {
    const Prefix prefix = Prefix::parse("2001:db8:1::/48");
    table_.set(prefix, Origin::kernel, {.paths = {{PortId{1}, IpAddress::parse("fe80::1")}}});
    Gate gate{loop_.readers()};
    {
        const Gate::Pass burst{gate};
        table_.erase(prefix, Origin::kernel);
        loop_.run_for(10ms);
        EXPECT_EQ(table_.fib().trie.nodes_in_use(), 3U);
        EXPECT_EQ(neighbor_.use_count(), 2);
    }
    loop_.run_for(10ms);
    EXPECT_EQ(table_.fib().trie.nodes_in_use(), 0U);
    EXPECT_EQ(neighbor_.use_count(), 1);
}

TEST_F(RouteTableTest, OneNextHopTooManyIsRefusedUntilAnotherGoes) {
    const auto set_numbered = [&](uint32_t number) {
        const BigEndian<uint32_t> address = 0xc612'0000 + number;
        const IpAddress host = IpAddress::from_v4(&address);
        table_.set({host, 32}, Origin::kernel, {.paths = {{PortId{1}, host}}});
    };
    for (uint32_t number = 1; number < Fib::max_hops; ++number) set_numbered(number);
    EXPECT_THROW(set_numbered(0), SetupError);
    EXPECT_EQ(port_for("198.18.0.0"), nowhere);
    EXPECT_EQ(table_.count(Origin::kernel), Fib::max_hops - 1);

    table_.erase(inet::Prefix::parse("198.18.0.1/32"), Origin::kernel);
    loop_.readers().drain();
    set_numbered(0);
    EXPECT_NE(port_for("198.18.0.0"), nowhere);
}

TEST_F(RouteTableTest, ASmallTableTakesLittleMemory) {
    const auto resident = [] {
        size_t pages = 0;
        std::ifstream{"/proc/self/statm"} >> pages >> pages;
        return pages * getpagesize();
    };
    const size_t before = resident();
    RouteTable small{loop_, nullptr};
    for (const char* prefix : {"0.0.0.0/0", "::/0", "198.18.0.1/32", "2001:db8::1/128"})
        small.set(Prefix::parse(prefix), Origin::configured, out_of(1));
    EXPECT_LT(resident(), before + (16U << 20));
}

// Looks addresses up on a thread of its own, as a worker would, and fails the test on any third answer.
class Onlooker {
public:
    struct Probe {
        IpAddress address;
        unsigned steady;
        unsigned flapping;
    };

    Onlooker(ControlLoop& loop, const Fib& fib, std::span<const Probe> probes)
        : gate_{loop.readers()}, thread_{[this, &fib, probes](const std::stop_token& stop) {
              while (!stop.stop_requested()) look(fib, probes);
          }} {}
    ~Onlooker() {
        thread_ = {};
        EXPECT_EQ(wrong_, 0U);
    }

    [[nodiscard]] uint64_t flaps_seen() const { return flaps_seen_; }

private:
    void look(const Fib& fib, std::span<const Probe> probes) {
        const Gate::Pass burst{gate_};
        const PrefixTrie::Reader reader = fib.trie.reader();
        for (const auto& [address, steady, flapping] : probes) {
            const unsigned port =
                raw(fib.hops[raw(reader.find({address.wire().data(), address.family()}))].egress);
            if (port != steady) ++(port == flapping ? flaps_seen_ : wrong_);
        }
    }

    Gate gate_;
    std::atomic<uint64_t> wrong_ = 0;
    std::atomic<uint64_t> flaps_seen_ = 0;
    std::jthread thread_;
};

// Flapping routes share nodes with the steady ones, and their nodes and hops are used again at once.
TEST_F(RouteTableTest, AReaderNeverSeesAWrongAnswerBesideFlappingRoutes) {
    set("198.18.0.0/16", 1);
    set("198.19.0.0/16", 2);
    set("2001:db8::/32", 3);
    set("2001:db8:1:2::/64", 4);
    const std::array flaps{Prefix::parse("198.18.7.128/25"), Prefix::parse("198.19.7.0/26"),
                           Prefix::parse("2001:db8:1::/48"), Prefix::parse("2001:db8:2:2::8/125")};
    const std::array<Onlooker::Probe, 8> probes{{{IpAddress::parse("198.18.7.1"), 1, 1},
                                                 {IpAddress::parse("198.18.7.129"), 1, 10},
                                                 {IpAddress::parse("198.19.7.129"), 2, 2},
                                                 {IpAddress::parse("198.19.7.1"), 2, 11},
                                                 {IpAddress::parse("2001:db8:1:2::1"), 4, 4},
                                                 {IpAddress::parse("2001:db8:1:3::1"), 3, 12},
                                                 {IpAddress::parse("2001:db8:2:2::1"), 3, 3},
                                                 {IpAddress::parse("2001:db8:2:2::9"), 3, 13}}};
    Onlooker onlooker{loop_, table_.fib(), probes};
    std::mt19937 random{4391};
    for (int step = 0; step < 40'000 || onlooker.flaps_seen() < 10'000; ++step) {
        const size_t which = random() % flaps.size();
        if (!table_.erase(flaps.at(which), Origin::kernel))
            table_.set(flaps.at(which), Origin::kernel, out_of(10 + which));
        loop_.readers().reclaim();
    }
}

TEST_F(RouteTableTest, SteadyRoutesAreUndisturbedWhileAFullTableLoadsAndFlaps) {
    // Neighbouring /24s and /48s, of which the steady ones are a few.
    const auto numbered = [](uint32_t number) {
        const BigEndian<uint32_t> v4 = 0x0100'0000 + (number << 8);
        const std::array<BigEndian<uint64_t>, 2> v6{0x2000'0000'0000'0000 + (uint64_t{number} * 5 << 16), 0};
        return number % 6 != 0 ? Prefix{IpAddress::from_v4(&v4), 24} : Prefix{IpAddress::from_v6(&v6), 48};
    };
    constexpr uint32_t routes = 1'200'000;
    constexpr uint32_t steady_every = 10'001;
    std::vector<Onlooker::Probe> probes{{numbered(1).address, nowhere, 2}};
    for (uint32_t number = 0; number < routes; number += steady_every) {
        table_.set(numbered(number), Origin::configured, out_of(1));
        probes.push_back({numbered(number).address, 1, 1});
    }
    Onlooker onlooker{loop_, table_.fib(), probes};
    const Target learned = out_of(2);
    for (uint32_t number = 0; number < routes; ++number)
        table_.set(numbered(number), Origin::kernel, learned);
    EXPECT_EQ(table_.count(Origin::kernel), routes);
    for (uint32_t number = 0; number < routes || onlooker.flaps_seen() == 0; number += 7) {
        table_.erase(numbered(number % routes), Origin::kernel);
        table_.set(numbered(number % routes), Origin::kernel, learned);
    }
}

}  // namespace
}  // namespace ipath::router
