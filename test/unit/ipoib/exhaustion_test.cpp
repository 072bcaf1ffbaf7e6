// What the native API does when something runs out, and afterwards.
#include <sys/resource.h>

#include "ipath/core/error.hpp"
#include "ipath/ipoib/groups.hpp"

#include "subnet.hpp"
#include "support/scarcity.hpp"

namespace ipoib {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using testing::ThrowsMessage;

using Exhaustion = TwoHosts;

TEST_F(Exhaustion, PacketsWaitForMbufsAndArpGoesOn) {
    auto taken = test::take_all(two.pool.get());
    for (int i = 0; i < 10; ++i) ASSERT_TRUE(one.send(udp(one.v4, two.v4)));
    loop.run_for(50ms);
    EXPECT_THAT(two.receive(), IsEmpty());
    EXPECT_GT(two.tally().at("rx_waited_for_mbufs"), 0U);
    taken.clear();
    loop.run_for(1ms);
    EXPECT_THAT(two.receive(), SizeIs(10));
    EXPECT_THAT(two.drops(), IsEmpty());
}

TEST_F(Exhaustion, AFullRingRefusesPacketsUntilItIsRead) {
    ASSERT_TRUE(reaches(one, two, two.v4));
    const Packet packet = udp(one.v4, two.v4, 2000);
    size_t accepted = 0;
    while (one.send(packet)) ASSERT_LT(++accepted, 100'000U);
    size_t received = 0;
    EXPECT_TRUE(run_until([&] { return (received += two.receive().size()) == accepted; }));
    EXPECT_TRUE(reaches(one, two, two.v4));
    EXPECT_THAT(one.drops(), IsEmpty());
}

TEST_F(Exhaustion, AScanOfDeadAddressesIsCountedAndPasses) {
    constexpr unsigned scanned = 3000;
    for (unsigned number = 1; number <= scanned; ++number) {
        ASSERT_TRUE(one.send(udp(one.v4, inet::host(number))));
        if (number % 100 == 0) loop.run_for(2ms);
    }
    EXPECT_GT(one.tally().at("neighbor_too_many_unanswered"), 0U);
    EXPECT_TRUE(reaches(one, two, two.v4, 10s));
    EXPECT_GE(one.tally().at("tx_drop_hold_too_many_destinations") + one.tally().at("tx_drop_hold_full"),
              scanned - 1024);
    EXPECT_EQ(rte_mempool_in_use_count(one.pool.get()), 0U);
}

TEST_F(Exhaustion, AFullNeighborTableTakesAnotherWhenOneGoes) {
    const auto set_all = [&](unsigned count, const std::optional<inet::LinkAddress>& address) {
        for (unsigned number = 1; number <= count; ++number) one->set_neighbor(inet::host(number), address);
    };
    set_all(inet::AdjacencyTable::default_capacity, two->link_address());
    EXPECT_FALSE(reaches(one, two, two.v4, 6s));
    EXPECT_GT(one.tally().at("neighbor_table_full"), 0U);
    EXPECT_GT(one.tally().at("tx_drop_hold_expired"), 0U);
    set_all(1, std::nullopt);
    EXPECT_TRUE(reaches(one, two, two.v4));
}

TEST_F(Exhaustion, AGroupPastTheLimitIsSentToWhenOthersHaveBeenLeft) {
    const IpAddress group = ip("233.252.0.1");
    const auto listening = two->join(group);
    std::vector<Subscription> others;
    others.reserve(Groups::max_groups);
    for (unsigned number = 0; number < Groups::max_groups; ++number)
        others.push_back(one->join(test::numbered_group(number)));
    EXPECT_FALSE(reaches(one, two, group, 6s));
    EXPECT_GT(one.tally().at("ipoib_too_many_groups"), 0U);
    EXPECT_GT(one.tally().at("tx_drop_hold_expired"), 0U);
    others.clear();
    EXPECT_TRUE(reaches(one, two, group, 3s));
}

TEST_F(Exhaustion, AJoinForWhichTheSubnetHasNoLidIsRepeatedUntilItHas) {
    Log log;
    join_status = sa_status(UMAD_SA_STATUS_NO_RESOURCES);
    const auto listening = two->join(ip("233.252.0.1"));
    loop.run_for(10s);
    EXPECT_THAT(log.lines_with("cannot join multicast group 233.252.0.1"), SizeIs(1));
    EXPECT_GT(two.tally().at("ipoib_joins_refused"), 0U);
    join_status = 0;
    EXPECT_TRUE(reaches(one, two, ip("233.252.0.1"), 6s));
}

TEST_F(Exhaustion, AnInterfaceIsRefusedUntilALaneIsFree) {
    std::vector<Mesh::Reservation> lanes;
    lanes.reserve(125);
    for (int lane = 0; lane < 125; ++lane) lanes.push_back(b->link().mesh().reserve_lane());
    EXPECT_THAT([&] { Host(b.port, 3); }, ThrowsMessage<SetupError>(HasSubstr("126 lanes are all in use")));
    lanes.pop_back();
    Host three{b.port, 3};
    EXPECT_TRUE(comes_up(three) && reaches(one, three, three.v4));
}

TEST_F(Exhaustion, AnInterfaceIsRefusedUntilThereIsMemoryAndDisturbsNoOther) {
    const test::Pool pool;
    for (const Mode mode : {Mode::datagram, Mode::connected}) {
        std::unique_ptr<Interface> third;
        EXPECT_GT(test::refusals_for_want_of_memory([&] {
                      third = Interface::open("ib3", b.port, {.mode = mode}, {{pool.get()}, {SOCKET_ID_ANY}});
                  }),
                  4U);
        EXPECT_TRUE(run_until([&] { return third->is_up(); }));
        EXPECT_TRUE(reaches(one, two, two.v4));
    }
}

TEST_F(Exhaustion, AChangeOfModeIsRefusedUntilThereIsMemory) {
    EXPECT_GT(test::refusals_for_want_of_memory([&] { two->set_mode(Mode::connected); }), 0U);
    EXPECT_TRUE(reaches(one, two, two.v4) && reaches(two, one, one.v4));
}

TEST_F(Exhaustion, ALinkThatCannotMakeItsRingsIsResetUntilItCan) {
    Host three{b.port, 3};
    Log log;
    rlimit usual{};
    ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
    const rlimit none{0, usual.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
    loop.run_for(200ms);
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &usual), 0);
    EXPECT_THAT(log.lines_with("resetting the link"), testing::Contains(HasSubstr("file descriptors")));
    loop.run_for(200ms);
    activate();
    EXPECT_TRUE(comes_up(one) && comes_up(three) && reaches(one, three, three.v4));
}

}  // namespace
}  // namespace ipoib
