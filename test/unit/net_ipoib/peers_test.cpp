// Peers that change while the application does nothing about it.
#include "bridged.hpp"
#include "support/fateful_port.hpp"

namespace ipoib::ethdev {
namespace {

using inet::NdMessage;
using inet::NdType;

// Like Linux, the peer announces nothing, and only answers.
struct SilentPeer : Bridged, testing::WithParamInterface<IpAddress> {
    SilentPeer() {
        start(a.port);
        start_peer();
        loop.run_for(10ms);
        introduce(*peer, GetParam(), address());
        loop.run_for(10ms);
        alias = header_of(receive().at(0)).source;
    }
    void start_peer() {
        auto next = std::make_unique<RawPeer>(*b);
        next->react = std::bind_front(&SilentPeer::answer, this);
        peer = std::move(next);
        const Gid group = mgid_of(inet::solicited_node_group(two6), Pkey::default_full);
        members[group][b.gid()] = full_member;
        solicited = peer->channel->attach(group, mlid);
    }
    [[nodiscard]] HardwareAddress address() const { return {0, peer->channel->qpn(), b.gid()}; }

    void answer(EtherType type, Bytes body) {
        ++probes;
        const LinkAddress own = address().link_address();
        if (type == EtherType::arp) {
            const auto arp = ArpMessage::parse(body, sizeof(HardwareAddress)).value();
            EXPECT_TRUE(arp.sender.is_unspecified());
            peer->send(a.lid(), arp.sender_link, type,
                       ArpMessage{ArpMessage::Operation::reply, own, arp.target, arp.sender_link, arp.sender}
                           .build());
        } else {
            const auto nd = NdMessage::parse(body, sizeof(HardwareAddress)).value();
            peer->send(a.lid(), nd.link_address.value(), type,
                       NdMessage{NdType::neighbor_advertisement, nd.target, nd.source, nd.target,
                                 NdMessage::solicited_flag,
                                 nd.destination.is_multicast() ? std::optional{own} : std::nullopt}
                           .build());
        }
    }

    bool under_traffic(const std::function<bool()>& done, Duration limit) {
        const Packet bytes = frame(alias, udp(GetParam().is_v4() ? one : one6, GetParam()));
        for (const Instant end = loop.now() + limit; !done(); loop.run_for(100ms)) {
            if (loop.now() >= end) return false;
            send(bytes);
        }
        return true;
    }

    std::unique_ptr<RawPeer> peer;
    Subscription solicited;
    Mac alias{};
    unsigned probes = 0;
};

INSTANTIATE_TEST_SUITE_P(Families, SilentPeer, testing::Values(two, two6));

TEST_P(SilentPeer, IsProbedOnlyWhileInUseAndUnseenByTheApplication) {
    loop.run_for(20s);
    EXPECT_EQ(probes, 0U);
    under_traffic([] { return false; }, 20s);
    EXPECT_THAT(probes, AllOf(testing::Ge(3), testing::Le(5)));
    EXPECT_THAT(receive(), IsEmpty());
    EXPECT_EQ(path_queries, 1U);
}

TEST_P(SilentPeer, IsFoundAgainAtAnotherLid) {
    ASSERT_TRUE(under_traffic([&] { return probes > 0; }, 10s));
    test::edit_port_info(*b, [](PortInfo& info) { info.lid = Lid{9}; });
    EXPECT_TRUE(under_traffic([&] { return count("ipoib_paths_changed") == 1; }, 10s));
}

TEST_P(SilentPeer, IsAnnouncedToTheApplicationAtAnotherQpn) {
    ASSERT_TRUE(under_traffic([&] { return probes > 0; }, 10s));
    solicited.reset();
    start_peer();
    std::vector<Packet> heard;
    ASSERT_TRUE(under_traffic([&] { return !(heard = receive()).empty(); }, 10s));
    const Mac moved = alias_of(address());
    ASSERT_NE(moved, alias);
    const LinkAddress link = LinkAddress::of(moved);
    EXPECT_THAT(
        heard, ElementsAre(GetParam().is_v4()
                               ? frame(broadcast_mac,
                                       ArpMessage{ArpMessage::Operation::request, link, two, {}, two}.build(),
                                       EtherType::arp, moved)
                               : frame(inet::group_mac(inet::all_nodes),
                                       NdMessage{NdType::neighbor_advertisement, two6, inet::all_nodes, two6,
                                                 NdMessage::override_flag, link}
                                           .build(),
                                       {}, moved)));
}

TEST_F(Bridged, AnMtuChangeWhileAConnectionOpensDelaysNoPacket) {
    bool requests_are_lost = true;
    test::FatefulPort::Fate fate = [&](Mad&) { return std::vector(requests_are_lost ? 0 : 1, Duration{}); };
    const Subscription ends_before_its_fate{[this] { bridge.reset(); }};
    settings.arguments.interface.mode = Mode::connected;
    start(std::make_shared<test::FatefulPort>(a.port, fate));
    Host peer{b.port, 2, {.mode = Mode::connected}};
    ASSERT_TRUE(comes_up(peer));
    const Mac alias = bridge->translator().aliases().learn(HardwareAddress::of(peer->link_address()));
    ASSERT_TRUE(send(frame(alias, udp(one, two, 5000))));
    loop.run_for(50ms);
    ASSERT_THAT(bridge->engine().connections(),
                ElementsAre(testing::Field(&ConnectionEntry::state, "connecting")));

    requests_are_lost = false;
    settings.mtu = 9000;
    bridge->follow_settings();
    loop.run_for(50ms);
    EXPECT_THAT(peer.receive(), ElementsAre(udp(one, two, 5000)));
}

TEST_F(Bridged, AFrameThatTheChannelDropsIsNotCountedAsSent) {
    settings.arguments.interface.mode = Mode::connected;
    start(a.port);
    const Mac nobody = bridge->translator().aliases().learn({0, Qpn{0x70'0000}, b.gid()});
    for (const size_t size : {64, 5000}) ASSERT_TRUE(send(frame(nobody, udp(one, two, size))));
    loop.run_for(50ms);
    EXPECT_EQ(count("tx_drop_no_such_qp"), 1U);
    EXPECT_EQ(count("tx_drop_over_path_mtu"), 1U);
    EXPECT_EQ(count("tx_packets"), 0U);
    ASSERT_TRUE(send(frame(broadcast_mac, udp(one, limited_broadcast))));
    loop.run_for(50ms);
    EXPECT_EQ(count("tx_packets"), 1U);
}

}  // namespace
}  // namespace ipoib::ethdev
