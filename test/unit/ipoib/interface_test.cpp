#include "ipath/core/error.hpp"
#include "ipath/inet/arp.hpp"
#include "ipath/inet/nd.hpp"

#include "subnet.hpp"

namespace ipoib {
namespace {

using inet::ArpMessage;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;
using testing::ThrowsMessage;

std::string mgid(std::string_view group, uint16_t pkey) { return to_string(mgid_of(ip(group), Pkey{pkey})); }

TEST(Addresses, AreRfc4391s) {
    EXPECT_EQ(mgid("224.0.0.2", 0x8000), "ff12:401b:8000::2");
    EXPECT_EQ(mgid("ff02::2", 0x8000), "ff12:601b:8000::2");
    EXPECT_EQ(mgid("239.255.255.250", 0x0001), "ff12:401b:8001::fff:fffa");
    // These two are in a capture of Linux on real adapters.
    EXPECT_EQ(mgid("255.255.255.255", 0x7fff), "ff12:401b:ffff::ffff:ffff");
    EXPECT_EQ(mgid("ff02::1:ff00:1895", 0xffff), "ff12:601b:ffff::1:ff00:1895");
    EXPECT_EQ(link_local_address_of(Guid{0x0002'c903'0000'1895}), ip("fe80::202:c903:0:1895"));
    EXPECT_EQ(link_local_address_of(Guid{0x0202'c903'0000'1895}), ip("fe80::202:c903:0:1895"));
}

TEST(Options, TakeGoodValuesAndNameTheChoicesForBadOnes) {
    Options options;
    options.set("pkey", "0x8001");
    options.set("mtu", "1500");
    options.set("gid", "fe80::1:2");
    EXPECT_EQ(options.pkey, Pkey{0x8001});
    EXPECT_EQ(options.mtu, 1500U);
    EXPECT_EQ(options.gid, Gid::of(Guid{0x1'0002}));
    for (const auto& [key, value, remedy] : {std::tuple{"pkey", "0x8000", "0x8001 to 0xffff"},
                                             {"pkey", "65536", "0x0001 to"},
                                             {"mtu", "67", "68 to"},
                                             {"mtu", "", "68 to"},
                                             {"mode", "fast", "datagram or connected"},
                                             {"gid", "ff12::1", "fe80::"},
                                             {"gid", "x", "fe80::"},
                                             {"qkey", "1", "pkey, mode"}})
        EXPECT_THAT([&] { options.set(key, value); }, ThrowsMessage<SetupError>(HasSubstr(remedy)))
            << key << value;
}

TEST_F(TwoHosts, LoseNothingAndKeepOrderWhileResolving) {
    for (const bool v4 : {true, false}) {
        std::vector<Packet> sent;
        for (uint8_t mark = 0; mark < 40; ++mark)
            ASSERT_TRUE(one.send(
                sent.emplace_back(udp(v4 ? one.v4 : one.v6, v4 ? two.v4 : two.v6, 64 + mark, mark))));
        loop.run_for(50ms);
        EXPECT_EQ(two.receive(), sent);
        EXPECT_EQ(RTE_ETH_IS_IPV4_HDR(two.last_type) != 0, v4);
        EXPECT_EQ(two.last_flags & inet::link_multicast_flag, 0U);
    }
    EXPECT_THAT(one.drops(), IsEmpty());
    EXPECT_THAT(two.drops(), IsEmpty());
    EXPECT_THAT(one.tally(), AllOf(Contains(Pair("tx_packets", 80)), Contains(Pair("tx_bytes", 6680)),
                                   Contains(Pair("ipoib_path_queries", 1))));
    EXPECT_THAT(two.tally(), AllOf(Contains(Pair("rx_packets", 80)), Contains(Pair("rx_bytes", 6680))));
}

TEST_F(TwoHosts, AskForNoPathUntilOneIsNeeded) { EXPECT_EQ(path_queries, 0U); }

TEST_F(TwoHosts, SendThroughANextHop) {
    const auto gateway = one->neighbor(two->link_local_address());
    const Packet packet = udp(one.v4, ip("198.19.0.9"));
    ASSERT_TRUE(one.send(packet, gateway.get()));
    loop.run_for(50ms);
    EXPECT_THAT(two.receive(), ElementsAre(packet));
}

TEST_F(TwoHosts, CarryTheGroupsMtuAndNoMore) {
    EXPECT_EQ(one->mtu(), 2044U);
    one.send(udp(one.v4, two.v4, 2045));
    one.send(udp(one.v4, two.v4, 2044));
    loop.run_for(50ms);
    EXPECT_THAT(two.receive(), ElementsAre(udp(one.v4, two.v4, 2044)));
    EXPECT_THAT(one.drops(), ElementsAre(Pair("tx_drop_over_mtu", 1)));
}

TEST_F(TwoHosts, BroadcastToOthersOnly) {
    for (const auto* address : {"255.255.255.255", "198.18.0.255", "224.0.0.1", "ff02::1"}) {
        EXPECT_TRUE(reaches(one, two, ip(address))) << address;
        EXPECT_NE(two.last_flags & inet::link_multicast_flag, 0U);
    }
    EXPECT_THAT(one.receive(), IsEmpty());
}

TEST_F(TwoHosts, JoinSendAndLeaveGroups) {
    for (const IpAddress& group : {ip("233.252.0.1"), ip("ff05::db8:1")}) {
        auto listening = two->join(group);
        loop.run_for(10ms);
        EXPECT_EQ(join_state(b, group), full_member);
        EXPECT_TRUE(reaches(one, two, group));
        EXPECT_EQ(join_state(a, group), 4);

        listening.reset();
        EXPECT_FALSE(reaches(one, two, group));
        EXPECT_EQ(join_state(b, group), 0);
        loop.run_for(55s);
        EXPECT_EQ(join_state(a, group), 4);
        loop.run_for(10s);
        EXPECT_EQ(join_state(a, group), 0);
    }
    EXPECT_THAT([&] { std::ignore = one->join(two.v4); },
                ThrowsMessage<SetupError>(HasSubstr("224.0.0.0/4")));
}

TEST_F(TwoHosts, FindAGroupThatAppearsLater) {
    const IpAddress group = ip("224.0.0.251");
    EXPECT_FALSE(reaches(one, two, group, 10s));
    EXPECT_THAT(one.drops(), ElementsAre(Pair("tx_drop_neighbor_unreachable", 200)));
    const auto listening = two->join(group);
    EXPECT_TRUE(reaches(one, two, group, 2s));
}

TEST_F(TwoHosts, FollowAGroupThatEndsAndComesBackAtAnotherLid) {
    const IpAddress group = ip("233.252.0.1");
    auto listening = two->join(group);
    ASSERT_TRUE(reaches(one, two, group));
    listening.reset();
    loop.run_for(10ms);
    members.erase(mgid_of(group, Pkey::default_full));
    mlid = Lid{0xc007};
    listening = two->join(group);
    const auto has_followed = [&] {
        const auto entries = one->groups();
        return std::ranges::find(entries, group, &GroupEntry::address)->path.value().dlid == mlid;
    };
    EXPECT_TRUE(run_until(has_followed, 11s));
}

TEST_F(TwoHosts, SendToRoutersForAWiderGroupWithNoListener) {
    const auto routing = two->join(inet::all_routers);
    EXPECT_TRUE(reaches(one, two, ip("ff05::db8:2")));
    EXPECT_FALSE(reaches(one, two, ip("ff02::db8:3")));
}

TEST_F(TwoHosts, ReportAnUnreachableNeighbor) {
    std::vector<Packet> failed;
    const auto watch =
        one->on_unreachable([&](const rte_mbuf* packet) { failed.push_back(test::contents(packet)); });
    one.send(udp(one.v4, ip("198.18.0.9")));
    loop.run_for(6s);
    EXPECT_THAT(failed, ElementsAre(udp(one.v4, ip("198.18.0.9"))));
}

TEST_F(TwoHosts, ReachAPermanentNeighborWithNoArp) {
    one->set_neighbor(ip("198.18.0.77"), two->link_address());
    EXPECT_TRUE(reaches(one, two, ip("198.18.0.77")));
    EXPECT_THAT(one.tally(), Contains(Pair("resolver_solicitations_sent", 0)));
}

TEST_F(TwoHosts, GiveEveryMbufBackWhenTheyEnd) {
    for (int i = 0; i < 20; ++i) one.send(udp(one.v4, ip("198.18.0.9")));
    EXPECT_EQ(rte_mempool_in_use_count(one.pool.get()), 20U);
    one.interface.reset();
    EXPECT_EQ(rte_mempool_in_use_count(one.pool.get()), 0U);
}

TEST_F(TwoHosts, LoseNothingWhileTheSubnetManagerIsAway) {
    const auto listening = two->join(ip("233.252.0.1"));
    const std::array destinations{two.v4, two.v6, ip("233.252.0.1")};
    for (const auto& to : destinations) ASSERT_TRUE(reaches(one, two, to));
    const auto stream = [&](Duration span) {
        for (const Instant end = loop.now() + span; loop.now() < end; loop.run_for(100ms)) {
            for (const auto& to : destinations) one.send(udp(to.is_v4() ? one.v4 : one.v6, to));
            ASSERT_EQ(two.receive().size(), destinations.size());
        }
    };
    // Its last act voids every path and membership.
    sa_away = true;
    reregister(a);
    reregister(b);
    stream(30s);

    members.clear();
    sa_away = false;
    const size_t queries = path_queries;
    reregister(b);
    reregister(a);
    stream(10s);
    EXPECT_EQ(join_state(a, limited_broadcast), full_member);
    EXPECT_EQ(join_state(b, ip("233.252.0.1")), full_member);
    EXPECT_EQ(join_state(a, ip("233.252.0.1")), 4);
    EXPECT_GT(path_queries, queries);
    EXPECT_THAT(one.events, ElementsAre(true));
    EXPECT_THAT(one.drops(), IsEmpty());
}

TEST_F(TwoHosts, FollowALidThatChanges) {
    ASSERT_TRUE(reaches(one, two, two.v4));
    test::edit_port_info(*b, [](PortInfo& info) { info.lid = Lid{9}; });
    EXPECT_TRUE(reaches(one, two, two.v4, 1s));
    EXPECT_TRUE(reaches(two, one, one.v4, 1s));
    EXPECT_THAT(one.tally(), Contains(Pair("ipoib_paths_changed", 1)));
}

TEST_F(TwoHosts, FollowAQpnThatChanges) {
    ASSERT_TRUE(reaches(one, two, two.v6));
    Host successor{b.port, 2};
    ASSERT_NE(successor->link_address(), two->link_address());
    two.interface.reset();
    EXPECT_TRUE(reaches(one, successor, two.v6, 1s));
}

TEST_F(TwoHosts, TakeANewQkeyAndMtuFromTheBroadcastGroup) {
    ASSERT_TRUE(reaches(one, two, two.v4));
    qkey = Qkey{0x1234};
    group_mtu = IBV_MTU_4096;
    reregister(a);
    reregister(b);
    EXPECT_TRUE(reaches(one, two, two.v4, 2s));
    EXPECT_TRUE(reaches(one, two, two.v6, 2s));
    EXPECT_EQ(one->mtu(), 4092U);
}

// Like Linux, this peer announces nothing, and only answers.
struct QuietPeer : Subnet {
    QuietPeer() {
        activate();
        EXPECT_TRUE(comes_up(one));
        start_peer();
    }
    void start_peer() {
        auto next = std::make_unique<RawPeer>(*b);
        next->react = [this](EtherType type, Bytes body) {
            const auto arp =
                type == EtherType::arp ? ArpMessage::parse(body, sizeof(HardwareAddress)) : std::nullopt;
            if (!arp || arp->target == one.v4) return;
            const Gid gid = crowd ? Gid::of(Guid{arp->target.half(1)}) : b.gid();
            const ArpMessage reply{ArpMessage::Operation::reply,
                                   HardwareAddress{0x80, peer->channel->qpn(), gid}.link_address(),
                                   arp->target, arp->sender_link, arp->sender};
            peer->send(a.lid(), arp->sender_link, type, reply.build());
            ++answers;
        };
        peer = std::move(next);
    }
    // Whether the neighbour is confirmed again, which takes a probe that gets through, within 10 s.
    bool is_confirmed_after(const std::function<void()>& change) {
        const auto keep_busy_until = [&](const std::function<bool()>& done) {
            return run_until([&] { return one.send(udp(one.v4, ip("198.18.0.2"))), done(); }, 10s);
        };
        EXPECT_TRUE(keep_busy_until([&] { return answers > 0; }));
        loop.run_for(10ms);
        change();
        return keep_busy_until(
            [&] { return one.tally().at("ipoib_paths_changed") + one.tally().at("neighbor_changed") > 0; });
    }

    Host one{a.port, 1, {}, 16383};
    std::unique_ptr<RawPeer> peer;
    size_t answers = 0;
};

TEST_F(QuietPeer, IsFoundAgainAtAnotherLid) {
    EXPECT_TRUE(
        is_confirmed_after([&] { test::edit_port_info(*b, [](PortInfo& info) { info.lid = Lid{9}; }); }));
}

TEST_F(QuietPeer, IsFoundAgainAtAnotherQpn) {
    EXPECT_TRUE(is_confirmed_after([&] { start_peer(); }));
}

TEST_F(QuietPeer, AThousandResolveAtOnceThroughALossySa) {
    Host two{b.port, 2};
    peer->react = [answer = peer->react, &two](EtherType type, Bytes body) {
        const auto arp = ArpMessage::parse(body, sizeof(HardwareAddress));
        if (arp && arp->target != two.v4) answer(type, body);
    };
    ASSERT_TRUE(comes_up(two) && reaches(one, two, two.v4));
    crowd = true;
    sa_loss = 0.1;
    for (unsigned number = 1; number <= 1000; ++number)
        ASSERT_TRUE(one.send(udp(one.v4, inet::host(number))));

    for (int established = 0; established < 400; ++established, loop.run_for(10ms)) {
        ASSERT_TRUE(one.send(udp(one.v4, two.v4)));
        ASSERT_EQ(two.receive().size(), 1U);
    }
    // The crowd's QP has no receive queue, so this is as far as their packets get.
    EXPECT_THAT(one.drops(), ElementsAre(Pair("tx_drop_no_such_qp", 1000)));
    EXPECT_EQ(rte_mempool_in_use_count(one.pool.get()), 0U);
    EXPECT_LT(path_queries, 1020U);
}

TEST_F(Subnet, AnswersLinuxAsLinuxDoes) {
    if (!test::have_captures()) return;
    activate();
    // The first question of each kind in a capture of two Linux hosts, and the other's answer to it.
    std::map<EtherType, std::vector<Packet>> exchanges;
    for (const auto& frame : test::read_capture("ib/ipoib-ud.pcap")) {
        const Bytes payload = parse_packet(frame.packet()).value().payload;
        const EtherType type = type_of(load<PayloadTag>(payload.data()));
        const Bytes body = payload.subspan(sizeof(PayloadTag));
        const auto nd = inet::NdMessage::parse(body, sizeof(HardwareAddress));
        if (type == EtherType::arp ||
            (nd && nd->link_address && nd->type >= inet::NdType::neighbor_solicitation))
            exchanges[type].emplace_back(body.begin(), body.end());
    }
    const auto request = ArpMessage::parse(exchanges[EtherType::arp].at(0), 20).value();
    const auto reply = ArpMessage::parse(exchanges[EtherType::arp].at(1), 20).value();
    const auto solicitation = inet::NdMessage::parse(exchanges[EtherType::ipv6].at(0), 20).value();
    const auto asker = HardwareAddress::of(request.sender_link);
    const End& far = *owner_of(asker.gid);
    const End& near = &far == &a ? b : a;

    Host host{near.port, 1};
    host->set_addresses({{request.target, 24}, {solicitation.target, 64}});
    RawPeer peer{*far};
    ASSERT_TRUE(comes_up(host));
    loop.run_for(5s);
    EXPECT_EQ(HardwareAddress::of(host->link_address()).gid, HardwareAddress::of(reply.sender_link).gid);

    // QPNs are each implementation's own.
    const auto with_our_qpns = [&](Packet packet, EtherType type) {
        const auto ours = [&](const inet::LinkAddress& address) {
            auto hardware = HardwareAddress::of(address);
            return hardware.gid != asker.gid
                       ? host->link_address()
                       : HardwareAddress{hardware.flags, peer.channel->qpn(), asker.gid}.link_address();
        };
        if (type == EtherType::ipv6) return inet::translate_nd(packet, 20, ours).value();
        store(&packet[8], HardwareAddress::of(ours(inet::LinkAddress::of(Bytes{packet}.subspan(8)))));
        if (packet[7] == 2)
            store(&packet[32], HardwareAddress::of(ours(inet::LinkAddress::of(Bytes{packet}.subspan(32)))));
        return packet;
    };
    for (const auto& [type, packets] : exchanges) {
        peer.heard.clear();
        peer.send(near.lid(), host->link_address(), type, with_our_qpns(packets.at(0), type));
        loop.run_for(50ms);
        EXPECT_THAT(peer.heard, ElementsAre(with_our_qpns(packets.at(1), type)));
    }
}

TEST_F(Subnet, FollowsAPkeyThatIsMissingAddedMovedRemovedAndRestored) {
    activate();
    set_pkeys(a, {0xffff, 0x8001});
    Host one{a.port, 1, {.pkey = Pkey{0x8001}}};
    Host two{b.port, 2, {.pkey = Pkey{0x0001}}};
    loop.run_for(1s);
    EXPECT_THAT(two->why_down(), HasSubstr("P_Key 0x0001 is absent"));
    EXPECT_FALSE(two.send(udp(two.v4, one.v4)));

    set_pkeys(b, {0xffff, 0x8001});
    EXPECT_TRUE(comes_up(two) && reaches(two, one, one.v4));
    set_pkeys(b, {0xffff, 0x8002, 0, 0x8001});
    EXPECT_TRUE(reaches(two, one, one.v4, 50ms) && reaches(one, two, two.v4, 50ms));
    set_pkeys(b, {0xffff, 0x8002});
    EXPECT_FALSE(two->is_up() || reaches(one, two, two.v4));
    set_pkeys(b, {0xffff, 0x8002, 0x8001});
    EXPECT_TRUE(comes_up(two) && reaches(two, one, one.v4) && reaches(one, two, two.v6));
    EXPECT_THAT(two.events, ElementsAre(true, false, true));
}

TEST_F(Subnet, KeepsPartitionsOfOnePortApart) {
    activate();
    for (const End* end : {&a, &b}) set_pkeys(*end, {0xffff, 0x8001});
    Host one{a.port, 1};
    Host two{b.port, 2};
    Host child_one{a.port, 1, {.pkey = Pkey{0x8001}}};
    Host child_two{b.port, 2, {.pkey = Pkey{0x8001}}};
    for (const IpAddress& to : {two.v4, limited_broadcast}) {
        EXPECT_TRUE(reaches(one, two, to));
        EXPECT_THAT(child_two.receive(), IsEmpty());
        EXPECT_TRUE(reaches(child_one, child_two, to));
        EXPECT_THAT(two.receive(), IsEmpty());
    }
}

TEST_F(Subnet, LetsLimitedMembersTalkOnlyToFullOnes) {
    activate();
    for (const End* end : {&a, &b}) set_pkeys(*end, {0xffff, 0x0001});
    Host one{a.port, 1, {.pkey = Pkey{0x8001}}};
    Host two{b.port, 2, {.pkey = Pkey{0x8001}}};
    EXPECT_FALSE(reaches(one, two, two.v4, 2s));
    EXPECT_THAT(two.drops(), ElementsAre(testing::Key("rx_drop_bad_pkey")));
    set_pkeys(b, {0xffff, 0x8001});
    EXPECT_TRUE(reaches(one, two, two.v4, 5s) && reaches(two, one, one.v4));
}

TEST_F(Subnet, FollowsIndexZeroWithNoPkey) {
    activate();
    Host two{b.port, 2};
    ASSERT_TRUE(comes_up(two));
    set_pkeys(a, {0xffff, 0x8005});
    set_pkeys(b, {0x8005, 0xffff});
    Host one{a.port, 1, {.pkey = Pkey{0x8005}}};
    EXPECT_TRUE(reaches(one, two, two.v6, 2s));
    EXPECT_EQ(two->pkey(), Pkey{0x8005});
    EXPECT_THAT(two.events, ElementsAre(true, false, true));
    EXPECT_EQ(join_state(b, limited_broadcast), 0);
}

TEST_F(Subnet, UsesAChosenGidOnceThePortHasIt) {
    activate();
    const Gid chosen = Gid::of(Guid{0x77});
    Host one{a.port, 1};
    Host two{b.port, 2, {.gid = chosen}};
    loop.run_for(1s);
    EXPECT_THAT(two->why_down(), HasSubstr("GID fe80::77 is not one of the port's"));
    ASSERT_EQ(test::set_own(*b, GuidInfo{{test::linux_guid, chosen.guid()}}), 0);
    EXPECT_TRUE(comes_up(two) && reaches(one, two, two.v4));
    EXPECT_EQ(HardwareAddress::of(two->link_address()).gid, chosen);
}

TEST_F(TwoHosts, FollowANewSubnetPrefix) {
    ASSERT_TRUE(reaches(one, two, two.v4));
    for (const End* end : {&a, &b})
        test::edit_port_info(**end, [](PortInfo& info) { info.gid_prefix = 0xfec0'0000'0000'0001; });
    EXPECT_TRUE(reaches(one, two, two.v4, 2s));
    EXPECT_EQ(HardwareAddress::of(two->link_address()).gid.prefix(), 0xfec0'0000'0000'0001);
}

struct DownLink : Subnet {
    void expect_one_line(const testing::Matcher<std::string>& says, const std::function<void()>& remedy,
                         const Options& options = {}) {
        Log log;
        const Host host{b.port, 2, options};
        loop.run_for(60s);
        EXPECT_FALSE(host->is_up());
        EXPECT_THAT(log.lines_with("ib2"), ElementsAre(says));
        remedy();
        EXPECT_TRUE(comes_up(host));
        EXPECT_EQ(host->why_down(), "");
    }
};

TEST_F(DownLink, HasNoSubnetManager) {
    expect_one_line(HasSubstr("subnet manager"), [&] { activate(); });
}

TEST_F(DownLink, HasASilentSa) {
    activate();
    sa_away = true;
    expect_one_line(HasSubstr("no subnet manager answers"), [&] { sa_away = false; });
}

TEST_F(DownLink, LacksItsPkey) {
    activate();
    expect_one_line(HasSubstr("P_Key 0x8001 is absent"), [&] { set_pkeys(b, {0xffff, 0x8001}); },
                    {.pkey = Pkey{0x8001}});
}

TEST_F(DownLink, HasNoBroadcastGroup) {
    activate();
    join_status = 0x0600;
    expect_one_line(AllOf(HasSubstr("no broadcast group"), HasSubstr("0x0600")), [&] { join_status = 0; });
}

TEST_F(DownLink, IsTooSlowForItsGroup) {
    activate();
    join_status = 0x0200;
    expect_one_line(AllOf(HasSubstr("rate or MTU"), HasSubstr("0x0200")), [&] { join_status = 0; });
}

TEST_F(DownLink, IsGivenAGroupWithTooHighAnMtu) {
    activate();
    test::edit_port_info(*b, [](PortInfo& info) { info.neighbor_mtu_sm_sl.set_high(IBV_MTU_1024); });
    expect_one_line(HasSubstr("2048, is too high for the port's 1024"), [&] {
        group_mtu = IBV_MTU_1024;
        reregister(b);
    });
}

// With the embedded subnet manager, and ports that only their interfaces keep enabled.
struct BackToBack : testing::TestWithParam<Guid>, test::EmptyLab {
    std::unique_ptr<Host> start(Guid guid, unsigned number) {
        return std::make_unique<Host>(open_port(loop, options(guid)), number);
    }
};

TEST_P(BackToBack, KeepsWhatHasArrivedAndRecoversWhenThePeerRestarts) {
    const auto survivor = start(Guid{5}, 1);
    auto peer = start(GetParam(), 2);
    const Packet out = udp(survivor->v4, peer->v4);
    const Packet back = udp(peer->v4, survivor->v4);
    const auto gets_through = [&] { return survivor->send(out), !peer->receive().empty(); };
    ASSERT_TRUE(run_until(gets_through));
    ASSERT_TRUE(peer->send(back));
    loop.run_for(10ms);

    peer.reset();
    ASSERT_TRUE(run_until([&] { return !(*survivor)->is_up(); }));
    EXPECT_THAT(survivor->receive(), ElementsAre(back));
    EXPECT_FALSE(survivor->send(out));
    loop.run_for(20s);

    peer = start(GetParam(), 2);
    EXPECT_TRUE(run_until(gets_through, 1s));
    EXPECT_THAT(survivor->drops(), IsEmpty());
    EXPECT_THAT(peer->drops(), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(WithAndWithoutTheSubnetManager, BackToBack, testing::Values(Guid{4}, Guid{6}));

}  // namespace
}  // namespace ipoib
