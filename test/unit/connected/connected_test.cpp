#include <gmock/gmock.h>
#include <infiniband/umad_cm.h>
#include <malloc.h>
#include <rte_malloc.h>

#include "ipath/core/error.hpp"
#include "ipath/ipoib/connected/greeting.hpp"

#include "site.hpp"

namespace ipath::test {
namespace {

using ipoib::Mode;
using testing::ElementsAre;
constexpr size_t largest = 65520;
constexpr uint32_t datagram_mtu = 2044;

struct Connected : Site {
    // Every REQ goes out for this service, whatever it asked for.
    void redirect_to(uint64_t service) {
        fate = [service](Mad& mad) {
            if (mad.header.attribute.get() == UMAD_CM_ATTR_REQ) mad.as<cm::Req>().service_id = service;
            return std::vector{Duration{}};
        };
    }
    static ipoib::HardwareAddress address_of(const Host& host) {
        return ipoib::HardwareAddress::of(host.interface->link_address());
    }
};

TEST_F(Connected, EverySizeArrivesOnAConnectionOpenedByFirstUse) {
    Host& a = add(1);
    Host& b = add(2);
    run_for(100ms);
    EXPECT_THAT(a.interface->connections(), testing::IsEmpty());
    for (const size_t size : {65520, 28, 29, 30, 31, 2044, 2045, 4092, 4093, 8188, 9000, 65519})
        EXPECT_TRUE(delivers(a, b, size)) << size;
    EXPECT_EQ(a.connections(Direction::send), 1U);
    EXPECT_EQ(b.connections(Direction::receive), 1U);
    EXPECT_EQ(b.connections(Direction::send), 0U);
    EXPECT_EQ(a.mtu_towards(b.address), largest);
    EXPECT_EQ(a.interface->mtu(), datagram_mtu);
}

TEST_F(Connected, BothAtOnceEachQueueKeepsItsOrderAndLosesNothing) {
    Host& a = add(1, {.rx_queues = 3, .tx_queues = 3});
    Host& b = add(2, {.rx_queues = 3, .tx_queues = 3});
    size_t sent = 0;
    for (int round = 0; round < 50; ++round, step())
        for (size_t i = 0; i < 6; ++i)
            sent += size_t{a.send(b, 100 + 1000 * i, i % 3)} + size_t{b.send(a, 3000, i % 3)};
    EXPECT_TRUE(run_until([&] { return a.received + b.received == sent; }));
    EXPECT_EQ(sent, 600U);
    for (const Host* host : {&a, &b}) {
        EXPECT_EQ(host->out_of_order, 0U);
        std::multiset<size_t> queues;
        for (const auto& entry : host->interface->connections()) queues.insert(entry.queue);
        EXPECT_THAT(queues, ElementsAre(0, 0, 1, 1, 2, 2));
    }
}

TEST_F(Connected, EachDestinationHasItsOwnMtu) {
    Host& a = add(1);
    Host& small = add(2, {.interface = {.mode = Mode::connected, .mtu = 9000}});
    Host& datagram = add(3, {.interface = {}});
    // These wait for their neighbours, so nobody could have known.
    EXPECT_EQ(a.mtu_towards(small.address), largest);
    for (const inet::IpAddress& to : {small.address, datagram.address, inet::limited_broadcast}) {
        a.send(to, 9001);
        run_for(100ms);
    }
    EXPECT_THAT(a.too_big, ElementsAre(9000, datagram_mtu, datagram_mtu));
    EXPECT_EQ(a.count("tx_drop_over_path_mtu"), 3U);
    EXPECT_EQ(a.mtu_towards(small.address), 9000U);
    EXPECT_EQ(a.mtu_towards(datagram.address), datagram_mtu);
    EXPECT_EQ(a.mtu_towards(inet::all_hosts), datagram_mtu);

    EXPECT_TRUE(delivers(a, small, 9000) && delivers(small, a, 9000));
    EXPECT_TRUE(delivers(a, datagram, datagram_mtu) && delivers(datagram, a, datagram_mtu));
    a.send(inet::limited_broadcast, datagram_mtu);
    EXPECT_TRUE(run_until([&] { return small.received == 2 && datagram.received == 2; }));
    EXPECT_EQ(a.connections(Direction::send), 1U);
}

TEST_F(Connected, IdleConnectionsAreReapedAndOpenAgain) {
    const HostOptions brief{.interface = {.mode = Mode::connected, .connections = {.idle = 1s}}};
    Host& a = add(1, brief);
    Host& b = add(2, brief);
    for (int i = 0; i < 6; ++i, run_for(900ms)) EXPECT_TRUE(delivers(a, b));
    EXPECT_EQ(a.count("connections_opened"), 1U);
    EXPECT_TRUE(run_until([&] { return b.interface->connections().empty(); }));
    EXPECT_EQ(a.count("connections_reaped"), 1U);
    EXPECT_TRUE(delivers(a, b, largest));

    kill(a);
    EXPECT_TRUE(run_until([&] { return b.interface->connections().empty(); }));
    EXPECT_EQ(b.count("connections_reaped"), 1U);
}

TEST_F(Connected, BeyondEitherLimitAPeerGetsDatagramsUntilThereIsRoom) {
    Host& a = add(1, {.interface = {.mode = Mode::connected, .connections = {1, 1, 1s}}});
    Host& b = add(2);
    Host& c = add(3);
    EXPECT_TRUE(delivers(a, b, largest) && delivers(b, a, largest));
    EXPECT_TRUE(delivers(a, c) && delivers(c, a));
    EXPECT_EQ(a.count("connections_over_limit"), 2U);
    EXPECT_EQ(a.mtu_towards(c.address), datagram_mtu);
    EXPECT_EQ(c.mtu_towards(a.address), datagram_mtu);

    for (int i = 0; i < 100; ++i, run_for(100ms)) EXPECT_TRUE(delivers(a, c) && delivers(c, a));
    EXPECT_TRUE(delivers(a, c, largest) && delivers(c, a, largest));
}

TEST_F(Connected, TheModeIsSwitchedUnderTrafficWithNoLoss) {
    Host& a = add(1, {.interface = {}});
    Host& b = add(2);
    size_t sent = 0;
    for (const Mode mode : {Mode::datagram, Mode::connected, Mode::datagram, Mode::connected}) {
        a.interface->set_mode(mode);
        for (int i = 0; i < 4000; ++i, step()) sent += size_t{a.send(b)} + size_t{b.send(a)};
        const bool connected = mode == Mode::connected;
        EXPECT_EQ(a.interface->connections().size(), connected ? 2U : 0U);
        EXPECT_EQ(a.mtu_towards(b.address), connected ? largest : datagram_mtu);
        EXPECT_EQ(b.mtu_towards(a.address), connected ? largest : datagram_mtu);
    }
    run_for(100ms);
    EXPECT_EQ(a.received + b.received, sent);
    EXPECT_EQ(sent, 32000U);
    EXPECT_EQ(a.count("connections_opened"), 2U);
}

TEST_F(Connected, ADreqWaitsForWhatWasSent) {
    Host& a = add(1);
    Host& b = add(2, {.apart = true});
    EXPECT_TRUE(delivers(a, b));
    b.frozen = true;
    for (int i = 0; i < 20; ++i) EXPECT_TRUE(a.send(b, largest));
    a.interface->set_mode(Mode::datagram);
    run_for(500ms);
    EXPECT_EQ(a.connections(Direction::send, "closing"), 1U);
    b.frozen = false;
    EXPECT_TRUE(run_until([&] { return b.interface->connections().empty(); }));
    EXPECT_EQ(b.received, 21U);
}

TEST_F(Connected, TheRfcsServiceIdIsHeardToo) {
    Host& a = add(1);
    Host& b = add(2);
    redirect_to(ipoib::connected::rfc_service_of(address_of(b).qpn.get()));
    EXPECT_TRUE(delivers(a, b, largest));
}

TEST_F(Connected, AnMtuAboveTheDatagramsNeedsTheMode) {
    ipoib::Options options;
    options.set("mtu", "65520");
    EXPECT_THAT([&] { options.validate(); },
                testing::ThrowsMessage<SetupError>(testing::HasSubstr("mode=connected")));
    options.set("mode", "connected");
    options.validate();
    EXPECT_THROW(options.set("mtu", "65521"), SetupError);
}

size_t memory_in_use() {
    rte_malloc_socket_stats dpdk{};
    rte_malloc_get_socket_stats(0, &dpdk);
    const struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd + dpdk.heap_allocsz_bytes;
}

// Each is to a neighbour of its own, and one interface answers for them all.
TEST_F(Connected, OnePeerCannotTakeEveryConnection) {
    Host& a = add(1);
    Host& b = add(2, {.interface = {.mode = Mode::connected, .connections = {.receiving = 1030}}});
    Host& c = add(3);
    ipoib::HardwareAddress address = address_of(b);
    redirect_to(ipoib::connected::service_of(address.qpn.get()));
    for (unsigned i = 0; i < 1030; ++i, step()) {
        address.qpn = Qpn{0x80'0000 + i};
        a.interface->set_neighbor(inet::host(100 + i), address.link_address());
        a.send(inet::host(100 + i));
    }
    run_for(10ms);
    EXPECT_EQ(b.connections(Direction::receive), 1024U);
    EXPECT_GE(b.count("connections_over_limit"), 6U);
    EXPECT_TRUE(delivers(c, b, largest));
}

TEST_F(Connected, AThousandIdleConnectionsCostUnder4KiBEach) {
    constexpr unsigned many = 1000;
    Host& a = add(1);
    Host& b = add(2);
    EXPECT_TRUE(delivers(a, b));
    ipoib::HardwareAddress address = address_of(b);
    redirect_to(ipoib::connected::service_of(address.qpn.get()));
    const auto use_all = [&](uint8_t flags) {
        for (unsigned i = 0; i < many; ++i, step()) {
            address = {flags, Qpn{0x80'0000 + i}, address.gid};
            a.interface->set_neighbor(inet::host(100 + i), address.link_address());
            a.send(inet::host(100 + i));
        }
        run_for(10ms);
        loop.run_for(20s);
    };

    use_all(0);
    const size_t before = memory_in_use();
    use_all(ipoib::HardwareAddress::reliable_connected);
    const size_t with_both_ends = memory_in_use();
    EXPECT_EQ(b.received, many + 1);
    EXPECT_EQ(a.connections(Direction::send), many + 1);

    fate = [](Mad&) { return std::vector<Duration>{}; };  // The DREQs are lost, so only the sender lets go.
    use_all(0);
    EXPECT_EQ(a.count("cm_connections"), 1U);
    EXPECT_EQ(b.connections(Direction::receive), many + 1);
    const size_t with_receivers = memory_in_use();
    const size_t sending = (with_both_ends - with_receivers) / many;
    const size_t receiving = (with_receivers - before) / many;
    RecordProperty("bytes_to_send", int(sending));
    RecordProperty("bytes_to_receive", int(receiving));
    EXPECT_LT(sending, 4096U);
    EXPECT_LT(receiving, 4096U);
}

}  // namespace
}  // namespace ipath::test
