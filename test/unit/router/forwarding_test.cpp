#include <random>
#include <set>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "datapath/headers.hpp"
#include "rig.hpp"
#include "support/vector_widths.hpp"

namespace ipath::router {
namespace {

using inet::Protocol;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;
using testing::Pair;
using testing::SizeIs;

const Datagram v6{.from = "2001:db8::2", .to = "2001:db8:1::2"};

Packet one_hop_on(Datagram datagram) {
    --datagram.ttl;
    return datagram.bytes();
}

Datagram with(Datagram datagram, const std::function<void(Datagram&)>& change) {
    change(datagram);
    return datagram;
}

// "SOURCE > DESTINATION TYPE/CODE REST"
std::string icmp(const Packet& packet) {
    const auto& header =
        *view_as<inet::IcmpHeader>(Bytes{packet}.subspan(inet::is_ipv4(packet.data()) ? 20 : 40));
    return to_string(inet::source_of(packet.data())) + " > " +
           to_string(inet::destination_of(packet.data())) + " " + std::to_string(header.type) + "/" +
           std::to_string(header.code) + " " + std::to_string(header.rest.get());
}

auto is_icmp(const std::string& summary) { return ElementsAre(testing::ResultOf(icmp, summary)); }

class Forwarding : public RouterTest {
protected:
    void SetUp() override { start(three_ports(routes)); }

    const std::string routes = R"(
        [[route]]
        to = "198.19.0.0/24"
        via = "198.18.1.9"
        [[route]]
        to = "198.19.1.0/24"
        type = "blackhole"
        [[route]]
        to = "198.19.2.0/24"
        via = ["198.18.1.9", "198.18.1.10", "198.18.2.9"]
        [[route]]
        to = "2001:db8:9::/48"
        via = "fe80::9%c")";
};

TEST_F(Forwarding, ChangesOnlyTheTtlAndTheChecksum) {
    for (const Datagram& datagram : {Datagram{}, v6, Datagram{.ttl = 2}, Datagram{.to = "169.1.0.1"}}) {
        router_->routes().set(inet::Prefix::parse("169.1.0.0/16"), Origin::kernel, {.paths = {{PortId{1}}}});
        receive("a", datagram.bytes());
        EXPECT_THAT(sent("b"), ElementsAre(one_hop_on(datagram)));
    }
    EXPECT_EQ(link("b").mtu_questions, 0U);
}

TEST_F(Forwarding, EveryChecksumIsJudgedAndUpdatedAsAFullSumWouldBe) {
    const Owned<rte_mbuf> mbuf{pool_.packet(Datagram{}.bytes())};
    mbuf->packet_type = RTE_PTYPE_L3_IPV4;
    Packet packet = Datagram{}.bytes();
    for (uint32_t identification = 0; identification <= 0xffff; ++identification) {
        store(&packet[4], uint16_t(identification));
        fix_checksum(packet);
        Packet changed = packet;
        ASSERT_TRUE(is_ordinary<Family::v4>(mbuf.get(), changed.data()));
        changed[4 + identification % 16] ^= 1 << identification / 16 % 8;
        ASSERT_FALSE(is_ordinary<Family::v4>(mbuf.get(), changed.data()));
        changed = packet;
        decrement_ttl<Family::v4>(changed.data());
        Packet expected = changed;
        fix_checksum(expected);
        ASSERT_EQ(changed, expected);
    }
}

TEST_F(Forwarding, AMixedBurstKeepsItsOrderAndReachesEachPortInOneCall) {
    const std::vector<Datagram> for_b{{}, {.to = "198.19.0.1"}, v6, {.options = {1, 1, 1, 0}}, {.ttl = 9}};
    const Datagram for_c{.from = "2001:db8::2", .to = "2001:db8:9::1"};
    for (size_t i = 0; i < for_b.size(); ++i) {
        queue("a", for_b[i].bytes());
        if (i > 1) queue("a", for_c.bytes());
    }
    settle();
    const auto on_b = link("b").take_sent();
    ASSERT_THAT(on_b, SizeIs(for_b.size()));
    for (size_t i = 0; i < for_b.size(); ++i) {
        EXPECT_EQ(on_b[i].packet, one_hop_on(for_b[i]));
        EXPECT_EQ(on_b[i].via, i == 1 ? "198.18.1.9" : "");
    }
    EXPECT_THAT(link("c").take_sent(), AllOf(SizeIs(3), Each(Field(&FakeLink::Sent::via, "fe80::9"))));
    EXPECT_EQ(link("b").send_calls + link("c").send_calls, 2U);
}

TEST_F(Forwarding, ATrainOfIpv6PacketsEndsWhereTheDestinationChanges) {
    for (const char* to :
         {"2001:db8:2::7", "2001:db8:2::7", "2001:db8:9::7", "2001:db8:2::7", "2001:db8:1::7"})
        queue("a", Datagram{.from = v6.from, .to = to}.bytes());
    settle();
    std::vector<std::string> vias;
    for (const auto& one : link("c").take_sent()) vias.push_back(one.via);
    EXPECT_THAT(vias, ElementsAre("", "", "fe80::9", ""));
    EXPECT_THAT(sent("b"), SizeIs(1));
}

TEST_F(Forwarding, CutsOffTheLinksPaddingEvenInAnotherSegment) {
    for (const Datagram& datagram : {Datagram{.payload = {1, 2}}, v6}) {
        for (const size_t padding : {1, 3000}) {
            Packet padded = datagram.bytes();
            padded.resize(padded.size() + padding);
            receive("a", padded);
            EXPECT_THAT(sent("b"), ElementsAre(one_hop_on(datagram)));
        }
    }
}

TEST_F(Forwarding, DropsWhatRfc1812SaysToByNameAndInSilence) {
    const auto patched = [](Packet packet, size_t offset, uint8_t value, bool fix = true) {
        packet[offset] = value;
        if (fix) fix_checksum(packet);
        return packet;
    };
    const Packet good = Datagram{}.bytes();
    const Packet good6 = v6.bytes();
    const std::vector<std::pair<std::string, Packet>> cases{
        {"truncated", {}},
        {"truncated", {good.begin(), good.begin() + 19}},
        {"truncated", {good.begin(), good.end() - 1}},
        {"truncated", patched(good, 0, 0x4f)},
        {"truncated", {good6.begin(), good6.begin() + 39}},
        {"truncated", {good6.begin(), good6.end() - 1}},
        {"bad_version", patched(good, 0, 0x55)},
        {"bad_header_length", patched(good, 0, 0x44)},
        {"bad_checksum", patched(good, 1, 1, false)},
        {"bad_length", patched(good, 3, 19)},
        {"bad_length", patched(Datagram{v6.from, v6.to, 64, Protocol::hop_by_hop}.bytes(), 5, 0, false)},
        {"source_route", Datagram{.options = {1, 131, 7, 4, 198, 18, 2, 2}}.bytes()},
        {"martian_source", Datagram{.from = "0.0.0.0"}.bytes()},
        {"martian_source", Datagram{.from = "127.0.0.1"}.bytes()},
        {"martian_source", Datagram{.from = "224.0.0.5"}.bytes()},
        {"martian_source", Datagram{.from = "255.255.255.255"}.bytes()},
        {"martian_source", Datagram{"::", v6.to}.bytes()},
        {"martian_source", Datagram{"ff02::1", v6.to}.bytes()},
        {"martian_destination", Datagram{.to = "0.1.2.3"}.bytes()},
        {"martian_destination", Datagram{.to = "127.0.0.1"}.bytes()},
        {"martian_destination", Datagram{.to = "240.0.0.1"}.bytes()},
        {"martian_destination", Datagram{v6.from, "::1"}.bytes()},
        {"multicast", Datagram{.to = "239.1.1.1"}.bytes()},
        {"multicast", Datagram{v6.from, "ff0e::1"}.bytes()},
        {"link_local", Datagram{.from = "169.254.0.1"}.bytes()},
        {"link_local", Datagram{.to = "169.254.0.1"}.bytes()},
        {"directed_broadcast", Datagram{.to = "198.18.1.255"}.bytes()},
        {"blackhole", Datagram{.to = "198.19.1.1"}.bytes()},
    };
    for (const char* everything : {"0.0.0.0/0", "::/0"})
        router_->routes().set(inet::Prefix::parse(everything), Origin::kernel, {.paths = {{PortId{1}}}});
    for (const auto& [reason, packet] : cases) {
        receive("a", packet);
        EXPECT_THAT(new_drops(), ElementsAre(Pair("a " + reason, 1))) << testing::PrintToString(packet);
    }
    queue("a", good)->packet_type = RTE_PTYPE_L3_IPV6;
    queue("a", good6)->packet_type = RTE_PTYPE_L3_IPV4;
    queue("a", good)->ol_flags |= inet::link_multicast_flag;
    queue("a", good6)->ol_flags |= inet::link_multicast_flag;
    settle();
    EXPECT_THAT(new_drops(), ElementsAre(Pair("a bad_version", 2), Pair("a link_broadcast", 2)));
    EXPECT_THAT(sent("a"), IsEmpty());
    EXPECT_THAT(sent("b"), IsEmpty());
}

TEST_F(Forwarding, SaysWhyAPacketWentNoFurther) {
    struct Case {
        Datagram datagram;
        std::string drop;
        std::string answer;
    };
    const Packet large(1400);
    const std::vector<Case> cases{
        {{.ttl = 1}, "a ttl_expired", "198.18.0.1 > 198.18.0.2 11/0 0"},
        {{.ttl = 0}, "a ttl_expired", "198.18.0.1 > 198.18.0.2 11/0 0"},
        {{v6.from, v6.to, 1}, "a ttl_expired", "2001:db8::1 > 2001:db8::2 3/0 0"},
        {{.to = "198.19.9.9"}, "a no_route", "198.18.0.1 > 198.18.0.2 3/0 0"},
        {{v6.from, "2001:db8:8::1"}, "a no_route", "2001:db8::1 > 2001:db8::2 1/0 0"},
        {{"fe80::2", v6.to}, "a link_local", "fe80::a > fe80::2 1/2 0"},
        {{.options = {1, 7, 9, 0}},
         "a bad_options",
         "198.18.0.1 > 198.18.0.2 12/0 " + std::to_string(21 << 24)},
        {{.payload = large, .flags = 0x4000}, "b packet_too_big", "198.18.0.1 > 198.18.0.2 3/4 1400"},
        {{.from = v6.from, .to = v6.to, .payload = large},
         "b packet_too_big",
         "2001:db8::1 > 2001:db8::2 2/0 1400"},
    };
    for (const auto& [datagram, drop, answer] : cases) {
        receive("a", datagram.bytes());
        EXPECT_THAT(new_drops(), ElementsAre(Pair(drop, 1)));
        EXPECT_THAT(sent("a"), is_icmp(answer));
    }
    const Owned<rte_mbuf> held{pool_.packet(Datagram{}.bytes())};
    link("b").give_up_on(held.get());
    settle();
    EXPECT_THAT(sent("a"), is_icmp("198.18.0.1 > 198.18.0.2 3/1 0"));
    EXPECT_THAT(sent("b"), IsEmpty());
}

TEST_F(Forwarding, AnswersForItsOwnAddressesWhateverTheTtl) {
    const std::vector<std::pair<Datagram, std::string>> cases{
        {echo_request("198.18.0.2", "198.18.1.1"), "198.18.1.1 > 198.18.0.2 0/0 65538"},
        {echo_request(v6.from, "2001:db8:1::1"), "2001:db8:1::1 > 2001:db8::2 129/0 65538"},
        {echo_request("fe80::2", "fe80::a"), "fe80::a > fe80::2 129/0 65538"},
        {echo_request("fe80::2", "ff02::2"), "fe80::a > fe80::2 129/0 65538"},
        {{.to = "198.18.1.1"}, "198.18.1.1 > 198.18.0.2 3/3 0"},
        {{.to = "198.18.0.1", .protocol = Protocol{253}}, "198.18.0.1 > 198.18.0.2 3/2 0"},
        {{v6.from, "2001:db8::1"}, "2001:db8::1 > 2001:db8::2 1/4 0"},
    };
    for (const auto& [datagram, answer] : cases) {
        receive("a", with(datagram, [](Datagram& it) { it.ttl = 1; }).bytes());
        EXPECT_THAT(sent("a"), is_icmp(answer));
    }
    EXPECT_EQ(router_->accounts().local, cases.size());
}

TEST_F(Forwarding, IsNoUseForReflectingFloods) {
    Datagram error = echo_request("198.18.0.2", "198.19.9.9");
    error.payload[0] = 3;
    for (const Datagram& datagram :
         {echo_request("198.18.0.2", "198.18.0.255"), echo_request("198.18.0.2", "255.255.255.255"),
          echo_request("198.18.1.255", "198.18.0.1"), echo_request("198.18.1.1", "198.18.0.1"),
          echo_request("fe80::2", "fe80::b"), Datagram{.to = "198.18.0.255"}, Datagram{.ttl = 1, .flags = 1},
          error})
        receive("a", datagram.bytes());
    EXPECT_THAT(sent("a"), IsEmpty());
    EXPECT_THAT(sent("b"), IsEmpty());
}

TEST_F(Forwarding, LimitsTheRateOfErrors) {
    for (int millisecond = 0; millisecond < 100; ++millisecond) {
        for (int i = 0; i < 20; ++i) queue("a", Datagram{.ttl = 1}.bytes());
        settle();
        loop_.run_for(1ms);
    }
    settle();
    EXPECT_NEAR(double(sent("a").size()), 100 + 100,
                2);  // A tenth of a second's worth, and as much again at once.
}

TEST_F(Forwarding, FloodsLeaveRoomForForwardingRoutingProtocolsAndTooBig) {
    for (int i = 0; i < 1000; ++i) {
        queue("a", Datagram{.ttl = 1}.bytes());
        queue("a", echo_request("198.18.0.2", "198.18.0.1").bytes());
        queue("a", Datagram{.to = "198.18.0.1"}.bytes());
        if (i % 10 == 0) queue("a", Datagram{}.bytes());
    }
    turn_workers();
    EXPECT_THAT(sent("b"), SizeIs(100));
    EXPECT_THAT(new_drops(), ElementsAre(Pair("a local_queue_full", 2 * (1000 - Punts::capacity)),
                                         Pair("a ttl_expired", 1000)));
    queue("a", Datagram{.to = "224.0.0.18", .ttl = 255, .protocol = Protocol{112}}.bytes());
    queue("c", Datagram{.from = "198.18.2.2", .payload = Packet(1400), .flags = 0x4000}.bytes());
    settle();
    EXPECT_THAT(new_drops(), ElementsAre(Pair("b packet_too_big", 1)));
    EXPECT_THAT(sent("c"), is_icmp("198.18.2.1 > 198.18.2.2 3/4 1400"));
}

TEST_F(Forwarding, FragmentsAChainInItsPlaceInTheBurst) {
    Datagram large{.payload = Packet(3000), .options = {0x94, 4, 0, 0, 7, 3, 4, 0}};
    std::iota(large.payload.begin(), large.payload.end(), 0);
    for (const Datagram& datagram : {Datagram{}, large, Datagram{.ttl = 9}}) queue("a", datagram.bytes());
    settle();
    const std::vector<Packet> packets = sent("b");
    ASSERT_THAT(packets, SizeIs(5));
    EXPECT_EQ(packets.front(), one_hop_on({}));
    EXPECT_EQ(packets.back(), one_hop_on({.ttl = 9}));
    Packet whole;
    for (size_t i = 1; i <= 3; ++i) {
        const auto& ip = *view_as<inet::Ipv4Header>(packets[i]);
        EXPECT_EQ(ip.size(), i == 1 ? 28U : 24U);  // Only the first option is one that is copied.
        EXPECT_EQ(inet::internet_checksum(Bytes{packets[i]}.first(ip.size())), 0);
        EXPECT_EQ(ip.total_length.get(), packets[i].size());
        EXPECT_LE(packets[i].size(), 1400U);
        EXPECT_EQ(ip.ttl, 63);
        EXPECT_EQ(ip.flags_offset.get(), whole.size() / 8 | (i < 3 ? 0x2000 : 0));
        whole.insert(whole.end(), packets[i].begin() + ptrdiff_t(ip.size()), packets[i].end());
    }
    EXPECT_EQ(whole, large.payload);
}

TEST_F(Forwarding, AConnectionTakesMoreThanThePortsMtu) {
    link("b").connection_mtu = 65520;
    const Datagram large{.payload = Packet(9000), .flags = 0x4000};
    receive("a", large.bytes());
    EXPECT_THAT(sent("b"), ElementsAre(one_hop_on(large)));
}

TEST_F(Forwarding, RetriesASlowPortAndSoonStopsWaitingForAStuckOne) {
    link("b").room_per_call = 1;
    for (int i = 0; i < 2; ++i) queue("a", Datagram{}.bytes());
    settle();
    EXPECT_THAT(sent("b"), SizeIs(2));

    link("b").room = 0;
    receive("a", Datagram{}.bytes());
    link("b").send_calls = 0;
    queue("a", Datagram{}.bytes());
    receive("a", Datagram{.to = "198.18.2.2"}.bytes());
    EXPECT_EQ(link("b").send_calls, 1U);
    EXPECT_THAT(sent("c"), SizeIs(1));
    link("c").set_up(false);
    receive("a", Datagram{.to = "198.18.2.2"}.bytes());
    EXPECT_THAT(new_drops(), ElementsAre(Pair("b egress_full", 2), Pair("c egress_down", 1)));
}

TEST_F(Forwarding, SpreadsFlowsOverPathsAndMovesOnlyThoseOfAPortThatGoesDown) {
    const auto paths = [&] {
        for (int flow = 0; flow < 600; ++flow)
            queue("a",
                  Datagram{.to = "198.19.2.1", .payload = {uint8_t(flow >> 8), uint8_t(flow), 0, 9}}.bytes());
        settle();
        std::map<std::string, std::set<Packet>> by_gateway;
        for (const char* port : {"b", "c"})
            for (const auto& [packet, via] : link(port).take_sent()) by_gateway[via].insert(packet);
        return by_gateway;
    };
    const auto before = paths();
    ASSERT_THAT(before, SizeIs(3));
    for (const auto& [via, flows] : before) EXPECT_NEAR(double(flows.size()), 200, 50) << via;
    EXPECT_EQ(paths(), before);

    link("c").set_up(false);
    const auto after = paths();
    ASSERT_THAT(after, SizeIs(2));
    for (const auto& [via, flows] : after) {
        EXPECT_NEAR(double(flows.size()), 300, 60) << via;
        EXPECT_TRUE(std::ranges::includes(flows, before.at(via)));
    }
    EXPECT_THAT(new_drops(), IsEmpty());
}

TEST_F(Forwarding, ClampsTheMssOfSynsThatEnterOrLeaveAPort) {
    const auto syn = [](const std::string& from, const std::string& to, uint16_t mss, size_t nops,
                        uint8_t flags = 2) {
        Packet tcp{0, 80, 0, 81, 1, 2, 3, 4, 0, 0, 0, 0, 0x70, flags,
                   1, 0,  0, 0,  0, 0, 1, 1, 1, 1, 1, 1, 1,    1};
        store(&tcp[20 + nops], BigEndian<uint32_t>{0x0204'0000U | mss});
        inet::Checksum sum{inet::IpAddress::parse(from), inet::IpAddress::parse(to), Protocol::tcp,
                           tcp.size()};
        store(&tcp[16], BigEndian<uint16_t>{sum.add(tcp).value()});
        return Datagram{.from = from, .to = to, .protocol = Protocol::tcp, .payload = tcp};
    };
    apply(three_ports("clamp_mss = true"));
    for (const size_t nops : {0, 1}) {
        receive("a", syn("198.18.0.2", "198.18.2.2", 8960, nops).bytes());
        EXPECT_THAT(sent("c"), ElementsAre(one_hop_on(syn("198.18.0.2", "198.18.2.2", 1460, nops))));
        receive("c", syn("2001:db8:2::2", v6.from, 1441, nops).bytes());
        EXPECT_THAT(sent("a"), ElementsAre(one_hop_on(syn("2001:db8:2::2", v6.from, 1440, nops))));
    }
    for (const auto& [port, datagram] : {std::pair{"c", syn("198.18.0.2", "198.18.2.2", 536, 0)},
                                         std::pair{"c", syn("198.18.0.2", "198.18.2.2", 8960, 0, 0x10)},
                                         std::pair{"b", syn("198.18.0.2", "198.18.1.2", 8960, 0)}}) {
        receive("a", datagram.bytes());
        EXPECT_THAT(sent(port), ElementsAre(one_hop_on(datagram)));
    }
}

// Mostly good trains, so that eight packets at a time often have just one thing wrong between them.
TEST_F(Forwarding, EachVectorWidthAndSizeOfTableGivesTheSameResults) {
    std::vector<std::pair<std::vector<std::pair<Packet, std::string>>, std::map<std::string, uint64_t>>>
        results;
    const auto forward_all = [&](const std::string& more_routes) {
        start(three_ports(
            routes + more_routes +
            "\n[[route]]\nto = '0.0.0.0/0'\nvia = '198.18.1.7'\n[[route]]\nto = '::/0'\nvia = 'fe80::7%b'"));
        std::mt19937 random{8200};
        auto& [packets, drops] = results.emplace_back();
        for (int round = 0; round < 3000; ++round) {
            const bool v4 = round % 2 == 0;
            const Packet good = (v4 ? Datagram{} : v6).bytes();
            const size_t odd_one = random() % 17;
            for (size_t i = 0; i < 17; ++i) {
                Packet packet = good;
                constexpr std::array<uint8_t, 12> edges{0,   1,   2,   126, 127, 169,
                                                        223, 224, 253, 254, 255, 0x46};
                const auto change = i == odd_one ? random() % 10 : 10;
                if (change < 6) packet[random() % (v4 ? 20 : 40)] = edges.at(random() % edges.size());
                if (change == 6) packet.resize(random() % 70);
                if (change == 7)
                    packet = Datagram{v4 ? "198.18.0.2" : v6.from, v4 ? "198.18.1.2" : v6.to, 64,
                                      Protocol::udp, Packet((v4 ? 1380 : 1360) + random() % 2)}
                                 .bytes();
                if (v4 && change > 0 && change < 6) fix_checksum(packet);
                if (v4 && change == 10) {  // An identification that brings the checksum to where it wraps.
                    store(&packet[4],
                          BigEndian<uint16_t>(load<BigEndian<uint16_t>>(&good[10]).get() + 7 + 0xf8 + i));
                    fix_checksum(packet);
                }
                rte_mbuf* mbuf = queue("a", packet);
                if (change == 8) mbuf->ol_flags |= inet::link_multicast_flag;
                if (change == 9) mbuf->packet_type ^= RTE_PTYPE_L3_IPV4 | RTE_PTYPE_L3_IPV6;
            }
            settle();
            for (auto& [packet, via] : link("b").take_sent()) packets.emplace_back(std::move(packet), via);
        }
        drops = new_drops();
    };
    std::string unused_routes;  // Enough for bursts to be looked up together.
    for (int host = 0; host < 8192; ++host)
        unused_routes +=
            fmt::format("\n[[route]]\nto = '10.0.{}.{}/32'\ntype = 'blackhole'", host / 256, host % 256);
    test::for_each_vector_width([&] { forward_all(""), forward_all(unused_routes); });
    EXPECT_GE(results[0].second.size(), 10U);
    for (const auto& [packets, drops] : std::span{results}.subspan(1)) {
        EXPECT_EQ(drops, results[0].second);
        EXPECT_TRUE(packets == results[0].first);
    }
}

TEST_F(Forwarding, WhateverArrivesOnlySoundPacketsLeave) {
    apply(three_ports("clamp_mss = true\n" + routes));
    const Packet tcp{0, 80, 0, 81, 1, 2, 3, 4, 0, 0, 0, 0, 0x60, 2, 1, 0, 0, 0, 0, 0, 2, 4, 0xff, 0xff};
    const std::array seeds{Datagram{}.bytes(),
                           v6.bytes(),
                           echo_request(v6.from, "2001:db8::1").bytes(),
                           echo_request("198.18.0.2", "198.18.0.1").bytes(),
                           Datagram{.payload = Packet(1500), .options = {0x94, 4, 0, 0}}.bytes(),
                           Datagram{.to = "198.18.2.2", .protocol = Protocol::tcp, .payload = tcp}.bytes()};
    std::mt19937 random{791};
    for (int round = 0; round < 200; ++round) {
        for (int i = 0; i < 100; ++i) {
            Packet packet = seeds.at(random() % seeds.size());
            for (auto edits = random() % 3; edits > 0; --edits)
                packet[random() % std::min<size_t>(packet.size(), 48)] = uint8_t(random());
            if (packet[0] >> 4 == 4 && random() % 8 != 0) fix_checksum(packet);
            if (random() % 8 == 0) packet.resize(random() % 100);
            queue("a", packet);
        }
        settle();
        for (const char* port : {"a", "b", "c"}) {
            for (const Packet& packet : sent(port)) {
                const Owned<rte_mbuf> mbuf{pool_.packet(packet)};
                mbuf->packet_type = inet::is_ipv4(packet.data()) ? RTE_PTYPE_L3_IPV4 : RTE_PTYPE_L3_IPV6;
                ASSERT_EQ(check_header(mbuf.get()), std::nullopt);
                ASSERT_EQ(mbuf->pkt_len, packet.size());
                ASSERT_LE(packet.size(), link(port).mtu());
            }
        }
    }
    EXPECT_GT(router_->accounts().forwarded, 4000U);
}

}  // namespace
}  // namespace ipath::router
