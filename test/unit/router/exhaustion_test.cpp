// What the router does when something runs out, and afterwards.
#include <gmock/gmock.h>

#include "ipath/core/error.hpp"
#include "ipath/core/temporary_folder.hpp"

#include "control/devices.hpp"
#include "rig.hpp"
#include "support/scarcity.hpp"

namespace ipath::router {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;
using testing::SizeIs;

using Exhaustion = RouterTest;

TEST_F(Exhaustion, AnEmptyPoolStopsOnlyFragmentsAndAnswers) {
    start(three_ports());
    const auto offer = [&] {
        queue("a", Datagram{}.bytes());
        queue("a", Datagram{.payload = Packet(1450)}.bytes());
    };
    offer();
    auto taken = test::take_all(pool_.get());
    settle();
    EXPECT_THAT(sent("b"), SizeIs(1));
    EXPECT_THAT(new_drops(), ElementsAre(Pair("b cannot_fragment", 1)));

    taken.clear();
    queue("a", echo_request("198.18.0.2", "198.18.0.1").bytes());
    taken = test::take_all(pool_.get());
    settle();
    EXPECT_THAT(sent("a"), IsEmpty());
    EXPECT_EQ(router_->host().events()[HostEvent::no_mbuf], 1U);

    taken.clear();
    offer();
    receive("a", echo_request("198.18.0.2", "198.18.0.1").bytes());
    EXPECT_THAT(sent("b"), SizeIs(3));
    EXPECT_THAT(sent("a"), SizeIs(1));
}

TEST_F(Exhaustion, AFullPortIsUsedAgainAsSoonAsItHasRoom) {
    start(three_ports());
    link("b").room = 0;
    receive("a", Datagram{}.bytes());
    EXPECT_THAT(new_drops(), ElementsAre(Pair("b egress_full", 1)));
    link("b").room = SIZE_MAX;
    receive("a", Datagram{}.bytes());
    EXPECT_THAT(sent("b"), SizeIs(1));
}

TEST_F(Exhaustion, TheRingToAStalledWorkerFillsAndIsUsedAgain) {
    most_tx_queues_ = 1;
    start(three_ports(), {1, 2});
    constexpr size_t offered = 2000;
    const auto offer_to = [&](size_t worker) {
        for (size_t i = 0; i < offered; ++i) queue("a", Datagram{}.bytes(), worker);
        while (router_->workers()[worker]->turn()) continue;
        settle();
        return sent("b").size();
    };
    const size_t forwarded = offer_to(0) + offer_to(1);
    EXPECT_THAT(new_drops(), ElementsAre(Pair("b handoff_full", 2 * offered - forwarded)));
    for (const size_t worker : {0, 1}) queue("a", Datagram{}.bytes(), worker);
    settle();
    EXPECT_THAT(sent("b"), SizeIs(2));
}

// With the devices and pools that the daemon uses.
struct RealPorts : testing::Test {
    void apply(const std::string& more) {
        router.apply(parse_config(
            "[[port]]\nname = 'a'\ndevice = 'net_null0,no-rx=1'\naddresses = ['198.18.0.1/24']\n" + more,
            "test.toml"));
    }
    [[nodiscard]] std::string infiniband(unsigned mbufs) const {
        return "[[port]]\nname = 'b'\naddresses = ['198.18.1.1/24']\nlink = 'shm:" + folder / "link" +
               "'\nmbufs = " + std::to_string(mbufs) + "\n";
    }

    TemporaryFolder folder;
    ControlLoop loop{ControlLoop::Time::simulated};
    Devices devices{loop};
    Router router{loop, devices, std::array{1U}};
};

TEST_F(RealPorts, AReloadIsRefusedUntilThereIsMemoryAndLeavesOtherPortsOpen) {
    apply("");
    const RoutedPort* kept = &router.port("a");
    EXPECT_GT(test::refusals_for_want_of_memory([&] {
                  EXPECT_THAT(router.ports(), ElementsAre(kept));
                  apply(infiniband(1023));
              }),
              4U);
    EXPECT_THAT(router.ports(), SizeIs(2));
}

TEST_F(RealPorts, ReloadsKeepNoPoolsThatTheyHaveOutgrown) {
    apply("");
    const size_t others = devices.mbufs().total;
    for (unsigned mbufs = 1024; mbufs < 1030; ++mbufs) apply(infiniband(mbufs));
    EXPECT_EQ(devices.mbufs().total, others + 1029);
}

}  // namespace
}  // namespace ipath::router
