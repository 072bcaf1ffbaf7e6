#include <random>

#include <infiniband/umad_cm.h>

#include "ipath/ipath_pmd/wire/cm_messages.hpp"

#include "site.hpp"

namespace ipath::test {
namespace {

using Delays = std::vector<Duration>;
constexpr size_t large = 9000;

struct ConnectedFailure : Site {
    static uint64_t cm_connections(const Host& host) { return host.count("cm_connections"); }
};

TEST_F(ConnectedFailure, UnderLossDuplicationAndDelayBothEndsAgreeAndNothingLeaks) {
    const HostOptions options{.interface = {.mode = ipoib::Mode::connected, .connections = {.idle = 200ms}},
                              .tx_queues = 2};
    Host& a = add(1, options);
    Host& b = add(2, options);
    std::mt19937 random{1};  // NOLINT(cert-msc32-c, cert-msc51-cpp)
    std::map<uint16_t, std::set<size_t>> fates_met;
    fate = [&](Mad& mad) {
        Delays delays(std::array{0, 1, 1, 2}[random() % 4]);
        for (Duration& delay : delays) delay = random() % 3 == 0 ? 1ms * int(random() % 600) : 0ms;
        fates_met[mad.header.attribute.get()].insert(delays.size());
        return delays;
    };
    for (int round = 0; round < 25; ++round) {
        const auto agree = [](const Host& from, const Host& to) {
            return from.connections(Direction::send) == 2 && to.connections(Direction::receive) == 2;
        };
        const auto agree_under_traffic = [&] {
            if (random() % 20 == 0)
                for (const size_t queue : {0, 1}) a.send(b, 64, queue), b.send(a, 64, queue);
            return agree(a, b) && agree(b, a);
        };
        ASSERT_TRUE(run_until(agree_under_traffic, 60s)) << round;
        run_for(1ms * int(random() % 1500));
    }
    for (const uint16_t message :
         {UMAD_CM_ATTR_REQ, UMAD_CM_ATTR_REP, UMAD_CM_ATTR_RTU, UMAD_CM_ATTR_DREQ, UMAD_CM_ATTR_DREP})
        EXPECT_EQ(fates_met[message], (std::set<size_t>{0, 1, 2})) << message;

    EXPECT_TRUE(run_until([&] { return cm_connections(a) + cm_connections(b) == 0; }, 120s));
    EXPECT_TRUE(a.interface->connections().empty() && b.interface->connections().empty());
    EXPECT_EQ(rte_mempool_in_use_count(pool.get()), 0U);
    fate = [](Mad&) { return Delays{0ms}; };
    EXPECT_TRUE(delivers(a, b, large) && delivers(b, a, large));
}

TEST_F(ConnectedFailure, APeerThatNeverAnswersGetsDatagramsUntilItDoes) {
    Host& a = add(1);
    Host& b = add(2);
    const auto usual = std::exchange(fate, [](Mad&) { return Delays{}; });
    EXPECT_TRUE(delivers(a, b));
    // Later attempts hold nothing up.
    for (int i = 0; i < 300; ++i, run_for(100ms)) {
        a.send(b);
        step();
        ASSERT_EQ(b.received, i + 2U);
    }
    EXPECT_GE(a.count("connections_failed"), 2U);
    fate = usual;
    EXPECT_TRUE(run_until([&] { return a.send(b) && a.connections(Direction::send) == 1; }));
    EXPECT_TRUE(delivers(a, b, large));
}

TEST_F(ConnectedFailure, AStaleConnectionIsRetriedAtOnce) {
    Host& a = add(1);
    Host& b = add(2);
    // The first two REQs name one QP, as those of a restarted adapter may.
    int requests = 0;
    fate = [&](Mad& mad) {
        if (mad.header.attribute.get() == UMAD_CM_ATTR_REQ && requests++ < 2) mad.as<cm::Req>().qpn = Qpn{77};
        return Delays{0ms};
    };
    a.send(b);
    EXPECT_TRUE(run_until([&] { return b.received == 1; }));
    kill(a);
    Host& again = add(1);
    again.send(b, large);
    EXPECT_TRUE(run_until([&] { return b.received == 2; }, 100ms));
    EXPECT_EQ(b.count("cm_stale_connections"), 1U);
    EXPECT_EQ(again.count("connections_failed"), 0U);
}

TEST_F(ConnectedFailure, AKilledPeerIsServedWithinTwoSecondsOfItsRestart) {
    Host& a = add(1);
    Host* b = &add(2);
    for (const Duration absence : {0ms, 500ms, 1500ms, 4000ms, 7000ms, 10500ms, 25000ms}) {
        ASSERT_TRUE(delivers(a, *b, large));
        run_for(6s);
        const inet::LinkAddress address = b->interface->link_address();
        kill(*b);
        const auto send_now_and_then = [&, tick = 0]() mutable {
            if (++tick % 50 == 0) a.send(inet::host(2), large);
            return false;
        };
        std::ignore = run_until(send_now_and_then, absence);
        const Instant restart = loop.now();
        b = &add(2);
        EXPECT_EQ(b->interface->link_address(), address);
        EXPECT_TRUE(run_until([&, send = send_now_and_then]() mutable { return send() || b->received > 0; }));
        EXPECT_LT(loop.now() - restart, 2s) << absence / 1ms;
    }
}

TEST_F(ConnectedFailure, ARestartedPeerThatSpeaksFirstIsAnsweredAtOnce) {
    Host& a = add(1);
    Host& b = add(2);
    EXPECT_TRUE(delivers(a, b, large) && delivers(b, a, large));
    kill(b);
    Host& again = add(2);
    EXPECT_TRUE(delivers(again, a, large) && delivers(a, again, large));
    EXPECT_EQ(a.count("connections_peer_restarts"), 1U);
    EXPECT_EQ(a.connections(Direction::receive), 1U);
}

TEST_F(ConnectedFailure, OneOfEightyPeersFreezesAndDelaysNobody) {
    Host& hub = add(1);
    Host& sleeper = add(2, {.apart = true});
    std::vector<Host*> others;
    others.reserve(79);
    // A switch has 63 ports.
    for (unsigned i = 0; i < 79; ++i) others.push_back(&add(10 + i, {.port = 10 + i / 2}));
    for (Host* peer : others) ASSERT_TRUE(delivers(hub, *peer, large));
    ASSERT_TRUE(delivers(hub, sleeper, large));
    EXPECT_EQ(hub.connections(Direction::send), 80U);

    sleeper.frozen = true;
    unsigned most_held = 0;
    for (size_t tick = 0; tick < 6000; ++tick) {
        Host& peer = *others[tick % others.size()];
        const size_t before = peer.received;
        hub.send(sleeper, large);
        ASSERT_TRUE(hub.send(peer, 3000)) << tick;
        step();
        ASSERT_EQ(peer.received, before + 1) << tick;
        most_held = std::max(most_held, rte_mempool_in_use_count(pool.get()));
    }
    // A connection's backlog, or a hold queue's share, and for a moment both.
    EXPECT_LE(most_held, 2 * 64 * (large / RTE_MBUF_DEFAULT_DATAROOM + 1));
    EXPECT_EQ(hub.connections(Direction::send), 79U);

    sleeper.frozen = false;
    EXPECT_TRUE(run_until([&] { return hub.send(sleeper) && hub.connections(Direction::send) == 80; }));
    run_for(100ms);
    EXPECT_TRUE(delivers(hub, sleeper, large));
    EXPECT_EQ(hub.count("connections_opened"), 81U);
}

}  // namespace
}  // namespace ipath::test
