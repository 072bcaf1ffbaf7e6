#include <numeric>
#include <thread>

#include "ipath/inet/neighbor_sender.hpp"

#include "packets.hpp"
#include "support/pool.hpp"

namespace ipath::inet {
namespace {

// Takes as many packets as it has room for, and notes the number that each carries.
struct FakeLink {
    bool key(const rte_mbuf* packet, IpAddress& key) const {
        if (before_key) before_key(packet->hash.usr);
        key = destination_of(packet);
        return true;
    }
    static auto stager() {
        return [](size_t /*slot*/, rte_mbuf* /*packet*/, Target target) { return is_resolved(target); };
    }
    static bool divert(rte_mbuf* /*packet*/, Target /*target*/) { return false; }
    size_t flush(Burst packets) {
        const size_t taken = std::min(room, packets.size());
        room -= taken;
        for (rte_mbuf* packet : packets.first(taken)) sent.push_back(Owned<rte_mbuf> { packet } -> hash.usr);
        return taken;
    }

    size_t room = SIZE_MAX;
    std::vector<uint32_t> sent;
    std::function<void(uint32_t number)> before_key;
};

using Numbers = std::vector<uint32_t>;

Numbers first_numbers(size_t count) {
    Numbers numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
}

struct Hold : testing::Test {
    // Sends one packet to each host, numbering on from the last that was taken.
    size_t send(const std::vector<unsigned>& hosts) {
        std::vector<rte_mbuf*> packets;
        for (const unsigned number : hosts) {
            packets.push_back(pool.packet(udp(host(0), host(number))));
            packets.back()->hash.usr = taken + packets.size() - 1;
        }
        const Gate::Pass pass{gate};
        const size_t count = pass ? sender.send(packets) : 0;
        rte_pktmbuf_free_bulk(packets.data() + count, packets.size() - count);
        taken += count;
        return count;
    }
    size_t send_many(size_t count, unsigned to) { return send(std::vector<unsigned>(count, to)); }
    void resolve(unsigned number, Target target = 2) {
        table.set_target(*pinned.emplace_back(table.pin(host(number))), target);
    }
    uint64_t dropped(const std::string& name) const {
        Tally tally;
        sender.held().report(tally);
        return tally.at("tx_drop_" + name);
    }

    test::Pool pool{8191, 128};
    ControlLoop loop{ControlLoop::Time::simulated};
    Gate gate{loop.readers()};
    AdjacencyTable table{loop};
    std::vector<std::shared_ptr<Adjacency>> pinned;
    FakeLink link;
    uint32_t taken = 0;
    std::vector<IpAddress> asked;
    Numbers unreachable;
    NeighborSender<FakeLink> sender{
        link,
        loop,
        gate,
        table,
        {.resolve = [this](const IpAddress& key) { asked.push_back(key); },
         .unreachable = [this](const rte_mbuf* packet) { unreachable.push_back(packet->hash.usr); }}};
};

TEST_F(Hold, HeldPacketsBlockNobodyAndLeaveAheadOfNewerOnes) {
    resolve(2);
    EXPECT_EQ(send({1, 2, 1, 2}), 4U);
    loop.run_for(10ms);
    EXPECT_EQ(asked, std::vector{host(1)});
    resolve(1);
    EXPECT_EQ(send({1}), 1U);
    EXPECT_EQ(link.sent, (Numbers{1, 3, 0, 2, 4}));
    EXPECT_TRUE(sender.held().empty());
}

TEST_F(Hold, AResolutionInMidBurstKeepsTheOrderAndLosesNothing) {
    link.before_key = [this](uint32_t number) {
        if (number == 3) resolve(1);
    };
    EXPECT_EQ(send_many(200, 1), 200U);
    EXPECT_EQ(link.sent, first_numbers(200));
}

TEST_F(Hold, WhatTheLinkRefusesIsKept) {
    send_many(10, 1);
    resolve(1);
    link.room = 4;
    EXPECT_EQ(send({1}), 0U);
    loop.run_for(20s);
    link.room = SIZE_MAX;
    loop.run_for(10ms);
    EXPECT_EQ(link.sent, first_numbers(10));
}

TEST_F(Hold, ControlReleasesForAQueueThatNobodyCalls) {
    send({1, 1});
    loop.run_for(1200ms);
    EXPECT_EQ(asked.size(), 3U) << "it asks again, in case the request was lost";
    resolve(1);
    loop.run_for(3ms);
    EXPECT_EQ(link.sent, first_numbers(2));
}

TEST_F(Hold, FailedAndExpiredPacketsAreCountedAndReported) {
    send({1, 2, 1});
    resolve(1, failed_target);
    send({1});
    loop.run_for(4900ms);
    EXPECT_EQ(unreachable, (Numbers{0, 2, 3}));
    loop.run_for(300ms);
    EXPECT_EQ(unreachable, (Numbers{0, 2, 3, 1}));
    EXPECT_EQ(dropped("neighbor_unreachable"), 3U);
    EXPECT_EQ(dropped("hold_expired"), 1U);
}

TEST_F(Hold, AGeneratorWithOneDestinationWaitsForASecond) {
    EXPECT_EQ(send_many(100, 1), 64U);
    loop.run_for(900ms);
    EXPECT_EQ(send_many(32, 1), 0U);
    EXPECT_EQ(dropped("hold_full"), 0U);
    loop.run_for(200ms);
    EXPECT_EQ(send_many(32, 1), 32U);
    EXPECT_EQ(dropped("hold_full"), 32U);
}

TEST_F(Hold, AQueueWithOtherTrafficNeverWaits) {
    resolve(2);
    send_many(64, 1);
    EXPECT_EQ(send({1, 2}), 2U);
    EXPECT_EQ(send({1}), 1U);
    EXPECT_EQ(dropped("hold_full"), 2U);
}

TEST_F(Hold, AThousandDestinationsEachKeepTheirFirstPacket) {
    for (unsigned number = 1; number <= 1000; ++number) send({number, number, number, number, 1});
    loop.run_for(10ms);
    EXPECT_EQ(asked.size(), 1000U);
    EXPECT_LE(rte_mempool_in_use_count(pool.get()), pool.get()->size / 4);
    for (unsigned number = 1; number <= 1000; ++number) resolve(number);
    send({});
    EXPECT_EQ(std::count_if(link.sent.begin(), link.sent.end(), [](uint32_t n) { return n % 5 == 0; }), 1000);
    EXPECT_EQ(link.sent.size() + dropped("hold_full"), taken);
}

TEST_F(Hold, AFloodIsBoundedAndLeavesLiveTrafficAlone) {
    resolve(1);
    for (unsigned number = 2; number < 5002; ++number) ASSERT_EQ(send({number, 1}), 2U);
    EXPECT_EQ(link.sent.size(), 5000U);
    EXPECT_EQ(dropped("hold_too_many_destinations"), 5000U - 1024);
    sender.held().discard();
    EXPECT_EQ(dropped("hold_discarded"), 1024U);
}

TEST_F(Hold, OrderSurvivesAWorkerRacingWithControl) {
    std::atomic<bool> done{false};
    resolve(1);
    std::thread worker{[&] {
        while (taken < 30'000) send_many(8, 1);
        done = true;
    }};
    // Time stops short of the second for which the worker waits rather than drops.
    const Instant end = loop.now() + 900ms;
    for (uint64_t turn = 0; !done; ++turn) {
        table.set_target(*pinned[0], turn % 2 == 0 ? unresolved_target : 2);
        if (turn % 16 == 1) loop.turn(loop.now() < end ? 1ms : 0ms);
    }
    worker.join();
    resolve(1);
    send({});
    EXPECT_EQ(link.sent, first_numbers(taken));
}

TEST(AdjacencyTable, AnEntryIsListedWhileItIsHeldAndOutlastsABurst) {
    ControlLoop loop{ControlLoop::Time::simulated};
    Gate gate{loop.readers()};
    std::shared_ptr<Adjacency> outliving;
    AdjacencyTable table{loop, 4};
    std::vector<std::shared_ptr<Adjacency>> held;
    held.reserve(20);
    for (unsigned number = 0; number < 20; ++number) held.push_back(table.pin(host(number)));
    EXPECT_EQ(table.try_pin(host(20)), nullptr);
    EXPECT_EQ(outliving = table.try_pin(host(1)), held[1]);
    {
        const Gate::Pass pass{gate};
        for (unsigned number = 0; number < 20; number += 2) held[number].reset();
        loop.turn({});
        EXPECT_TRUE(loop.readers().reclaiming());
    }
    loop.turn({});
    EXPECT_FALSE(loop.readers().reclaiming());
    for (unsigned number = 0; number < 20; ++number) EXPECT_EQ(table.find(host(number)), held[number].get());
}

TEST(KeyHash, SpreadsConsecutiveAddresses) {
    for (int seed = 0; seed < 200; ++seed) {
        const KeyHash hash{4096};
        std::vector<unsigned> chains(hash.buckets());
        for (unsigned number = 0; number < 1024; ++number) ++chains[hash(host(number))];
        ASSERT_LE(*std::max_element(chains.begin(), chains.end()), 3U);
    }
}

}  // namespace
}  // namespace ipath::inet
