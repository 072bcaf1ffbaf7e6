#include "ipath/fabric/subnet_manager.hpp"

#include <gmock/gmock.h>

#include "ipath/fabric/patch_panel.hpp"
#include "ipath/fabric/sm/multicast_groups.hpp"
#include "ipath/rdmacm/sa_client.hpp"

#include "mads.hpp"
#include "support/lab.hpp"

namespace ipath::test {
namespace {

using testing::HasSubstr;
using Choice = PortOptions::SubnetManager;

struct BackToBack : testing::Test, EmptyLab {
    End start(uint64_t guid, Choice sm = Choice::automatic) {
        return open({.target = path, .guid = Guid{guid}, .sm = sm});
    }
    bool come_up(const End& one, const End& other, Duration limit = 200ms) {
        return run_until([&] { return one.is_active() && other.is_active(); }, limit);
    }
    static bool is_sm(const End& end) { return get_own<PortInfo>(*end).has(IBV_PORT_SM); }
};

// As much of OpenSM as the embedded subnet manager can see.
struct ForeignSm {
    explicit ForeignSm(Port& port) {
        for (const uint8_t management_class : {UMAD_CLASS_SUBN_LID_ROUTED, UMAD_CLASS_SUBN_DIRECTED_ROUTE}) {
            const auto answer = [this, index = agents.size()](const Mad& mad, const MadAddress& from) {
                Mad response = response_to(mad);
                response.as<Smp>().put(SmInfo{.priority_state = {0, raw(SmState::master)}});
                agents[index]->send(response, from);
            };
            agents.push_back(port.open_agent({management_class, 1, {UMAD_METHOD_GET}, answer, true}));
        }
    }
    std::vector<std::unique_ptr<MadAgent>> agents;
};

TEST_F(BackToBack, TheLowerGuidManagesAsSoonAsTheLinkIsUp) {
    const End high = start(2);
    const End low = start(1);
    ASSERT_TRUE(run_until([&] { return low->link().is_up(); }));
    ASSERT_TRUE(come_up(low, high, 1ms));
    EXPECT_TRUE(is_sm(low));
    EXPECT_FALSE(is_sm(high));
    EXPECT_EQ(high->attributes().sm_lid, low.lid());
    EXPECT_NE(high.lid(), low.lid());

    const Mad answer = ask(*high, make_smp(UMAD_METHOD_GET, SmInfo::id), {low.lid(), Qpn::smi}).value();
    EXPECT_EQ(answer.as<Smp>().get<SmInfo>().guid.get(), Guid{1});
    EXPECT_EQ(answer.as<Smp>().get<SmInfo>().priority_state.low(), raw(SmState::master));
}

TEST_F(BackToBack, LaterSweepsDisturbNothing) {
    const End low = start(1);
    const End high = start(2);
    ASSERT_TRUE(come_up(low, high));
    const auto on_low = low->on_event([](PortEvent event) { ADD_FAILURE() << int(event); });
    const auto on_high = high->on_event([](PortEvent event) { ADD_FAILURE() << int(event); });
    loop.run_for(10s);
}

TEST_F(BackToBack, EitherEndMayRestartAndBothKeepTheirLids) {
    std::array ends{start(1), start(2)};
    ASSERT_TRUE(come_up(ends[0], ends[1]));
    for (const size_t victim : {0, 1, 1, 0, 0}) {
        ends[victim] = {};
        ASSERT_TRUE(run_until([&] { return !ends[1 - victim].is_active(); }));
        ends[victim] = start(victim + 1);
        ASSERT_TRUE(come_up(ends[0], ends[1]));
        EXPECT_EQ(ends[0].lid(), Lid{1});
        EXPECT_EQ(ends[1].lid(), Lid{2});
    }
}

TEST_F(BackToBack, TheManagerChangesEndsWhenThePeerHasAHigherGuid) {
    const End stayer = start(5);
    End peer = start(1);
    ASSERT_TRUE(come_up(stayer, peer));
    loop.run_for(1s);
    const Lid lid = stayer.lid();
    peer = {};
    peer = start(9);
    ASSERT_TRUE(come_up(stayer, peer));
    EXPECT_TRUE(is_sm(stayer));
    EXPECT_EQ(stayer.lid(), lid);
}

TEST_F(BackToBack, TwoManagersThatAreBothOnAgreeOnOne) {
    const End low = start(1, Choice::on);
    const End high = start(2, Choice::on);
    loop.run_for(5s);
    ASSERT_TRUE(low.is_active() && high.is_active());
    EXPECT_NE(is_sm(low), is_sm(high));
    EXPECT_NE(low.lid(), high.lid());
    EXPECT_EQ(low->attributes().sm_lid, (is_sm(low) ? low : high).lid());
    EXPECT_EQ(high->attributes().sm_lid, low->attributes().sm_lid);
}

TEST_F(BackToBack, ANewManagerKeepsLidsAndAsksClientsToReregister) {
    const End low = start(1, Choice::off);
    const End high = start(2, Choice::off);
    loop.run_for(200ms);
    activate_by_hand(*low, Lid{40}, Lid{40});
    activate_by_hand(*high, Lid{1}, Lid{40});
    std::vector<PortEvent> events;
    const auto listening = high->on_event([&](PortEvent event) { events.push_back(event); });

    const SubnetManager manager{*low};
    loop.run_for(5s);
    EXPECT_TRUE(manager.is_master());
    EXPECT_THAT(events, testing::ElementsAre(PortEvent::client_reregister));
}

TEST_F(BackToBack, GivesWayToAForeignManagerAndNeverStepsIn) {
    const End ours = start(1);
    End theirs = start(2, Choice::off);
    ASSERT_TRUE(come_up(ours, theirs));
    {
        const ForeignSm opensm{*theirs};
        loop.run_for(10ms);
        EXPECT_FALSE(is_sm(ours));
    }
    theirs = {};
    theirs = start(2);
    EXPECT_FALSE(come_up(ours, theirs, 10s));
}

TEST_F(BackToBack, RemembersAForeignManagerThatItSawWhileIdle) {
    const End ours = start(5);
    End theirs = start(1, Choice::off);
    {
        const ForeignSm opensm{*theirs};
        loop.run_for(200ms);
        activate_by_hand(*theirs, Lid{1}, Lid{1});
        activate_by_hand(*ours, Lid{2}, Lid{1});
        loop.run_for(10ms);
    }
    theirs = {};
    theirs = start(9);
    EXPECT_FALSE(come_up(ours, theirs, 10s));
}

TEST_F(BackToBack, APortTellsNoPeerFromNoManager) {
    End low = start(1, Choice::off);
    loop.run_for(200ms);
    EXPECT_THAT(low->why_down(), HasSubstr("start a peer"));
    const End high = start(2);
    loop.run_for(200ms);
    EXPECT_THAT(high->why_down(), HasSubstr("sm=on"));
}

TEST_F(BackToBack, TheLinkIsUpWhileAnybodyEnablesThePort) {
    End low = start(1);
    const End high = start(2);
    Subscription second = low->enable();
    low.enabled.reset();
    ASSERT_TRUE(come_up(low, high));
    second.reset();
    EXPECT_FALSE(low.is_active());
    EXPECT_TRUE(run_until([&] { return !high.is_active(); }));
    low.enabled = low->enable();
    EXPECT_TRUE(come_up(low, high));
}

struct OneSwitch : BackToBack {
    uint8_t exit_for(Lid lid) { return get_own<LinearForwardingBlock>(fabric.own_port()).ports.at(raw(lid)); }
    uint16_t broadcast_ports() {
        return get_own<MulticastForwardingBlock>(fabric.own_port()).port_masks[0].get();
    }

    Switch fabric{loop, Guid{0x51}, "switch"};
    PatchPanel panel{fabric, path};
    SubnetManager manager{fabric.own_port()};
};

TEST_F(OneSwitch, TheTablesFollowPortsAndReceivers) {
    using Role = rdmacm::JoinRequest::Role;
    const End sender = start(1);
    End receiver = start(2);
    ASSERT_TRUE(come_up(sender, receiver));
    const Lid lid = receiver.lid();
    const auto join = [](rdmacm::SaClient& client, const End& end, Role role) {
        return client.join({broadcast_mgid, end.gid(), Pkey::default_full, role},
                           [](const auto& result) { EXPECT_TRUE(result); });
    };
    {
        const std::array clients{rdmacm::SaClient::of(sender.port), rdmacm::SaClient::of(receiver.port)};
        const std::array members{join(*clients[0], sender, Role::send_only),
                                 join(*clients[1], receiver, Role::full)};
        loop.run_for(10ms);
        EXPECT_EQ(broadcast_ports(), 1 << exit_for(lid));
        receiver.enabled.reset();
    }
    receiver = {};
    loop.run_for(10ms);
    EXPECT_EQ(broadcast_ports(), 0);
    EXPECT_EQ(exit_for(lid), LinearForwardingBlock::no_port);

    const End newcomer = start(3);
    receiver = start(2);
    ASSERT_TRUE(come_up(newcomer, receiver));
    EXPECT_EQ(receiver.lid(), lid);
}

TEST_F(OneSwitch, GivesWayToAForeignManagerOnAnAdapter) {
    const End theirs = start(1);
    ASSERT_TRUE(come_up(theirs, theirs));
    const ForeignSm opensm{*theirs};
    loop.run_for(10ms);
    EXPECT_FALSE(manager.is_master());
    EXPECT_TRUE(theirs.is_active());
}

TEST(MulticastGroups, FollowTheLeastMtuDownAndRiseOnlyWhenEmpty) {
    sm::MulticastGroups groups{IBV_MTU_2048, 16, [](Lid) {}};
    const sm::Endpoint port{Guid{1}, Lid{1}, 1, IBV_MTU_4096, IBV_RATE_40_GBPS};
    const auto join = [&] {
        return groups.join(port, {.mgid = broadcast_mgid, .scope_join_state = {0, 1}}, 0);
    };
    EXPECT_EQ(join()->mtu.value(), IBV_MTU_2048);
    EXPECT_TRUE(groups.fit_mtu(IBV_MTU_1024));
    EXPECT_FALSE(groups.fit_mtu(IBV_MTU_4096));
    EXPECT_EQ(join()->mtu.value(), IBV_MTU_1024);
    groups.remove_port(port.guid);
    EXPECT_FALSE(groups.fit_mtu(IBV_MTU_4096));
    EXPECT_EQ(join()->mtu.value(), IBV_MTU_2048);
}

TEST(Subnet, ReusesTheLidsOfAbsentPortsOnlyWhenItHasRunOut) {
    sm::Subnet subnet;
    subnet.endpoints[Guid{1}] = {Guid{1}, subnet.lid_for(Guid{1})};
    for (uint16_t n = 2; n <= raw(sm::Subnet::last_lid); ++n) ASSERT_EQ(subnet.lid_for(Guid{n}), Lid{n});
    EXPECT_EQ(subnet.lid_for(Guid{77}), Lid{77});
    EXPECT_EQ(subnet.lid_for(Guid{5000}), Lid{2});
}

}  // namespace
}  // namespace ipath::test
