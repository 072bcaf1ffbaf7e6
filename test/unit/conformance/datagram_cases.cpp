// What DatagramChannel promises its users, whichever adapter is behind it.
#include <set>

#include <netinet/in.h>

#include "ipath/inet/steering.hpp"

#include "unit/conformance/endpoint.hpp"

namespace ipath::test {
namespace {

constexpr Gid group{{0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, 0, 0x12, 1}};
constexpr Gid other_group{{0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, 0, 0x12, 2}};
constexpr Lid mlid{0xc020};

Body udp_packet(uint8_t flow, uint8_t sequence) {
    return {0x45, 0,   0,  29, 0, 0, 0,    0, 64, IPPROTO_UDP, 0, 0, 198, 18,      0,
            1,    198, 18, 0,  2, 4, flow, 0, 9,  0,           9, 0, 0,   sequence};
}

Body neighbor_solicitation() {
    Body body(64);
    body[0] = 0x60;
    body[6] = IPPROTO_ICMPV6;
    body[40] = 135;
    return body;
}

TEST_P(Conformance, CarriesEverySizeUpToTheMtu) {
    Endpoint a{port(0), {}};
    Endpoint b{port(1), {}};
    const Departure departure{&a.to(b), {0x12, 0x34, 0x56, 0x78}};
    const size_t largest = mtu_bytes(port(0).attributes().active_mtu) - sizeof(PayloadTag);
    for (const size_t size : std::vector<size_t>{0, 1, 2, 3, 46, 120, 121, 1500, 2034, 2035, 2044, largest}) {
        a.send(numbered(size, size), departure);
        const Heard heard = b.hear(1).front();
        EXPECT_EQ(heard.body, numbered(size, size));
        EXPECT_EQ(heard.arrival.tag, departure.tag);
        EXPECT_EQ(heard.arrival.source, port(0).attributes().lid);
        EXPECT_FALSE(heard.arrival.multicast);
    }
    a.send(numbered(largest + 1), departure);
    EXPECT_EQ(a.counter("tx_drop_too_long"), 1U);
}

TEST_P(Conformance, KeepsOrderRoundItsRings) {
    Endpoint a{port(0), {}};
    Endpoint b{port(1), {}};
    const Departure departure{&a.to(b), ipv4_tag};
    for (size_t number = 0; number < 1200;) {
        std::vector<Body> bodies;
        std::vector<rte_mbuf*> burst;
        for (; burst.size() < 50; ++number)
            burst.push_back(a.frame(bodies.emplace_back(numbered(60 + number % 100, number))));
        a.send(burst, departure);
        ASSERT_EQ(bodies_of(b.hear(bodies.size())), bodies);
    }
    EXPECT_EQ(a.drops() + b.drops(), 0U);
}

TEST_P(Conformance, EachPacketOfABurstHasItsOwnTagAndDestination) {
    Endpoint a{port(0), {}};
    Endpoint b{port(1), {}};
    Endpoint c{port(1), {}};
    const std::array<Departure, 3> departures{{{&a.to(b), {1}}, {&a.to(c, true), {2}}, {&a.to(b), {3}}}};
    std::array packets{a.frame(numbered(300, 1)), a.frame(numbered(300, 2)), a.frame(numbered(300, 3))};
    {
        const Gate::Pass pass{a.send_gates[0]};
        ASSERT_EQ(a.channel->sender(0).send(packets, departures.data()), 3U);
    }
    const auto at_b = b.hear(2);
    const Heard at_c = c.hear(1).front();
    EXPECT_EQ(bodies_of(at_b), (std::vector{numbered(300, 1), numbered(300, 3)}));
    EXPECT_EQ(at_b[0].arrival.tag, PayloadTag{1});
    EXPECT_EQ(at_b[1].arrival.tag, PayloadTag{3});
    EXPECT_EQ(at_c.arrival.tag, PayloadTag{2});
    EXPECT_FALSE(at_c.arrival.multicast) << "a GRH does not make a multicast";
}

TEST_P(Conformance, SendsAndReceivesChains) {
    Endpoint a{port(0), {.frame_room = 128}};
    Endpoint b{port(1), {.frame_room = 256}};
    const Departure departure{&a.to(b), ipv4_tag};
    for (const size_t size : {200, 800, 2000}) {
        a.send(numbered(size), departure);
        EXPECT_EQ(b.hear(1).front().body, numbered(size));
    }
    rte_mbuf* broken = a.frame(numbered(200));
    broken->pkt_len += 1;
    a.send(std::vector{broken}, departure);
    EXPECT_EQ(a.counter("tx_drop_bad_chain"), 1U);
}

TEST_P(Conformance, NeverWritesToAPacketThatItSends) {
    Endpoint a{port(0), {}};
    Endpoint b{port(1), {}};
    const Departure departure{&a.to(b), ipv4_tag};
    const Owned<rte_mbuf> shared{a.frame(numbered(500))};
    const auto whole_buffer = [&] {
        return Body(static_cast<uint8_t*>(shared->buf_addr),
                    first_segment(shared.get()).data() + shared->data_len);
    };
    const Body before = whole_buffer();
    rte_mbuf_refcnt_update(shared.get(), 1);
    a.send(std::vector{shared.get(), rte_pktmbuf_clone(shared.get(), a.pool.get())}, departure);

    EXPECT_EQ(bodies_of(b.hear(2)), std::vector(2, numbered(500)));
    EXPECT_TRUE(eventually([&] { return rte_mbuf_refcnt_read(shared.get()) == 1; }));
    EXPECT_EQ(whole_buffer(), before);
}

TEST_P(Conformance, SendsFromAnyMemory) {
    Endpoint a{port(0), {}};
    Endpoint b{port(1), {}};
    const Departure departure{&a.to(b), ipv4_tag};
    for (size_t round = 0; round < 2; ++round) {  // The second pool is likely to take the first one's place.
        const Pool late{63};
        for (size_t number = 0; number < 3; ++number) {
            a.send(std::vector{a.frame(numbered(400, number), late.get()), a.frame(numbered(400, round))},
                   departure);
            EXPECT_EQ(bodies_of(b.hear(2)), (std::vector{numbered(400, number), numbered(400, round)}));
        }
        ASSERT_TRUE(eventually([&] { return rte_mempool_full(late.get()) != 0; }));
    }

    Body heap = numbered(Endpoint::frame_header + 400);
    bool freed = false;
    rte_mbuf_ext_shared_info owner{[](void*, void* flag) { *static_cast<bool*>(flag) = true; }, &freed, 1};
    rte_mbuf* external = rte_pktmbuf_alloc(a.pool.get());
    rte_pktmbuf_attach_extbuf(external, heap.data(), RTE_BAD_IOVA, heap.size(), &owner);
    rte_pktmbuf_append(external, heap.size());
    a.send(std::vector{external}, departure);
    EXPECT_EQ(b.hear(1).front().body, Body(heap.begin() + Endpoint::frame_header, heap.end()));
    EXPECT_TRUE(eventually([&] { return freed; }));
}

TEST_P(Conformance, SpreadsFlowsOverQueuesByTheirHash) {
    Endpoint a{port(0), {.queues = 2}};
    Endpoint b{port(1), {.queues = 3}};
    const Departure departure{&a.to(b), ipv4_tag};
    for (uint8_t sequence = 0; sequence < 3; ++sequence)
        for (uint8_t flow = 0; flow < 24; ++flow) a.send(udp_packet(flow, sequence), departure, flow % 2);

    std::array<uint8_t, 24> next{};
    std::set<size_t> used;
    for (const Heard& heard : b.hear(72)) {
        EXPECT_EQ(heard.queue, inet::queue_for(inet::flow_hash(inet::EtherType::ipv4, heard.body), 3));
        EXPECT_EQ(heard.body.at(28), next.at(heard.body.at(21))++);
        used.insert(heard.queue);
    }
    EXPECT_EQ(used.size(), 3U);
}

TEST_P(Conformance, AQueueReceivesWhileTheOthersAreNotPolled) {
    Endpoint a{port(0), {}};
    Endpoint b{port(1), {.queues = 2}};
    const Departure departure{&a.to(b), ipv4_tag};
    size_t for_second = 0;
    for (uint8_t flow = 0; flow < 16; ++flow) {
        for_second += inet::queue_for(inet::flow_hash(inet::EtherType::ipv4, udp_packet(flow, 0)), 2);
        a.send(udp_packet(flow, 0), departure);
    }
    ASSERT_GT(for_second, 0U);
    EXPECT_TRUE(eventually([&] { return b.poll(1), b.heard.size() == for_second; }));
    b.hear(16);
}

TEST_P(Conformance, ControlHearsArpAndNdWithNoQueuePolledAndDataWaits) {
    Endpoint a{port(0), {}};
    Endpoint b{port(1), {}};
    const Destination& to = a.to(b);
    for (size_t number = 0; number < 20; ++number) a.send(numbered(100, number), {&to, ipv4_tag});
    a.channel->send_control(to, arp_tag, numbered(56));
    a.channel->send_control(to, ipv6_tag, neighbor_solicitation());

    ASSERT_TRUE(eventually([&] { return b.heard_by_control.size() == 2; }));
    EXPECT_EQ(bodies_of(b.heard_by_control), (std::vector{numbered(56), neighbor_solicitation()}));
    EXPECT_EQ(b.heard_by_control[0].arrival.tag, arp_tag);
    EXPECT_EQ(b.heard_by_control[0].arrival.source, port(0).attributes().lid);
    const auto data = b.hear(20);
    for (size_t number = 0; number < 20; ++number) EXPECT_EQ(data[number].body, numbered(100, number));
}

TEST_P(Conformance, GroupsAreToldApartByMgidAndLastAsLongAsAnyAttachment) {
    Endpoint a{port(0), {}};
    Endpoint b{port(1), {}};
    Subscription first = b.channel->attach(group, mlid);
    Subscription second = b.channel->attach(group, mlid);
    const Departure to_group{&a.to(group, mlid), ipv4_tag};
    first.reset();
    a.send(numbered(60, 1), {&a.to(other_group, mlid), ipv4_tag});
    a.send(numbered(60, 2), to_group);
    const Heard heard = b.hear(1).front();
    EXPECT_EQ(heard.body, numbered(60, 2));
    EXPECT_TRUE(heard.arrival.multicast);

    second.reset();
    a.send(numbered(60, 3), to_group);
    a.send(numbered(60, 4), {&a.to(b), ipv4_tag});
    EXPECT_EQ(b.hear(1).front().body, numbered(60, 4));
}

TEST_P(Conformance, AGroupSurvivesANewMlid) {
    Endpoint a{port(0), {}};
    Endpoint b{port(1), {}};
    constexpr Lid after_sm_restart{0xc021};
    Subscription attached = b.channel->attach(group, mlid);
    attached = b.channel->attach(group, after_sm_restart);
    a.send(numbered(60), {&a.to(group, after_sm_restart), ipv4_tag});
    EXPECT_EQ(b.hear(1).front().body, numbered(60));
}

TEST_P(Conformance, OurOwnMulticastsReachEveryoneButUs) {
    Endpoint a{port(0), {.queues = 2}};
    Endpoint beside{port(0), {}};
    Endpoint b{port(1), {}};
    const std::array attached{a.channel->attach(group, mlid), beside.channel->attach(group, mlid),
                              b.channel->attach(group, mlid)};
    const Destination& to = a.to(group, mlid);
    a.send(numbered(60, 1), {&to, ipv4_tag}, 0);
    a.send(numbered(60, 1), {&to, ipv4_tag}, 1);
    a.channel->send_control(to, arp_tag, numbered(56));
    b.hear(2);
    beside.hear(2);
    ASSERT_TRUE(eventually([&] { return b.heard_by_control.size() + beside.heard_by_control.size() == 2; }));

    b.send(numbered(60, 2), {&b.to(group, mlid), ipv4_tag});
    EXPECT_EQ(a.hear(1).front().body, numbered(60, 2));
    EXPECT_TRUE(a.heard_by_control.empty());
}

TEST_P(Conformance, ReachesAnotherChannelOfItsOwnPort) {
    Endpoint a{port(0), {}};
    Endpoint beside{port(0), {}};
    a.send(numbered(200), {&a.to(beside), ipv4_tag});
    EXPECT_EQ(beside.hear(1).front().body, numbered(200));
}

TEST_P(Conformance, OnlyTheRightQkeyGetsIn) {
    Endpoint a{port(0), {}};
    Endpoint b{port(1), {}};
    a.channel->activate(0, Qkey{0x1234});
    a.send(numbered(60, 1), {&a.to(b), ipv4_tag});
    a.channel->activate(0, test_qkey);
    a.send(numbered(60, 2), {&a.to(b), ipv4_tag});
    EXPECT_EQ(b.hear(1).front().body, numbered(60, 2));
}

TEST_P(Conformance, ActivatingAgainWithTheSameKeysLosesNothing) {
    Endpoint a{port(0), {}};
    Endpoint b{port(1), {}};
    std::vector packets{a.frame(numbered(60))};
    ASSERT_EQ(a.offer(packets, {&a.to(b), ipv4_tag}), 1U);
    b.channel->activate(0, test_qkey);
    b.hear(1);
}

TEST_P(Conformance, DeactivatingReturnsEveryMbufAndKeepsTheQpnAndGroups) {
    Endpoint a{port(0), {}};
    Endpoint b{port(1), {}};
    const Subscription attached = a.channel->attach(group, mlid);
    const Qpn qpn = a.channel->qpn();
    const Departure departure{&a.to(b), ipv4_tag};
    for (size_t number = 0; number < 10; ++number) a.send(numbered(1000, number), departure);
    a.channel->deactivate();
    EXPECT_EQ(rte_mempool_in_use_count(a.pool.get()), 0U);
    b.hear(10);

    std::vector refused{a.frame(numbered(60))};
    ASSERT_EQ(a.offer(refused, departure), 0U);
    a.channel->activate(0, test_qkey);
    EXPECT_EQ(a.channel->qpn(), qpn);
    a.send(refused, {&a.to(b), ipv4_tag});
    b.hear(1);
    b.send(numbered(60), {&b.to(group, mlid), ipv4_tag});
    a.hear(1);
}

TEST_P(Conformance, ADestinationMayEndAsSoonAsItsBurstHas) {
    Endpoint a{port(0), {}};
    Endpoint b{port(1), {}};
    std::vector<rte_mbuf*> burst(32);
    for (rte_mbuf*& packet : burst) packet = a.frame(numbered(1000));
    ASSERT_EQ(a.offer(burst, {&a.to(b), ipv4_tag}), 32U);
    pair->loop.retire(std::move(a.destinations.back()));
    pair->loop.readers().drain();
    b.hear(32);
}

TEST_P(Conformance, ReceivingResumesWhenThePoolHasMbufsAgain) {
    Endpoint a{port(0), {}};
    Endpoint b{port(1), {}};
    const Departure departure{&a.to(b), ipv4_tag};
    std::vector<Owned<rte_mbuf>> hoard;
    const auto hoard_the_rest = [&] {
        while (rte_mbuf* mbuf = rte_pktmbuf_alloc(b.pool.get())) hoard.emplace_back(mbuf);
    };
    ASSERT_TRUE(eventually([&] {
        hoard_the_rest();
        std::vector<rte_mbuf*> burst(16);
        for (rte_mbuf*& packet : burst) packet = a.frame(numbered(60));
        a.offer(burst, departure);
        rte_pktmbuf_free_bulk(burst.data(), burst.size());
        b.poll(0);
        return b.counter("rx_waited_for_mbufs") > 0;
    }));
    hoard.clear();
    a.send(numbered(61), departure);
    EXPECT_TRUE(
        eventually([&] { return b.poll(0), !b.heard.empty() && b.heard.back().body == numbered(61); }));
}

}  // namespace
}  // namespace ipath::test
