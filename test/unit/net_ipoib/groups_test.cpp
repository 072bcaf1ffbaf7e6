#include "ipath/ipoib/ethdev/snooping.hpp"

#include "ethdev.hpp"

namespace ipoib::ethdev {
namespace {

// An IGMPv3 or MLDv2 report that changes one group to exclude or include mode, with no sources.
Packet report(const IpAddress& group, bool join) {
    const Packet record = Packet{uint8_t(join ? 4 : 3), 0, 0, 0} + group.wire();
    if (group.is_v4())
        return inet::ip_packet(two, ip("224.0.0.22"), Protocol::igmp,
                               Packet{0x22, 0, 0, 0, 0, 0, 0, 1} + record);
    return inet::ip_packet(two6, ip("ff02::16"), Protocol::hop_by_hop,
                           Packet{58, 0, 5, 2, 0, 0, 1, 0, 143, 0, 0, 0, 0, 0, 0, 1} + record);
}

TEST_F(Ethdev, JoinsAndLeavesAsTheApplicationsIgmpAndMldSay) {
    start();
    for (const IpAddress& group : {ip("233.252.0.1"), ip("ff05::db8:0:1")}) {
        const Packet bytes =
            frame(stock_peer, udp(group.is_v4() ? one : one6, group, group.is_v4() ? 70 : 80));
        b->send(frame(broadcast_mac, report(group, true)));
        EXPECT_EQ(header_of(insist(bytes)).destination, inet::group_mac(group));

        const uint64_t filtered = b->xstats().at("rx_multicast_filtered");
        b->send(frame(broadcast_mac, report(group, false)));
        EXPECT_TRUE(eventually([&] {
            for (int i = 0; i < 100; ++i) a->send(bytes);
            while (b->poll()) continue;
            return b->xstats().at("rx_multicast_filtered") > filtered + 200;
        }));
    }
}

TEST_F(Ethdev, HearsAReportThatCameBeforeTheLink) {
    plug();
    b->start({});
    rte_mbuf* refused = b->pool.packet(frame(broadcast_mac, report(ip("233.252.0.1"), true)));
    ASSERT_EQ(rte_eth_tx_burst(b->id, 0, &refused, 1), 0);
    rte_pktmbuf_free(refused);
    a->start({});
    EXPECT_THAT(insist(frame(stock_peer, udp(one, ip("233.252.0.1")))), testing::Not(IsEmpty()));
}

TEST_F(Ethdev, JoinsTheGroupsOfItsAddressList) {
    plug();
    std::array list{rte_ether_addr{{0x01, 0x00, 0x5e, 0x7c, 0, 7}},
                    rte_ether_addr{{0x33, 0x33, 0, 0, 0, 0xfb}}};
    ASSERT_EQ(rte_eth_dev_set_mc_addr_list(b->id, list.data(), list.size()), 0);
    start();
    EXPECT_EQ(header_of(insist(frame(stock_peer, udp(one, ip("233.252.0.7"))))).destination,
              load<Mac>(list.data()));
    EXPECT_EQ(header_of(insist(frame(stock_peer, udp(one6, ip("ff02::fb"), 99)))).destination,
              load<Mac>(&list[1]));
}

TEST(Snooping, ReadsOlderVersionsAndStopsAtTheEndOfAShortReport) {
    const test::Pool pool;
    const auto read = [&](const Packet& bytes) {
        std::vector<std::pair<IpAddress, bool>> found;
        for (const auto& [group, joined] : memberships_in(Owned<rte_mbuf>{pool.packet(bytes)}.get(), 0))
            found.emplace_back(group, joined);
        return found;
    };
    const IpAddress group = ip("233.252.0.1");
    for (const uint8_t type : {0x12, 0x16, 0x17})
        EXPECT_THAT(read(inet::ip_packet(one, group, Protocol::igmp, Packet{type, 0, 0, 0} + group.wire())),
                    ElementsAre(Pair(group, type != 0x17)));
    EXPECT_THAT(read(inet::ip_packet(one6, two6, Protocol::icmpv6,
                                     Packet{131, 0, 0, 0, 0, 0, 0, 0} + ip("ff05::3").wire())),
                ElementsAre(Pair(ip("ff05::3"), true)));
    for (Packet cut = report(ip("ff05::3"), true); cut.pop_back(), !cut.empty();)
        EXPECT_THAT(read(cut), IsEmpty());
}

}  // namespace
}  // namespace ipoib::ethdev
