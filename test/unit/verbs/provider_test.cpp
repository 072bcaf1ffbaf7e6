// What only a provider that misbehaves on request can show.
#include <gmock/gmock.h>
#include <rte_malloc.h>

#include "ipath/core/error.hpp"
#include "ipath/core/temporary_folder.hpp"
#include "ipath/ipath_pmd/port/connected_channel.hpp"
#include "ipath/ipath_pmd/verbs/verbs_port.hpp"

#include "mock_verbs/mock_adapter.hpp"
#include "unit/conformance/endpoint.hpp"

namespace ipath::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

const MockAdapter::Features plain{.extended_calls = false, .thread_domains = false, .max_inline = 0};

struct MockPair final : PortPair {
    explicit MockPair(const MockAdapter::Features& features, size_t post_limit = SIZE_MAX)
        : adapter{features} {
        adapter.post_limit = post_limit;
        ports = {verbs::open_port(loop, {"mock0", 1}), verbs::open_port(loop, {"mock0", 2})};
    }
    ~MockPair() override {
        ports = {};
        EXPECT_THAT(adapter.violations, IsEmpty());
    }

    MockAdapter adapter;
};

Implementation mock(const char* name, const MockAdapter::Features& features, size_t post_limit = SIZE_MAX) {
    return {name, [=] { return std::make_unique<MockPair>(features, post_limit); }};
}

INSTANTIATE_TEST_SUITE_P(Mock, Conformance,
                         testing::Values(mock("every_feature", {}), mock("no_feature", plain),
                                         mock("no_inline", {.max_inline = 0}),
                                         mock("partial_posts", {.extended_calls = false}, 40)),
                         testing::PrintToStringParamName());

struct Lab {
    explicit Lab(const MockAdapter::Features& features = {}) : pair{features} {}

    std::vector<rte_mbuf*> burst(size_t count, size_t size = 200, rte_mempool* from = nullptr) const {
        std::vector<rte_mbuf*> packets(count);
        for (size_t i = 0; i < count; ++i) packets[i] = a.frame(numbered(size, i), from);
        return packets;
    }
    bool eventually(const std::function<bool()>& done) { return pair.loop.run_until(done, patience); }

    MockPair pair;
    MockAdapter& adapter = pair.adapter;
    Endpoint a{*pair.ports[0], {}};
    Endpoint b{*pair.ports[1], {}};
    Departure departure{&a.to(b), ipv4_tag};
};

TEST(Sending, ABurstIsOneDoorbellOneCompletionAndNoCopy) {
    Lab lab;
    lab.a.send(lab.burst(32, 1000), lab.departure);
    lab.a.send(lab.burst(32, 46), lab.departure);
    lab.b.hear(64);
    EXPECT_EQ(lab.adapter.calls.doorbells, 2U);
    EXPECT_EQ(lab.adapter.calls.extended_posts, 2U);
    EXPECT_EQ(lab.adapter.calls.signalled, 2U);
    EXPECT_EQ(lab.adapter.calls.inlined, 32U);
    EXPECT_GT(lab.adapter.calls.extended_polls, 0U);
    EXPECT_EQ(lab.a.counter("tx_copied") + lab.b.counter("rx_copied"), 0U);
}

TEST(Sending, SoftRoceGetsThePlainCalls) {
    Lab lab{{.vendor = 0xff'ffff}};
    lab.a.send(lab.burst(4), lab.departure);
    lab.b.hear(4);
    EXPECT_EQ(lab.adapter.calls.extended_posts + lab.adapter.calls.extended_polls, 0U);
}

TEST(Sending, AFullQueueGivesPacketsBackAndLosesNone) {
    Lab lab;
    lab.adapter.hold_sends = true;
    auto packets = lab.burst(600);
    while (lab.a.offer(packets, lab.departure) > 0) {
    }
    EXPECT_EQ(packets.size(), 600U - 512);
    lab.adapter.release_sends();
    lab.a.send(packets, lab.departure);
    EXPECT_EQ(lab.a.drops(), 0U);
}

TEST(Sending, APartialPostTakesOnlyWhatWasPosted) {
    Lab lab{plain};
    lab.adapter.post_limit = 3;
    auto packets = lab.burst(8);
    EXPECT_EQ(lab.a.offer(packets, lab.departure), 3U);
    lab.a.send(packets, lab.departure);
    const auto heard = lab.b.hear(8);
    for (size_t i = 0; i < 8; ++i) EXPECT_EQ(heard[i].body, numbered(200, i));
}

TEST(Sending, AFailedExtendedPostTakesNothing) {
    Lab lab;
    lab.adapter.post_limit = 3;
    auto packets = lab.burst(8);
    EXPECT_EQ(lab.a.offer(packets, lab.departure), 0U);
    lab.adapter.post_limit = SIZE_MAX;
    lab.a.send(packets, lab.departure);
    lab.b.hear(8);
}

TEST(Sending, ARefusedRequestIsCountedAndTheRestGo) {
    Lab lab{plain};
    lab.adapter.post_limit = 3;
    lab.adapter.post_error = EINVAL;
    lab.a.send(lab.burst(6), lab.departure);
    EXPECT_EQ(lab.b.hear(5)[3].body, numbered(200, 4));
    EXPECT_EQ(lab.a.counter("tx_drop_refused"), 1U);
}

TEST(Sending, RecoversFromSqeAndCountsWhatWasFlushed) {
    for (const auto& features : {MockAdapter::Features{}, plain}) {
        Lab lab{features};
        lab.adapter.sends_until_failure = 3;
        lab.a.send(lab.burst(10), lab.departure);
        lab.a.send(lab.burst(2), lab.departure);
        lab.b.hear(3 + 2);
        EXPECT_EQ(lab.a.counter("tx_drop_send_failed"), 7U);
        EXPECT_EQ(lab.a.counter("qp_restarts"), 1U);
    }
}

TEST(Sending, AnAddressHandleOutlivesItsSendsAndNoMore) {
    Lab lab;
    lab.adapter.hold_sends = true;
    lab.a.send(lab.burst(4), lab.departure);
    lab.a.destinations.clear();
    lab.pair.loop.run_for(50ms);
    EXPECT_EQ(lab.adapter.address_handles.size(), 1U);
    lab.adapter.release_sends();
    EXPECT_TRUE(lab.eventually([&] { return lab.adapter.address_handles.empty(); }));
}

TEST(Sending, DeactivatingGivesUpOnSendsThatNeverComplete) {
    Lab lab;
    lab.adapter.hold_sends = true;
    lab.a.send(lab.burst(5), lab.departure);
    lab.a.channel->deactivate();
    EXPECT_EQ(lab.a.counter("tx_drop_not_completed"), 5U);
    EXPECT_EQ(rte_mempool_in_use_count(lab.a.pool.get()), 0U);
}

TEST(Sending, AHungQueueIsRestarted) {
    Lab lab;
    lab.adapter.hold_sends = true;
    lab.a.send(lab.burst(5), lab.departure);
    EXPECT_TRUE(lab.eventually([&] { return lab.a.counter("tx_drop_not_completed") == 5; }));
    lab.adapter.release_sends();
    lab.a.send(lab.burst(1), lab.departure);
    lab.b.hear(1);
}

TEST(Sending, AFrozenConnectionLeavesSpareMbufsForOthersAndResumes) {
    Lab lab;
    Gate gate{lab.pair.loop.readers()};
    const auto channel = lab.pair.ports[0]->open_connected({.send_queues = {{&gate}}});
    const std::array connections{channel->open_sending(0), channel->open_sending(0)};
    for (const auto& connection : connections)
        for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS})
            connection->modify({.qp_state = state}, IBV_QP_STATE);
    // Too long a chain to gather, so each is copied into four spares.
    const auto send = [&](size_t to) {
        rte_mbuf* packet = lab.a.pool.packet(numbered(60'000));
        const ConnectedDeparture departure{connections.at(to).get(), ipv4_tag};
        const size_t before = lab.adapter.calls.doorbells;
        EXPECT_TRUE(lab.eventually([&] {
            const Gate::Pass pass{gate};
            return channel->sender(0).send({&packet, 1}, &departure) == 1;
        }));
        return lab.adapter.calls.doorbells > before;
    };

    lab.adapter.hold_sends = true;
    unsigned held = 0;
    while (send(0)) ++held;
    EXPECT_THAT(held, testing::AllOf(testing::Ge(16), testing::Le(32)));
    Tally tally;
    channel->report(tally);
    EXPECT_EQ(tally.at("tx_drop_connection_full"), 1U);
    EXPECT_TRUE(send(1));
    lab.adapter.release_sends();
    EXPECT_TRUE(send(0));
}

TEST(Pools, ANewPoolIsCopiedUntilItIsRegisteredAndIsUnpinnedWhenFreed) {
    Lab lab;
    const size_t regions = lab.adapter.regions.size();
    {
        const Pool late{63};
        auto packets = lab.burst(4, 200, late.get());
        EXPECT_EQ(lab.a.offer(packets, lab.departure), 4U);
        EXPECT_EQ(lab.adapter.regions.size(), regions) << "a worker made a system call";
        lab.pair.loop.turn({});
        lab.a.send(lab.burst(4, 200, late.get()), lab.departure);
        lab.b.hear(8);
        EXPECT_EQ(lab.a.counter("tx_copied"), 4U);
        EXPECT_EQ(lab.adapter.regions.size(), regions + 1);
        ASSERT_TRUE(lab.eventually([&] { return rte_mempool_full(late.get()) != 0; }));
    }
    EXPECT_EQ(lab.adapter.regions.size(), regions);
}

TEST(Pools, APoolThatCannotBeRegisteredStillSends) {
    Lab lab;
    const Pool late{63};
    lab.adapter.register_error = ENOMEM;
    for (int round = 0; round < 2; ++round) {
        lab.a.send(lab.burst(4, 200, late.get()), lab.departure);
        lab.pair.loop.turn({});
    }
    lab.b.hear(8);
    EXPECT_EQ(lab.a.counter("tx_copied"), 8U);
}

TEST(Pools, PinnedExternalBuffersInSeveralPlacesAreReceivedInto) {
    Lab lab;
    constexpr size_t part = size_t{32} * 2048;
    const std::unique_ptr<void, void (*)(void*)> memory{rte_malloc(nullptr, 3 * part, 0), rte_free};
    const std::array<rte_pktmbuf_extmem, 2> places{
        {{memory.get(), RTE_BAD_IOVA, part, 2048},
         {RTE_PTR_ADD(memory.get(), 2 * part), RTE_BAD_IOVA, part, 2048}}};
    const Owned<rte_mempool> pool{rte_pktmbuf_pool_create_extbuf("pinned", 64, 0, 0, 2048, SOCKET_ID_ANY,
                                                                 places.data(), places.size())};
    lab.b.channel = lab.b.port.open_datagram({.receive_queues = {{&lab.b.receive_gates[0], pool.get()}},
                                              .frame_header = Endpoint::frame_header,
                                              .mbuf_port = Endpoint::mbuf_port});
    lab.b.channel->activate(0, test_qkey);
    const Departure departure{&lab.a.to(lab.b), ipv4_tag};
    for (size_t number = 0; number < 70; ++number) {
        lab.a.send(numbered(200, number), departure);
        EXPECT_EQ(lab.b.hear(1).front().body, numbered(200, number));
    }
    lab.b.channel.reset();
    EXPECT_TRUE(rte_mempool_full(pool.get()));
}

TEST(Receiving, RecoversFromAFailedQp) {
    Lab lab;
    lab.adapter.receives_until_failure = 2;
    lab.a.send(lab.burst(3), lab.departure);
    lab.b.hear(2);
    ASSERT_TRUE(lab.eventually([&] { return lab.b.counter("qp_restarts") == 1; }));
    EXPECT_EQ(lab.b.counter("rx_drop_receive_failed"), 1U);
    lab.a.send(lab.burst(3), lab.departure);
    lab.b.hear(3);
}

TEST(Receiving, ControlClaimsNeitherAQuietQueueNorAPolledOne) {
    Lab lab;
    ASSERT_TRUE(lab.eventually([&] { return lab.b.counter("rx_stand_ins") == 1; }));
    lab.pair.loop.run_for(30ms);
    EXPECT_EQ(lab.b.counter("rx_stand_ins"), 1U);
    for (int round = 0; round < 30; ++round) {
        lab.a.send(lab.burst(1), lab.departure);
        lab.b.poll(0);
        lab.pair.loop.turn(2ms);
    }
    EXPECT_EQ(lab.b.counter("rx_stand_ins"), 1U);
}

TEST(Receiving, ArpGetsThroughAFloodThatNobodyReads) {
    Lab lab;
    ASSERT_TRUE(lab.eventually([&] {
        lab.a.send(lab.burst(64), lab.departure);
        return lab.b.counter("rx_drop_queue_full") > 2000;
    }));
    lab.pair.loop.run_for(10ms);
    lab.a.channel->send_control(*lab.departure.to, arp_tag, numbered(56));
    EXPECT_TRUE(lab.eventually([&] { return lab.b.heard_by_control.size() == 1; }));
}

TEST(Checksums, AreOffloadedOnlyByTheDriverThatHonoursTheFlag) {
    for (const std::string driver : {"mlx4_core", "mlx5_core"}) {
        const TemporaryFolder sysfs;
        std::filesystem::create_directory(sysfs / "device");
        std::filesystem::create_symlink("../drivers/" + driver, sysfs / "device/driver");
        Lab lab{{.extended_calls = false, .checksums = true, .sysfs = sysfs / ""}};
        const auto packets = lab.burst(3);
        packets[1]->ol_flags = RTE_MBUF_F_TX_IPV6 | RTE_MBUF_F_TX_UDP_CKSUM;
        packets[2]->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_UDP_CKSUM;
        lab.a.send(packets, lab.departure);
        EXPECT_EQ(lab.b.hear(3)[0].flags, RTE_MBUF_F_RX_IP_CKSUM_GOOD | RTE_MBUF_F_RX_L4_CKSUM_GOOD);
        EXPECT_EQ(lab.a.port.offloads_checksums(), driver == "mlx4_core");
        EXPECT_EQ(lab.adapter.calls.checksummed, driver == "mlx4_core" ? 1U : 0U);
    }
}

struct EventLab : Lab {
    std::vector<PortEvent> after(ibv_event_type event, int number = 1) {
        adapter.raise(event, number);
        pair.loop.turn({});
        return std::exchange(events, {});
    }

    Port& port = a.port;
    MockAdapter::Port& hardware = adapter.ports[0];
    std::vector<PortEvent> events;
    Subscription listening = port.on_event([this](PortEvent event) { events.push_back(event); });
};

TEST(PortEvents, FollowWhatHasChanged) {
    EventLab lab;
    using enum PortEvent;
    EXPECT_EQ(lab.port.attributes().rate, IBV_RATE_100_GBPS);
    lab.hardware.pkeys[1] = 0x8001;
    EXPECT_THAT(lab.after(IBV_EVENT_PKEY_CHANGE), ElementsAre(pkey_change));
    EXPECT_EQ(lab.port.attributes().index_of(Pkey{1}), 1);
    lab.hardware.guids[1] = 5;
    EXPECT_THAT(lab.after(IBV_EVENT_GID_CHANGE), ElementsAre(gid_change));
    EXPECT_TRUE(lab.port.attributes().owns(Gid::of(Guid{5})));
    lab.hardware.attributes.lid = 9;
    lab.hardware.attributes.sm_lid = 8;
    EXPECT_THAT(lab.after(IBV_EVENT_CLIENT_REREGISTER),
                ElementsAre(lid_change, sm_change, client_reregister));
    EXPECT_THAT(lab.after(IBV_EVENT_CLIENT_REREGISTER, 2), IsEmpty());
    EXPECT_THAT(lab.after(IBV_EVENT_PORT_ERR), ElementsAre(client_reregister))
        << "it was back before we looked";
}

TEST(PortEvents, APortThatIsDownSaysWhyAndTakesNothing) {
    EventLab lab;
    lab.hardware.attributes.state = IBV_PORT_DOWN;
    EXPECT_THAT(lab.after(IBV_EVENT_PORT_ERR), ElementsAre(PortEvent::down));
    EXPECT_THAT(lab.port.why_down(), HasSubstr("check the cable"));
    auto packets = lab.burst(1);
    EXPECT_EQ(lab.a.offer(packets, lab.departure), 0U);

    lab.hardware.attributes.state = IBV_PORT_INIT;  // Which has no event.
    EXPECT_TRUE(
        lab.eventually([&] { return lab.port.why_down().find("start opensm") != std::string::npos; }));
    lab.events.clear();
    lab.hardware.attributes.state = IBV_PORT_ACTIVE;
    EXPECT_THAT(lab.after(IBV_EVENT_PORT_ACTIVE), ElementsAre(PortEvent::active));
    EXPECT_EQ(lab.a.offer(packets, lab.departure), 1U);
}

TEST(PortEvents, RemovalReturnsEveryMbufAndLeavesEveryCallSafe) {
    EventLab lab;
    lab.adapter.hold_sends = true;
    lab.a.send(lab.burst(5), lab.departure);
    lab.adapter.remove();
    lab.pair.loop.run_for(10ms);
    EXPECT_THAT(lab.events, ElementsAre(PortEvent::down, PortEvent::removed));
    EXPECT_THAT(lab.port.why_down(), HasSubstr("removed"));
    EXPECT_EQ(rte_mempool_in_use_count(lab.a.pool.get()), 0U);

    lab.a.channel->activate(0, test_qkey);
    lab.a.channel->send_control(lab.a.to(lab.b), arp_tag, numbered(56));
    lab.a.poll(0);
    EXPECT_EQ(lab.a.counter("tx_drop_control_not_sent"), 1U);
}

auto fails_with(const std::string& cause, const std::string& remedy) {
    return ThrowsMessage<SetupError>(testing::AllOf(HasSubstr(cause), HasSubstr(remedy)));
}

TEST(SetUp, EachFaultHasItsCauseAndRemedy) {
    ControlLoop loop;
    const auto opening = [&](const char* name) {
        return [&loop, name] { verbs::open_port(loop, verbs::PortName::parse(name)); };
    };
    EXPECT_THAT(opening("mock0/1"), fails_with("no RDMA device called mock0", "load the adapter's driver"));
    MockAdapter adapter{{}};
    EXPECT_THAT(opening("mlx5_0/1"), fails_with("no RDMA device called mlx5_0", "use one of mock0"));
    EXPECT_THAT(opening("mock0/3"), fails_with("mock0 has no port 3", "it has 2"));
    for (const char* name : {"", "mock0", "/1", "mock0/", "mock0/0", "mock0/1x", "mock0/257"})
        EXPECT_THAT(opening(name), fails_with("names no port", "verbs:mlx5_0/1"));
    adapter.ports[1].attributes.link_layer = IBV_LINK_LAYER_ETHERNET;
    const auto managing = [&](const char* name) {
        return [&, name] { verbs::open_port(loop, verbs::PortName::parse(name))->open_agent({}); };
    };
    EXPECT_NO_THROW(opening("mock0/2")());
    EXPECT_THAT(managing("mock0/2"), fails_with("Ethernet mode", "LINK_TYPE_P2=IB"));
    adapter.umad_error = EACCES;
    EXPECT_THAT(managing("mock0/1"), fails_with("Permission denied", "access to /dev/infiniband/umad"));
    EXPECT_THAT(adapter.violations, IsEmpty());
}

TEST(SetUp, WeNeverManageARealSubnet) {
    const MockPair pair{{}};
    EXPECT_THAT([&] { pair.ports[0]->open_agent({.is_subnet_manager = true}); },
                fails_with("never run a subnet manager", "OpenSM"));
}

}  // namespace
}  // namespace ipath::test
