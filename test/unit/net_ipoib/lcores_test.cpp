// Every queue on an lcore of its own, beside the control thread and an application's main lcore.

#include <list>

#include "ethdev.hpp"

namespace ipoib::ethdev {
namespace {

// Its last byte tells the rest of it.
Packet marked(const IpAddress& to, uint8_t mark) { return udp(inet::host(mark), to, 64 + 7 * mark, mark); }

class Senders {
public:
    Senders(const Nic& nic, uint16_t queues, const IpAddress& to) {
        for (uint16_t queue = 0; queue < queues; ++queue)
            lcores_.emplace_back([&nic, queue, to, mark = uint8_t{}]() mutable {
                std::array<rte_mbuf*, 8> burst{};
                for (rte_mbuf*& packet : burst)
                    packet = nic.pool.packet(frame(stock_peer, marked(to, mark++)));
                const auto count = uint16_t(std::ranges::remove(burst, nullptr).begin() - burst.begin());
                const uint16_t taken = rte_eth_tx_burst(nic.id, queue, burst.data(), count);
                rte_pktmbuf_free_bulk(burst.data() + taken, count - taken);
            });
    }

private:
    std::list<test::Lcore> lcores_;
};

class Receivers {
public:
    Receivers(const Nic& nic, uint16_t queues, const IpAddress& to) {
        for (uint16_t queue = 0; queue < queues; ++queue)
            lcores_.emplace_back([this, &nic, queue, to] {
                std::array<rte_mbuf*, 32> room{};
                const uint16_t count = rte_eth_rx_burst(nic.id, queue, room.data(), room.size());
                for (rte_mbuf* packet : Burst{room}.first(count)) {
                    const Packet body = body_of(test::contents(Owned<rte_mbuf>{packet}.get()));
                    EXPECT_EQ(body, marked(to, body.back()));
                }
                // Relaxed, so as to order nothing that the product has not.
                received_.fetch_add(count, std::memory_order_relaxed);
            });
    }

    [[nodiscard]] uint64_t received() const { return received_.load(std::memory_order_relaxed); }
    [[nodiscard]] bool get_more() const {
        return eventually([this, goal = received() + 100] { return received() >= goal; });
    }

private:
    std::atomic<uint64_t> received_{0};
    std::list<test::Lcore> lcores_;
};

struct Lcores : Ethdev, testing::WithParamInterface<const char*> {
    Lcores() {
        const std::string more = GetParam();
        plug(",ip=198.18.0.1/24," + more, ",ip=198.18.0.2/24," + more);
        start({.queues = 2}, {.queues = 2});
    }
};
INSTANTIATE_TEST_SUITE_P(Ethdev, Lcores, testing::Values("mode=datagram", "mode=connected", "crc=on"));

TEST_P(Lcores, LoseNothingWhileCountersAreReadAndSettingsChange) {
    const Receivers at_a{*a, 2, one};
    const Receivers at_b{*b, 2, two};
    {
        const Senders from_a{*a, 2, two};
        const Senders from_b{*b, 2, one};
        for (uint8_t round = 0; round < 5; ++round) {
            ASSERT_TRUE(at_a.get_more() && at_b.get_more());
            const uint64_t seen = at_b.received();
            EXPECT_GE(b->stats().ipackets, seen);
            rte_ether_addr own{{2, 0, 0, 0, 9, round}};
            rte_ether_addr group{{0x01, 0x00, 0x5e, 0x7c, 0, round}};
            EXPECT_EQ(rte_eth_dev_default_mac_addr_set(b->id, &own), 0);
            EXPECT_EQ(rte_eth_dev_set_mc_addr_list(b->id, &group, 1), 0);
            EXPECT_EQ(rte_eth_dev_set_mtu(b->id, 1900 + round), 0);
        }
    }
    // A neighbour's hold queue may have overflowed while it was being resolved.
    const auto all_arrived = [](const Nic& from, const Receivers& to) {
        return eventually([&] { return from.stats().opackets - from.stats().oerrors <= to.received(); });
    };
    EXPECT_TRUE(all_arrived(*a, at_b) && all_arrived(*b, at_a));
    EXPECT_EQ(a->stats().ierrors + b->stats().ierrors, 0U);
}

TEST_P(Lcores, CarryOnWhileQueuesAreStoppedAndStarted) {
    const Receivers at_a{*a, 2, one};
    const Receivers at_b{*b, 2, two};
    const Senders from_a{*a, 2, two};
    for (uint16_t round = 0; round < 6; ++round) {
        ASSERT_TRUE(at_b.get_more());
        EXPECT_EQ(rte_eth_dev_tx_queue_stop(a->id, round % 2), 0);
        EXPECT_EQ(rte_eth_dev_rx_queue_stop(b->id, round % 2), 0);
        EXPECT_EQ(rte_eth_xstats_reset(a->id), 0);
        EXPECT_EQ(rte_eth_dev_rx_queue_start(b->id, round % 2), 0);
        EXPECT_EQ(rte_eth_dev_tx_queue_start(a->id, round % 2), 0);
    }
}

TEST_P(Lcores, AreRewiredUnderTrafficWhenThePeerComesBackWithOtherQueues) {
    const Receivers at_a{*a, 2, one};
    const Senders from_a{*a, 2, two};
    for (const uint16_t queues : {1, 3}) {
        ASSERT_EQ(rte_eth_dev_stop(b->id), 0);
        b->start({.queues = queues});
        const Receivers at_b{*b, queues, two};
        const Senders from_b{*b, 1, one};
        ASSERT_TRUE(at_a.get_more() && at_b.get_more());
    }
}

}  // namespace
}  // namespace ipoib::ethdev
