#include "ethdev.hpp"

namespace {
rte_proc_type_t process_type = RTE_PROC_PRIMARY;
}

// In place of EAL's, since a real secondary process needs hugepages.
extern "C" rte_proc_type_t rte_eal_process_type() { return process_type; }

namespace ipoib::ethdev {
namespace {

TEST_F(Ethdev, RefusesAWrongArgumentInOneLine) {
    for (const auto& [arguments, says] : std::vector<std::pair<std::string, std::string>>{
             {"", "link"},
             {"link=tcp:x", "shm:"},
             {link + ",speed=1", "speed=1: there is no such argument; use link, ip,"},
             {link + ",ip=198.18.0.1", "ip=198.18.0.1: "},
             {link + ",ip=224.0.0.1/4", "not a host's address"},
             {link + ",pkey=0", "pkey=0: "},
             {link + ",mtu=70000", "68 to"},
             {link + ",mtu", "68 to"},
             {link + ",mode=fast", "datagram or connected"},
             {link + ",mac=01:00:00:00:00:01", "unicast"},
             {link + ",crc=maybe", "crc=maybe: "},
             {link + ",mtu=1500,mtu=1400", "twice"},
             {link + ",ip=198.18.0.1/24,gateway=198.18.0.1", "not another host's"},
             {link + ",ip=198.18.0.1/24,gateway=198.18.0.255", "not another host's"},
             {link + ",ip=198.18.0.1/24,gateway=198.18.1.1", "add an ip="}}) {
        Log log;
        EXPECT_NE(rte_vdev_init("net_ipoib9", arguments.c_str()), 0) << arguments;
        EXPECT_THAT(log.lines_with("ipath"), ElementsAre(AllOf(HasSubstr("net_ipoib9"), HasSubstr(says))));
        EXPECT_EQ(rte_eth_dev_count_total(), 0);
    }
}

TEST_F(Ethdev, SaysWhichArgumentIsMissingWhenFramesHaveNowhereToGo) {
    Log log;
    plug(",ip=198.18.1.1/24", "");
    start();
    a->send(frame(stock_peer, udp(one, two, 50)));
    b->send(frame(stock_peer, udp(two, one, 50)));
    EXPECT_TRUE(eventually([&] { return log.lines_with(" drops ").size() == 2; }));
    EXPECT_THAT(log.lines_with("net_ipoib0 drops "), ElementsAre(HasSubstr("add a gateway=")));
    EXPECT_THAT(log.lines_with("net_ipoib1 drops "), ElementsAre(HasSubstr("give the port an ip=")));
    a.reset();  // The control thread must not outlive the log.
    b.reset();
}

TEST_F(Ethdev, RefusesASecondaryProcessInOneLine) {
    Log log;
    process_type = RTE_PROC_SECONDARY;
    const int result = rte_vdev_init("net_ipoib9", link.c_str());
    process_type = RTE_PROC_PRIMARY;
    EXPECT_EQ(result, -ENOTSUP);
    EXPECT_THAT(log.lines_with("ipath"),
                ElementsAre(AllOf(HasSubstr("secondary"), HasSubstr("--file-prefix"))));
    EXPECT_EQ(rte_eth_dev_count_total(), 0);
}

TEST_F(Ethdev, RaisesLinkEventsAndRestartsWithOtherQueues) {
    plug();
    std::atomic<int> events{0};
    const auto count = [](uint16_t, rte_eth_event_type, void* counter, void*) {
        return ++*static_cast<std::atomic<int>*>(counter);
    };
    ASSERT_EQ(rte_eth_dev_callback_register(a->id, RTE_ETH_EVENT_INTR_LSC, count, &events), 0);
    a->start({});
    for (uint16_t round = 1; round <= 3; ++round) {
        b->start({.queues = uint16_t(round % 2 + 1)});
        ASSERT_TRUE(eventually([&] { return events == 2 * round - 1 && a->is_up(); }));
        b->send(frame(stock_peer, udp(two, one)));
        EXPECT_EQ(body_of(a->receive()), udp(two, one));
        ASSERT_EQ(rte_eth_dev_stop(b->id), 0);
        ASSERT_TRUE(eventually([&] { return events == 2 * round && !a->is_up(); }));
        EXPECT_EQ(b->stats().opackets, round);
    }
    EXPECT_TRUE(eventually(
        [&] { return rte_eth_dev_callback_unregister(a->id, RTE_ETH_EVENT_INTR_LSC, count, &events) == 0; }));
}

TEST_F(Ethdev, IsUnpluggedAndPluggedInAgain) {
    start();
    expect_carried(udp(one, two));
    const Mac mac = b->mac();
    ASSERT_EQ(rte_eth_dev_stop(b->id), 0);
    ASSERT_EQ(rte_eth_dev_close(b->id), 0);
    b.reset();
    EXPECT_EQ(rte_eth_dev_count_total(), 1);
    b = std::make_unique<Nic>("net_ipoib1", link + ",guid=0x2,ip=198.18.0.2/24");
    b->start({});
    EXPECT_EQ(header_of(insist(frame(stock_peer, udp(one, two)))).destination, mac);
}

TEST_F(Ethdev, StopsAndStartsSingleQueues) {
    start({}, {.deferred = true});
    a->send(frame(stock_peer, udp(one, two)));
    ASSERT_TRUE(eventually([&] { return a->stats().opackets == 1; }));
    EXPECT_EQ(b->poll(), nullptr);
    ASSERT_EQ(rte_eth_dev_rx_queue_start(b->id, 0), 0);
    EXPECT_EQ(body_of(b->receive()), udp(one, two));

    ASSERT_EQ(rte_eth_dev_tx_queue_stop(a->id, 0), 0);
    rte_mbuf* packet = a->pool.packet(frame(stock_peer, udp(one, two)));
    EXPECT_EQ(rte_eth_tx_burst(a->id, 0, &packet, 1), 0);
    ASSERT_EQ(rte_eth_dev_tx_queue_start(a->id, 0), 0);
    a->send(packet);
    EXPECT_EQ(body_of(b->receive()), udp(one, two));
}

TEST_F(Ethdev, SetsItsLinkDownAndUp) {
    start();
    expect_carried(udp(one, two));
    ASSERT_EQ(rte_eth_dev_set_link_down(b->id), 0);
    EXPECT_FALSE(b->is_up());
    a->send(frame(stock_peer, udp(one, two)));
    EXPECT_TRUE(eventually([&] { return b->poll() == nullptr && b->stats().ierrors > 0; }));
    EXPECT_EQ(b->stats().ipackets, 1U);
    ASSERT_EQ(rte_eth_dev_set_link_up(b->id), 0);
    ASSERT_TRUE(eventually([&] { return b->is_up(); }));
    expect_carried(udp(one, two));
}

TEST_F(Ethdev, AResetForgetsCountersAndTheHashCanBeAskedFor) {
    start();
    expect_carried(udp(one, two));
    ASSERT_EQ(rte_eth_dev_reset(a->id), 0);
    EXPECT_EQ(a->stats().opackets, 0U);
    a->start({.queues = 2});
    EXPECT_EQ(body_of(insist(frame(stock_peer, udp(one, two)))), udp(one, two));
    rte_eth_rss_conf hash{};
    ASSERT_EQ(rte_eth_dev_rss_hash_conf_get(a->id, &hash), 0);
    EXPECT_EQ(hash.rss_hf, RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP);
}

}  // namespace
}  // namespace ipoib::ethdev
