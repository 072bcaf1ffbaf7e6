#include "ipath/ipath_pmd/port/managed_node.hpp"

#include <gmock/gmock.h>

#include "ipath/core/error.hpp"
#include "ipath/ipath_pmd/port/directed_route.hpp"
#include "ipath/ipath_pmd/wire/pma.hpp"

#include "mads.hpp"
#include "support/lab.hpp"

namespace ipath::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Packet = std::vector<uint8_t>;

constexpr Lid own_lid{2};
constexpr Lid peer_lid{1};

// An adapter's node, with the test at the other end of its link.
struct Node : testing::Test, NodeHardware {
    Node() {
        node.link_up(1, IBV_MTU_4096);
        events.clear();
    }

    void transmit(uint8_t /*port*/, Bytes packet) override { route(packet); }
    void route(Bytes packet) override { sent.emplace_back(packet.begin(), packet.end()); }
    void announce(PortEvent event) override { events.push_back(event); }
    [[nodiscard]] PortTotals totals(uint8_t /*port*/) const override { return traffic; }

    void activate() {
        activate_by_hand(node, own_lid, peer_lid);
        events.clear();
    }

    // What the node sends when the peer sends this.
    std::vector<Mad> offer(const Mad& mad, Pkey pkey = Pkey::default_full, Qkey qkey = Qkey::gsi) {
        const Qpn qpn = mad.header.is_smp() ? Qpn::smi : Qpn::gsi;
        const HeaderTemplate headers{{.slid = peer_lid, .dlid = own_lid, .pkey = pkey, .dest_qp = qpn}};
        sent.clear();
        node.receive(1, make_datagram(headers, qkey, qpn, bytes_of(mad)));
        std::vector<Mad> mads;
        mads.reserve(sent.size());
        for (const Packet& packet : sent) mads.push_back(mad_in(packet));
        return mads;
    }

    ControlLoop loop{ControlLoop::Time::simulated};
    std::vector<Packet> sent;
    std::vector<PortEvent> events;
    PortTotals traffic;
    ManagedNode node{loop, *this, {.guid = linux_guid}};
};

Mad general_mad(uint8_t management_class, uint8_t method, uint16_t attribute = 0) {
    return {.header = {UMAD_BASE_VERSION, management_class, 1, method, {}, {}, {}, attribute}};
}

TEST_F(Node, AnswersOpenSmsSweepWithTheHeadersAndRoutesThatLinuxDoes) {
    if (!have_captures()) return;
    const auto frames = read_capture(sweep_capture);
    std::vector<Mad> linux_answers;
    for (const CapturedFrame& frame : std::span{frames}.first(16)) {
        if (frame.side == 1) {
            linux_answers.push_back(mad_in(frame.packet()));
            continue;
        }
        // OpenSM was answering a port with more VLs than ours.
        Mad request = mad_in(frame.packet());
        if (request.header.attribute.get() == PortInfo::id)
            request.as<Smp>().data[offsetof(PortInfo, vls_enforcement)] = 0x10;
        Packet packet{frame.packet().begin(), frame.packet().end()};
        store(&packet[packet.size() - sizeof request], request);
        node.receive(1, packet);
    }

    ASSERT_EQ(sent.size(), linux_answers.size());
    for (size_t i = 0; i < sent.size(); ++i) {
        const Mad answer = mad_in(sent[i]);
        const auto& [ours, theirs] = std::tie(answer.as<Smp>(), linux_answers[i].as<Smp>());
        EXPECT_EQ(as_vector(ours.header), as_vector(theirs.header)) << i;
        EXPECT_EQ(ours.return_path, theirs.return_path) << i;
        if (ours.header.attribute.get() == PkeyBlock::id) {
            EXPECT_EQ(ours.data, theirs.data);
        } else if (ours.header.attribute.get() == NodeInfo::id) {
            EXPECT_EQ(ours.get<NodeInfo>().port_guid, theirs.get<NodeInfo>().port_guid);
            EXPECT_EQ(ours.get<NodeInfo>().local_port, theirs.get<NodeInfo>().local_port);
        } else if (ours.header.attribute.get() == PortInfo::id) {
            EXPECT_EQ(ours.get<PortInfo>().state(), theirs.get<PortInfo>().state());
        }
    }
    EXPECT_EQ(node.attributes().state, IBV_PORT_ACTIVE);
    EXPECT_EQ(node.attributes().lid, Lid{2});
    EXPECT_EQ(node.attributes().sm_lid, Lid{1});
    EXPECT_EQ(node.attributes().gids[0], Gid::of(linux_guid));
}

TEST_F(Node, RefusesStatesOutOfTurnAndValuesOutOfRange) {
    const std::array<std::function<void(PortInfo&)>, 4> edits{
        [](PortInfo& info) { info.speed_supported_state.set_low(IBV_PORT_ACTIVE); },
        [](PortInfo& info) { info.lid = Lid::first_multicast; },
        [](PortInfo& info) { info.neighbor_mtu_sm_sl.set_high(6); },
        [](PortInfo& info) { info.physical_state_down_default.set_high(9); }};
    for (const auto& edit : edits) EXPECT_EQ(edit_port_info(node, edit), UMAD_STATUS_INVALID_ATTR_VALUE);
    EXPECT_EQ(set_own(node, PkeyBlock{}, 2), UMAD_STATUS_INVALID_ATTR_VALUE);
    EXPECT_EQ(set_own(node, NodeInfo{}), UMAD_STATUS_ATTR_NOT_SUPPORTED);
    EXPECT_EQ(node.attributes().state, IBV_PORT_INIT);
    EXPECT_THAT(events, IsEmpty());
}

TEST_F(Node, RaisesOneEventForEachChange) {
    using enum PortEvent;
    activate();
    edit_port_info(node, [](PortInfo&) {});
    edit_port_info(node, [](PortInfo& info) { info.lid = Lid{7}; });
    edit_port_info(node, [](PortInfo& info) { info.sm_lid = Lid{8}; });
    edit_port_info(node, [](PortInfo& info) { info.reregister_subnet_timeout |= 0x80; });
    edit_port_info(node, [](PortInfo& info) { info.gid_prefix = 0xfe80'0000'0000'0001; });
    set_own(node, GuidInfo{{Guid{1}, Guid{0xa11a5}}});
    set_own(node, PkeyBlock{{Pkey{0x8001}}}, 1);
    EXPECT_THAT(events,
                ElementsAre(lid_change, sm_change, client_reregister, gid_change, gid_change, pkey_change));
    EXPECT_EQ(node.attributes().guid(), linux_guid);
    EXPECT_TRUE(node.attributes().owns(Gid::of(Guid{0xa11a5})));
    EXPECT_EQ(node.attributes().index_of(Pkey{1}), 32);
}

TEST_F(Node, KeepsItsLidAcrossALinkFlap) {
    activate();
    node.link_down(1);
    node.link_up(1, IBV_MTU_1024);
    EXPECT_EQ(node.attributes().state, IBV_PORT_INIT);
    EXPECT_EQ(node.attributes().lid, own_lid);
    EXPECT_EQ(node.attributes().max_mtu, IBV_MTU_1024);
    EXPECT_EQ(events.back(), PortEvent::down);
}

TEST_F(Node, HidesBehindItsMkeyUntilTheLeaseEnds) {
    activate();
    edit_port_info(node, [](PortInfo& info) {
        info.mkey = 0x5ec2e7;
        info.mkey_protection_lmc = 2 << 6;
        info.mkey_lease_seconds = 30;
    });
    Mad get = make_smp(UMAD_METHOD_GET, PortInfo::id);
    const Mad trap = offer(get).at(0);
    EXPECT_EQ(trap.header.method, UMAD_METHOD_TRAP);
    EXPECT_EQ(trap.as<Smp>().get<Notice>().trap_number.get(), UMAD_SM_BAD_MKEY_TRAP);
    EXPECT_EQ(counter(node, "rx_drop_mad_bad_mkey"), 1);

    loop.run_for(31s);
    const auto info = offer(get).at(0).as<Smp>().get<PortInfo>();
    EXPECT_EQ(info.mkey.get(), 0x5ec2e7);
    EXPECT_EQ(info.mkey_violations.get(), 1);
    offer(make_smp(UMAD_METHOD_SET, PkeyBlock::id));
    EXPECT_EQ(node.attributes().pkeys[0], Pkey::default_full);
}

TEST_F(Node, ChecksTheKeysOfGeneralMads) {
    activate();
    set_own(node, PkeyBlock{{Pkey::default_limited}});
    const Mad get = general_mad(UMAD_CLASS_PERF_MGMT, UMAD_METHOD_GET, ClassPortInfo::id);
    EXPECT_EQ(offer(get).size(), 1);
    EXPECT_THAT(offer(get, Pkey::default_limited), IsEmpty());
    EXPECT_THAT(offer(get, Pkey{0x8001}), IsEmpty());
    EXPECT_THAT(offer(get, Pkey::default_full, Qkey{1}), IsEmpty());
    EXPECT_EQ(get_own<PortInfo>(node).pkey_violations.get(), 2);
    EXPECT_EQ(get_own<PortInfo>(node).qkey_violations.get(), 1);
}

TEST_F(Node, SaysUnsupportedToGetsThatNobodyServes) {
    activate();
    for (const Mad& get :
         {general_mad(UMAD_CLASS_BM, UMAD_METHOD_GET), make_smp(UMAD_METHOD_GET, SmInfo::id)})
        EXPECT_EQ(offer(get).at(0).header.outcome(), UMAD_STATUS_ATTR_NOT_SUPPORTED);
    EXPECT_THAT(offer(general_mad(UMAD_CLASS_CM, UMAD_METHOD_SEND)), IsEmpty());
    EXPECT_EQ(counter(node, "rx_drop_mad_no_agent"), 3);
}

TEST_F(Node, LoopsBackInALaterTurnAndLeavesRmppAlone) {
    activate();
    std::vector<Mad> heard;
    const MadAgent::Options serving{
        UMAD_CLASS_SUBN_ADM, 1, {UMAD_SA_METHOD_GET_MULTI}, [&](const Mad& mad, const MadAddress&) {
            heard.push_back(mad);
        }};
    const auto agent = node.open_agent(serving);
    EXPECT_THROW(node.open_agent(serving), SetupError);

    Mad segment = general_mad(UMAD_CLASS_SUBN_ADM, UMAD_SA_METHOD_GET_MULTI);
    segment.header.transaction = 0x1234;
    segment.as<SaMad>().rmpp = {1, RmppHeader::Type::data, RmppHeader::active_bit, 0, 7, 99};
    agent->send(segment, {.lid = own_lid});
    EXPECT_THAT(heard, IsEmpty());
    loop.run_for(1ms);
    EXPECT_EQ(heard.at(0).data, segment.data);
    EXPECT_EQ(uint32_t(heard[0].header.transaction.get()), 0x1234);
    EXPECT_THAT(sent, IsEmpty());
}

TEST_F(Node, RepeatsTrap144ForALocalSubnetManagerUntilItIsRepressed) {
    activate();
    auto manager = node.open_agent({.is_subnet_manager = true});
    EXPECT_TRUE(get_own<PortInfo>(node).has(IBV_PORT_SM));
    loop.run_for(1500ms);
    ASSERT_EQ(sent.size(), 2);
    const Mad trap = mad_in(sent[1]);
    EXPECT_EQ(trap.as<Smp>().get<Notice>().trap_number.get(), UMAD_SM_LOCAL_CHANGES_TRAP);

    offer(response_to(trap));
    loop.run_for(1min);
    EXPECT_THAT(sent, IsEmpty());
    manager.reset();
    EXPECT_FALSE(get_own<PortInfo>(node).has(IBV_PORT_SM));
}

TEST_F(Node, AnswersPerfqueryWithCountersThatSaturateAndReset) {
    if (!have_captures()) return;
    activate();
    const auto counters = [this](const Mad& request) {
        return load<PortCounters>(offer(request).at(0).as<PmaMad>().data.data());
    };
    const Mad get = captured_mad("ib/sa-tables-rmpp.pcap", 17);
    traffic = {.transmit_packets = 1ULL << 40, .receive_packets = 5, .receive_bytes = 400};
    EXPECT_EQ(counters(get).transmit_packets.get(), 0xffff'ffff);
    EXPECT_EQ(counters(get).receive_words.get(), 100);

    Mad reset = get;
    reset.header.method = UMAD_METHOD_SET;
    store(reset.as<PmaMad>().data.data(), PortCounters{.port = 1, .selected = 1 << 14});
    offer(reset);
    traffic.transmit_packets += 3;
    EXPECT_EQ(counters(get).transmit_packets.get(), 3);
    EXPECT_EQ(counters(get).receive_packets.get(), 5);
}

TEST_F(Node, CountsEveryDirectedRouteThatItCannotFollow) {
    activate();
    for (unsigned pointer = 0; pointer < 256; pointer += pointer < 66 ? 1 : 63)
        for (const unsigned count : {0, 1, 2, 63, 64, 255}) {
            Mad smp = make_directed_smp(UMAD_METHOD_GET, NodeInfo::id, 0, {});
            smp.as<Smp>().set_hops(pointer, count);
            const uint64_t before = counter(node, "rx_drop_mad_bad_route");
            offer(smp);
            const bool ends_here = count < 64 && (pointer == count || pointer == count + 1);
            EXPECT_EQ(counter(node, "rx_drop_mad_bad_route") - before, ends_here ? 0 : 1)
                << pointer << "/" << count;
        }
}

TEST(DirectedRoute, CrossesASwitchAndComesBackByThePortsThatItCameIn) {
    using enum DirectedStep::Kind;
    Mad mad = make_directed_smp(UMAD_METHOD_GET, NodeInfo::id, 0, std::array<uint8_t, 2>{1, 7});
    const auto step = [&](NodeType node, std::optional<uint8_t> entry) {
        const DirectedStep next = take_directed_step(mad.as<Smp>(), node, entry);
        return std::pair{next.kind, int{next.port}};
    };
    EXPECT_EQ(step(NodeType::adapter, {}), std::pair(exit_by_port, 1));
    EXPECT_EQ(step(NodeType::ib_switch, 3), std::pair(exit_by_port, 7));
    EXPECT_EQ(step(NodeType::adapter, 2), std::pair(deliver, 0));
    mad = response_to(mad);
    EXPECT_EQ(step(NodeType::adapter, {}), std::pair(exit_by_port, 2));
    EXPECT_EQ(step(NodeType::ib_switch, 7), std::pair(exit_by_port, 3));
    EXPECT_EQ(step(NodeType::adapter, 1), std::pair(deliver, 0));
}

}  // namespace
}  // namespace ipath::test
