#include "ipath/ipath_pmd/port/connected_channel.hpp"

#include <malloc.h>

#include "verbs_rig.hpp"

namespace ipath::test {
namespace {

using testing::ElementsAre;

constexpr uint16_t frame_header = 14;
constexpr PayloadTag tag{0x08, 0x00, 0x00, 0x01};

// `a` sends to `b`.
struct Channels {
    struct Link {
        std::unique_ptr<Connection> out;
        std::unique_ptr<Connection> in;
    };

    Channels(Port& port_a, Port& port_b, unsigned receive_mbufs = 4095)
        : a{port_a}, b{port_b}, receive_pool{receive_mbufs} {
        a.loop().run_for(2ms);
    }

    Link connect(uint8_t retries = 0, ibv_qp_state receiver_state = IBV_QPS_RTS) {
        Link link{sending->open_sending(0), receiving->open_receiving(0)};
        QueuePairSettings settings{.address = address_of(b),
                                   .remote_qpn = link.in->qpn(),
                                   .mtu = IBV_MTU_4096,
                                   .rd_atomic = 0,
                                   .timeout = 14,
                                   .retry_cnt = retries};
        bring_up(*link.out, IBV_QPT_RC, settings);
        settings.address = address_of(a);
        settings.remote_qpn = link.out->qpn();
        bring_up(*link.in, IBV_QPT_RC, settings, receiver_state);
        return link;
    }

    // Whether it was taken.
    bool send(const Link& link, const std::vector<uint8_t>& body) {
        rte_mbuf* packet = send_pool.packet(body);
        rte_pktmbuf_prepend(packet, frame_header);
        const ConnectedDeparture departure{link.out.get(), tag};
        const Gate::Pass pass{send_gate};
        if (sending->sender(0).send({&packet, 1}, &departure) == 1) return true;
        return rte_pktmbuf_free(packet), false;
    }

    void poll() {
        std::array<rte_mbuf*, max_burst> room;
        std::array<Arrival, max_burst> arrivals;
        const Gate::Pass pass{receive_gate};
        const size_t count = receiving->receiver(0).receive(room, arrivals.data());
        for (size_t i = 0; i < count; ++i) {
            EXPECT_EQ(arrivals.at(i).tag, tag);
            EXPECT_EQ(arrivals.at(i).source, a.attributes().lid);
            rte_mbuf_sanity_check(room.at(i), 1);
            const auto frame = contents(Owned<rte_mbuf>{room.at(i)}.get());
            bodies.emplace_back(frame.begin() + frame_header, frame.end());
        }
    }
    // Nobody calls the sender meanwhile.
    void run_for(Duration span) {
        for (const Instant end = a.loop().now() + span; a.loop().now() < end; a.loop().run_for(500us))
            for (int round = 0; round < 8; ++round) poll();
    }
    [[nodiscard]] unsigned held() const { return rte_mempool_in_use_count(send_pool.get()); }

    Port& a;
    Port& b;
    Pool send_pool;
    Pool receive_pool;
    Gate send_gate{a.loop().readers()};
    Gate receive_gate{a.loop().readers()};
    std::unique_ptr<ConnectedChannel> sending =
        a.open_connected({.send_queues = {{&send_gate}}, .frame_header = frame_header});
    std::unique_ptr<ConnectedChannel> receiving = b.open_connected(
        {.receive_queues = {{&receive_gate, receive_pool.get()}}, .frame_header = frame_header});
    std::vector<std::vector<uint8_t>> bodies;
};

TEST(ConnectedChannel, CarriesEverySizeInOrderWithAndWithoutRetries) {
    Lab lab;
    Channels channels{*lab.a, *lab.b};
    for (const uint8_t retries : {0, 7}) {
        const auto link = channels.connect(retries);
        std::vector<std::vector<uint8_t>> sent;
        for (const size_t size : {0, 1, 46, 46, 1500, 2040, 4092, 4093, 46, 65'520, 47})
            ASSERT_TRUE(channels.send(link, sent.emplace_back(pattern(size, sent.size()))));
        EXPECT_EQ(channels.held() == 0, retries == 0);
        EXPECT_FALSE(link.out->is_drained());
        channels.run_for(10ms);
        EXPECT_EQ(std::exchange(channels.bodies, {}), sent);
        EXPECT_TRUE(link.out->is_drained());
        EXPECT_EQ(channels.held(), 0U);
        channels.send(link, pattern(65'521));
    }
    EXPECT_EQ(counter(*channels.sending, "tx_drop_too_long"), 2U);
}

TEST(ConnectedChannel, FullShmLinkPushesBackAndLosesNothing) {
    Lab lab;
    Channels channels{*lab.a, *lab.b};
    const auto link = channels.connect();
    size_t taken = 0;
    while (channels.send(link, pattern(1000, taken))) ASSERT_LT(++taken, 2000U);
    channels.run_for(20ms);
    ASSERT_EQ(channels.bodies.size(), taken);
    EXPECT_EQ(channels.bodies.back(), pattern(1000, taken - 1));
}

TEST(ConnectedChannel, FrozenPeerHoldsABoundedNumberOfMbufsBlocksNobodyAndFails) {
    Simulator cable;
    Channels channels{cable.a, cable.b};
    const auto frozen = channels.connect();
    const auto lively = channels.connect();
    std::vector<ibv_event_type> events;
    const Subscription listening =
        frozen.out->on_event([&](ibv_event_type event) { events.push_back(event); });
    cable.link_a.filter = [&](const PacketView& packet) {
        return packet.bth.dest_qp.get() != frozen.in->qpn();
    };
    for (unsigned i = 0; i < 1000; ++i) {
        ASSERT_TRUE(channels.send(frozen, pattern(1000)));
        ASSERT_TRUE(channels.send(lively, pattern(1000, i)));
        channels.poll();
        ASSERT_EQ(channels.bodies.size(), i + 1);
    }
    EXPECT_EQ(channels.held(), 64U);
    EXPECT_GT(counter(*channels.sending, "tx_drop_connection_full"), 0U);

    channels.run_for(100ms);
    EXPECT_THAT(events, ElementsAre(IBV_EVENT_QP_FATAL));
    EXPECT_EQ(channels.held(), 0U);
    EXPECT_TRUE(frozen.out->is_drained());
    EXPECT_EQ(lively.out->state(), IBV_QPS_RTS);
    EXPECT_TRUE(channels.send(frozen, pattern(10)));
    EXPECT_EQ(counter(*channels.sending, "tx_drop_connection_down"), 64U + 1U);
}

TEST(ConnectedChannel, RetriesRepairALossyCable) {
    Simulator cable;
    Channels channels{cable.a, cable.b};
    const auto link = channels.connect(7);
    cable.set_faults(Faults::all(0.02));
    std::vector<std::vector<uint8_t>> sent;
    for (unsigned i = 0; i < 300; ++i) {
        channels.send(link, sent.emplace_back(pattern(i * 997 % 10'000, i)));
        while (i % 20 == 19 && !link.out->is_drained()) channels.run_for(1ms);
    }
    EXPECT_EQ(channels.bodies, sent);
    EXPECT_GT(counter(*channels.sending, "rc_retries"), 0U);
}

TEST(ConnectedChannel, WithNoMbufItAcknowledgesAndCountsADrop) {
    Lab lab;
    Channels channels{*lab.a, *lab.b, 15};
    const auto link = channels.connect();
    channels.send(link, pattern(65'000));
    channels.send(link, pattern(100));
    channels.run_for(10ms);
    EXPECT_THAT(channels.bodies, ElementsAre(pattern(100)));
    EXPECT_EQ(counter(*channels.receiving, "rx_drop_no_mbuf"), 1U);
    EXPECT_TRUE(link.out->is_drained());
    EXPECT_EQ(link.out->state(), IBV_QPS_RTS);
}

TEST(ConnectedChannel, ControlSeesFirstDataAndActivity) {
    Lab lab;
    Channels channels{*lab.a, *lab.b};
    const auto link = channels.connect(0, IBV_QPS_RTR);
    std::vector<ibv_event_type> events;
    const Subscription listening = link.in->on_event([&](ibv_event_type event) { events.push_back(event); });
    const auto activity = [&] { return std::pair{link.out->activity(), link.in->activity()}; };
    for (int i = 0; i < 2; ++i) {
        const auto before = activity();
        channels.run_for(5ms);
        EXPECT_EQ(activity(), before);
        channels.send(link, pattern(46));
        channels.run_for(5ms);
        EXPECT_NE(activity().first, before.first);
        EXPECT_NE(activity().second, before.second);
    }
    EXPECT_THAT(events, ElementsAre(IBV_EVENT_COMM_EST));
}

TEST(ConnectedChannel, BothEndsOfAnIdleConnectionTakeUnder4KiB) {
    Lab lab;
    Channels channels{*lab.a, *lab.b};
    std::vector<Channels::Link> links(1000);
    const size_t before = mallinfo2().uordblks;
    for (auto& link : links) link = channels.connect();
    EXPECT_LT(mallinfo2().uordblks - before, links.size() * 4096);
}

}  // namespace
}  // namespace ipath::test
