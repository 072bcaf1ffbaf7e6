// What net_ipoib does when something runs out, and afterwards.
#include "bridged.hpp"
#include "support/scarcity.hpp"

namespace ipoib::ethdev {
namespace {

using testing::SizeIs;

struct Exhaustion : Bridged {
    Exhaustion() {
        start(a.port);
        loop.run_for(10ms);
    }
    [[nodiscard]] HardwareAddress stranger(unsigned number) const {
        return {0, peer.channel->qpn(), Gid::of(Guid{0x1000 + number})};
    }

    RawPeer peer{*b};
};

TEST_F(Exhaustion, ArpThatFindsNoMbufIsCountedAndTheNextArrives) {
    auto taken = test::take_all(pool.get());
    introduce(peer, two, stranger(0));
    loop.run_for(10ms);
    EXPECT_EQ(count("rx_drop_arp_or_nd_unread"), 1U);
    taken.clear();
    introduce(peer, two, stranger(0));
    loop.run_for(10ms);
    EXPECT_THAT(receive(), SizeIs(1));
}

TEST_F(Exhaustion, AFloodOfNeighborsEvictsOnlyIdleAliasesWhichComeBack) {
    crowd = true;
    for (unsigned number = 0; number < Aliases::capacity + 1000; ++number) {
        introduce(peer, inet::host(number + 1), stranger(number));
        if (number % 50 != 0) continue;
        loop.run_for(2ms);
        send(frame(alias_of(stranger(0)), udp(one, two)));
    }
    loop.run_for(10ms);
    EXPECT_THAT(learned.aliases, SizeIs(Aliases::capacity));
    EXPECT_EQ(count("tx_drop_unknown_alias"), 0U);

    unsigned evicted = 1;
    while (learned.aliases.contains(alias_of(stranger(evicted)))) ++evicted;
    const Packet bytes = frame(alias_of(stranger(evicted)), udp(one, two));
    send(bytes);
    EXPECT_EQ(count("tx_drop_unknown_alias"), 1U);
    introduce(peer, two, stranger(evicted));
    loop.run_for(10ms);
    const uint64_t sent = count("tx_q0_packets");
    send(bytes);
    loop.run_for(50ms);
    EXPECT_EQ(count("tx_q0_packets"), sent + 1);
}

TEST_F(Exhaustion, AReportPastTheLimitIsCountedAndHeardOnceAGroupHasBeenLeft) {
    const auto report = [&](unsigned number, uint8_t type) {
        const IpAddress group = test::numbered_group(number);
        send(frame(inet::group_mac(group),
                   inet::ip_packet(one, group, Protocol::igmp, Packet{type, 0, 0, 0} + group.wire())));
        loop.run_for(2ms);
    };
    constexpr uint8_t join = 0x16;
    constexpr uint8_t leave = 0x17;
    constexpr unsigned last = Translator::max_snooped_groups;
    for (unsigned number = 0; number <= last; ++number) report(number, join);
    EXPECT_EQ(count("ipoib_too_many_groups"), 1U);
    EXPECT_EQ(join_state(a, test::numbered_group(last)) & full_member, 0);
    report(0, leave);
    report(last, join);
    EXPECT_TRUE(run_until([&] { return (join_state(a, test::numbered_group(last)) & full_member) != 0; }));
}

TEST_F(Ethdev, AnEmptyPoolAndThenAFullRingHoldTheSenderBackAndLoseNothing) {
    start();
    expect_carried(udp(one, two));
    auto taken = test::take_all(b->pool.get());
    const Packet bytes = frame(stock_peer, udp(one, two, 2000));
    uint64_t accepted = 0;
    ASSERT_TRUE(eventually([&] {
        Owned<rte_mbuf> packet{a->pool.packet(bytes)};
        rte_mbuf* given = packet.get();
        if (rte_eth_tx_burst(a->id, 0, &given, 1) == 0) return accepted > 100;
        std::ignore = packet.release();
        return ++accepted, false;
    }));
    EXPECT_EQ(b->poll(), nullptr);
    EXPECT_GT(b->stats().rx_nombuf, 0U);
    taken.clear();
    for (; accepted > 0; --accepted) ASSERT_EQ(b->next()->pkt_len, bytes.size());
    expect_carried(udp(one, two));
    EXPECT_EQ(a->stats().oerrors + b->stats().ierrors, 0U);
}

TEST_F(Ethdev, AStartIsRefusedInOneLineUntilThereIsMemory) {
    start({.tx_offloads = RTE_ETH_TX_OFFLOAD_TCP_TSO});
    ASSERT_EQ(rte_eth_dev_stop(a->id), 0);
    Log log;
    unsigned refusals = 0;
    const auto try_to_start = [&] {
        const test::ScarceMemory scarce{refusals};
        return rte_eth_dev_start(a->id);
    };
    for (int result = 0; (result = try_to_start()) != 0; ++refusals) ASSERT_EQ(result, -ENOMEM);
    EXPECT_GT(refusals, 4U);
    EXPECT_THAT(log.lines_with("hugepages"), SizeIs(refusals));
    EXPECT_EQ(body_of(insist(frame(stock_peer, udp(one, two)))), udp(one, two));
    a.reset();  // The control thread must not outlive the log.
    b.reset();
}

}  // namespace
}  // namespace ipoib::ethdev
