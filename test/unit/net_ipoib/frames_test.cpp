#include <set>

#include "ipath/inet/arp.hpp"
#include "ipath/inet/nd.hpp"
#include "ipath/inet/steering.hpp"

#include "ethdev.hpp"

namespace ipoib::ethdev {
namespace {

using inet::ArpMessage;
using inet::LinkAddress;
using inet::NdMessage;
using inet::NdType;

TEST_F(Ethdev, CarriesAGeneratorsTrafficWithNoLossFromTheFirstPacket) {
    plug();
    a->start({.tx_offloads = RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE});
    b->start({});
    const Packet bytes = frame(stock_peer, udp(one, two, 50));
    uint64_t sent = 0;
    uint64_t received = 0;
    ASSERT_TRUE(eventually([&] {
        std::array<rte_mbuf*, 200> burst{};
        if (sent < 20'000) {
            for (rte_mbuf*& packet : burst) packet = a->pool.packet(bytes);
            const uint16_t taken = rte_eth_tx_burst(a->id, 0, burst.data(), burst.size());
            rte_pktmbuf_free_bulk(&burst[taken], burst.size() - taken);
            sent += taken;
        }
        const uint16_t count = rte_eth_rx_burst(b->id, 0, burst.data(), burst.size());
        rte_pktmbuf_free_bulk(burst.data(), count);
        received += count;
        return sent >= 20'000 && received == sent;
    }));
    EXPECT_THAT(a->drops(), IsEmpty());
    EXPECT_THAT(b->drops(), IsEmpty());
    EXPECT_EQ(a->stats().opackets, sent);
    EXPECT_EQ(a->stats().q_obytes[0], 64 * sent);
    EXPECT_EQ(b->stats().ipackets, sent);
    EXPECT_EQ(b->stats().ibytes, 64 * sent);
    ASSERT_EQ(rte_eth_stats_reset(b->id), 0);
    EXPECT_EQ(b->stats().ipackets, 0U);
}

TEST_F(Ethdev, SendsEachFrameOfAMixedBurstItsOwnWay) {
    plug(",ip=198.18.0.1/24,ip=2001:db8::1/64,gateway=198.18.0.2");
    start();
    const std::vector carried{udp(one, two), udp(one, two, 100), udp(one6, two6), udp(one6, two6, 90),
                              udp(one, ip("198.19.0.1"))};
    for (const Packet& packet : carried) expect_carried(packet);

    std::vector<rte_mbuf*> burst;
    for (const Packet& packet : {carried[0], udp(one, two, 2045), carried[1], udp(one, ip("198.18.0.9")),
                                 carried[2], udp(one6, ip("2001:db8:1::2")), carried[3], carried[4]})
        burst.push_back(a->pool.packet(frame(stock_peer, packet)));
    burst.insert(burst.begin() + 1, {a->pool.packet(frame(stock_peer, carried[0], EtherType::vlan)),
                                     a->pool.packet(Packet(13))});
    size_t taken = 0;
    ASSERT_TRUE(eventually([&] {
        return (taken += rte_eth_tx_burst(a->id, 0, &burst[taken], burst.size() - taken)) == burst.size();
    }));
    for (const Packet& packet : carried) EXPECT_EQ(body_of(b->receive()), packet);
    ASSERT_EQ(rte_eth_dev_stop(a->id), 0);
    EXPECT_EQ(rte_mempool_in_use_count(a->pool.get()), 0U);
    EXPECT_THAT(a->drops(),
                AllOf(Contains(Pair("tx_drop_no_route", 1)), Contains(Pair("tx_drop_over_mtu", 1)),
                      Contains(Pair("tx_drop_runt", 1)), Contains(Pair("tx_drop_unsupported_protocol", 1))));
    EXPECT_EQ(a->stats().oerrors, 5U);
}

TEST_F(Ethdev, ATrainThroughOneNeighbourEndsAtAFrameThatGoesAnotherWay) {
    plug(",ip=198.18.0.1/24,ip=2001:db8::1/64,gateway=198.18.0.2,gateway=2001:db8::2");
    start();
    expect_carried(udp(one, two));
    expect_carried(udp(one6, two6));
    b->send(frame(stock_peer, udp(two, one)));
    const Mac alias = header_of(a->receive()).source;
    // How each frame arrives, if it does: its destination MAC.
    const auto expect_after_two_strangers = [&](const Mac& to, const char* odd_one,
                                                std::optional<Mac> arrives) {
        const bool v4 = ip(odd_one).is_v4();
        const IpAddress from = v4 ? one : one6;
        const Packet first = udp(from, ip(v4 ? "198.19.0.1" : "2001:db8:1::1"));
        const Packet other = udp(from, ip(v4 ? "198.19.7.2" : "2001:db8:2::2"));
        const Packet odd = udp(from, ip(odd_one));
        std::vector<rte_mbuf*> burst;
        for (const Packet& packet : {first, other, odd, first})
            burst.push_back(a->pool.packet(frame(to, packet)));
        size_t taken = 0;
        ASSERT_TRUE(eventually([&] {
            return (taken += rte_eth_tx_burst(a->id, 0, &burst[taken], burst.size() - taken)) == burst.size();
        }));
        std::multiset<std::pair<Mac, Packet>> expected{
            {b->mac(), first}, {b->mac(), other}, {b->mac(), first}};
        if (arrives) expected.emplace(*arrives, odd);
        decltype(expected) arrived;
        while (arrived.size() < expected.size()) {
            const Packet bytes = b->receive();
            if (header_of(bytes).type.get() != EtherType::arp)
                arrived.emplace(header_of(bytes).destination, body_of(bytes));
        }
        EXPECT_EQ(arrived, expected) << odd_one;
    };
    for (const char* elsewhere : {"198.18.0.9", "239.1.1.1", "2001:db8::9", "fe80::9", "ff05::9"})
        expect_after_two_strangers(stock_peer, elsewhere, std::nullopt);
    expect_after_two_strangers(stock_peer, "255.255.255.255", broadcast_mac);
    for (const char* group : {"239.1.1.2", "ff05::8"}) expect_after_two_strangers(alias, group, std::nullopt);
    expect_after_two_strangers(alias, "198.18.0.9", b->mac());
}

TEST_F(Ethdev, NeverWritesToAFrameAndTakesAnyChain) {
    start();
    const Packet bytes = frame(stock_peer, udp(one6, two6, 300));
    const Owned<rte_mbuf> chain{a->pool.packet(Bytes{bytes}.first(frame_header))};
    ASSERT_EQ(rte_pktmbuf_chain(chain.get(), a->pool.packet(body_of(bytes))), 0);
    rte_pktmbuf_refcnt_update(chain.get(), 1);
    a->send(chain.get());
    EXPECT_EQ(body_of(b->receive()), body_of(bytes));
    EXPECT_EQ(a->stats().opackets, 1U);  // Which also waits for the control thread, if that sent it.
    EXPECT_EQ(test::contents(chain.get()), bytes);
}

TEST_F(Ethdev, GivesFramesAddressesAndTypes) {
    plug(",ip=198.18.0.1/24,ip=2001:db8::1/64", ",ip=198.18.0.2/24,ip=2001:db8::2/64,mac=02:00:00:00:01:02");
    start();
    constexpr uint32_t v4 = RTE_PTYPE_L2_ETHER | RTE_PTYPE_L3_IPV4_EXT_UNKNOWN;
    constexpr uint32_t v6 = RTE_PTYPE_L2_ETHER | RTE_PTYPE_L3_IPV6_EXT_UNKNOWN;
    const Mac own{2, 0, 0, 0, 1, 2};
    Mac alias{};
    for (const auto& [packet, type, to] : std::vector<std::tuple<Packet, uint32_t, Mac>>{
             {udp(one, two), v4 | RTE_PTYPE_L4_UDP, own},
             {inet::ip_packet(one, two, Protocol::tcp, Packet(20), 0x2000), v4 | RTE_PTYPE_L4_FRAG, own},
             {inet::ip_packet(one6, two6, Protocol::tcp, Packet(20)), v6 | RTE_PTYPE_L4_TCP, own},
             {udp(one, ip("198.18.0.255")), v4 | RTE_PTYPE_L4_UDP, broadcast_mac},
             {udp(one6, inet::all_nodes), v6 | RTE_PTYPE_L4_UDP, {0x33, 0x33, 0, 0, 0, 1}}}) {
        a->send(frame(stock_peer, packet));
        const auto arrived = b->next();
        const Packet bytes = test::contents(arrived.get());
        alias = header_of(bytes).source;
        EXPECT_EQ(bytes, frame(to, packet, {}, alias));
        EXPECT_EQ(arrived->packet_type, type);
        EXPECT_EQ(arrived->port, b->id);
    }
    // A reflector's frame goes by the alias, whatever its IP destination.
    b->send(frame(alias, udp(two, ip("198.19.0.1"))));
    EXPECT_EQ(body_of(a->receive()), udp(two, ip("198.19.0.1")));

    rte_ether_addr other{{2, 0, 0, 0, 9, 9}};
    ASSERT_EQ(rte_eth_dev_default_mac_addr_set(b->id, &other), 0);
    a->send(frame(stock_peer, udp(one, two)));
    EXPECT_EQ(header_of(b->receive()).destination, load<Mac>(&other));
}

TEST_F(Ethdev, TranslatesArpBothWays) {
    plug("", "");
    start();
    a->send(frame(stock_peer, udp(one, two)));
    EXPECT_THAT(a->drops(), ElementsAre(Pair("tx_drop_unknown_alias", 1)));

    ArpMessage request{ArpMessage::Operation::request, LinkAddress::of(a->mac()), one, {}, two};
    a->send(frame(broadcast_mac, request.build(), EtherType::arp));
    const Packet asked = b->receive();
    const Mac alias_a = header_of(asked).source;
    request.sender_link = LinkAddress::of(alias_a);
    EXPECT_EQ(asked, frame(broadcast_mac, request.build(), EtherType::arp, alias_a));

    b->send(frame(
        alias_a,
        ArpMessage{ArpMessage::Operation::reply, LinkAddress::of(b->mac()), two, request.sender_link, one}
            .build(),
        EtherType::arp));
    const Packet answered = a->receive();
    const Mac alias_b = header_of(answered).source;
    const ArpMessage reply{ArpMessage::Operation::reply, LinkAddress::of(alias_b), two,
                           LinkAddress::of(a->mac()), one};
    EXPECT_EQ(answered, frame(a->mac(), reply.build(), EtherType::arp, alias_b));
    EXPECT_NE(alias_a, alias_b);
    expect_carried(udp(one, two), alias_b);

    // The application's ARP cache outlasts a restart of the port.
    ASSERT_EQ(rte_eth_dev_stop(a->id), 0);
    ASSERT_EQ(rte_eth_dev_start(a->id), 0);
    EXPECT_EQ(body_of(insist(frame(alias_b, udp(one, two)))), udp(one, two));
}

TEST_F(Ethdev, TranslatesNeighborDiscoveryForAPortWithAddresses) {
    plug("");
    start();
    const NdMessage question{NdType::neighbor_solicitation, one6, inet::solicited_node_group(two6), two6, 0,
                             LinkAddress::of(a->mac())};
    std::optional<NdMessage> answer;
    Mac source{};
    ASSERT_TRUE(eventually([&] {
        a->send(frame(inet::group_mac(question.destination), question.build()));
        const auto packet = a->poll();
        if (!packet) return false;
        const Packet bytes = test::contents(packet.get());
        source = header_of(bytes).source;
        answer = NdMessage::parse(body_of(bytes), sizeof(Mac));
        return answer && answer->destination == one6;
    }));
    EXPECT_EQ(answer->link_address, LinkAddress::of(source));
    expect_carried(udp(one6, two6), source);
}

TEST_F(Ethdev, SpreadsFlowsOverQueuesByTheHashThatItGives) {
    start({.queues = 2}, {.queues = 4, .rx_offloads = RTE_ETH_RX_OFFLOAD_RSS_HASH});
    for (unsigned flow = 0; flow < 100; ++flow)
        a->send(frame(stock_peer, udp(inet::host(flow), two)), flow % 2);
    size_t received = 0;
    ASSERT_TRUE(eventually([&] {
        for (uint16_t queue = 0; queue < 4; ++queue)
            for (; const auto packet = b->poll(queue); ++received) {
                EXPECT_NE(packet->ol_flags & RTE_MBUF_F_RX_RSS_HASH, 0U);
                EXPECT_EQ(inet::queue_for(packet->hash.rss, 4), queue);
            }
        return received == 100;
    }));
    for (size_t queue = 0; queue < 4; ++queue) EXPECT_GT(b->stats().q_ipackets[queue], 5U);
}

TEST_F(Ethdev, ADefaultMbufTakesTheLinksMtuUnchainedAndALowerMtuIsKeptTo) {
    start();
    for (const size_t size : {2034, 2035, 2044}) {
        a->send(frame(stock_peer, udp(one, two, size)));
        const auto received = b->next();
        EXPECT_EQ(body_of(test::contents(received.get())), udp(one, two, size));
        EXPECT_EQ(received->nb_segs, 1);
    }
    ASSERT_EQ(rte_eth_dev_set_mtu(b->id, 2044), 0);
    expect_carried(udp(one, two, 2044));
    ASSERT_EQ(rte_eth_dev_set_mtu(b->id, 1000), 0);
    a->send(frame(stock_peer, udp(one, two, 1001)));
    expect_carried(udp(one, two, 1000));
    EXPECT_THAT(b->drops(), ElementsAre(Pair("rx_drop_over_mtu", 1)));
    EXPECT_EQ(b->stats().ierrors, 1U);
}

}  // namespace
}  // namespace ipoib::ethdev
