#include <gmock/gmock.h>

#include "ipath/core/error.hpp"
#include "ipath/core/temporary_folder.hpp"
#include "ipath/fabric/patch_panel.hpp"
#include "ipath/ipath_pmd/link/shm_link.hpp"
#include "ipath/ipath_pmd/wire/pma.hpp"

#include "raw_end.hpp"

namespace ipath::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
constexpr Lid switch_lid{40};
constexpr Duration default_lifetime = 268ms;

// A bare link to the switch, with no port above it.
struct Peer {
    Peer(ControlLoop& loop, const std::string& path, uint64_t guid)
        : link{loop, {path, Guid{guid}}}, queues{loop, link} {
        link.report_to({[] {}, [this](Bytes packet) { control.emplace_back(packet.begin(), packet.end()); }});
        link.start();
        loop.run_for(10ms);
    }

    ShmLink link;
    RawQueues queues;
    Packets control;
};

Packet to_lid(uint16_t lid, uint32_t number = 0, uint16_t type = 0x0800, Pkey pkey = Pkey::default_full) {
    const Qpn qpn = is_multicast(Lid{lid}) ? Qpn::multicast : ip_qpn;
    return tagged_packet({.slid = Lid{1}, .dlid = Lid{lid}, .pkey = pkey, .dest_qp = qpn}, type, number);
}

Packet carrying(const Mad& mad, Lid slid, Lid dlid) {
    const Qpn qpn = mad.header.is_smp() ? Qpn::smi : Qpn::gsi;
    return make_datagram(
        HeaderTemplate{{.slid = slid, .dlid = dlid, .pkey = Pkey::default_full, .dest_qp = qpn}}, Qkey::gsi,
        qpn, bytes_of(mad));
}

Mad mad_in(const Packet& packet) { return load<Mad>(parse_packet(packet).value().payload.data()); }

// Peers a, b and c are on ports 1 to 3 and have those LIDs. The test is the subnet manager, on a.
struct SwitchTest : testing::Test {
    SwitchTest() {
        change<PortInfo>(0, [](PortInfo& info) { info.lid = switch_lid, info.sm_lid = Lid{1}; });
        change<SwitchInfo>(0, [](SwitchInfo& info) { info.linear_top = switch_lid; });
        change<LinearForwardingBlock>(
            0, [](auto& block) { block.ports[1] = 1, block.ports[2] = 2, block.ports[3] = 3; });
        for (const uint8_t port : {1, 2, 3})
            for (const ibv_port_state state : {IBV_PORT_ARMED, IBV_PORT_ACTIVE})
                change<PortInfo>(port, [&](PortInfo& info) { info.speed_supported_state.set_low(state); });
    }

    Mad ask(const Mad& request) {
        const bool directed = request.header.is_directed();
        a->control.clear();
        a->link.send(
            carrying(request, directed ? Lid::permissive : Lid{1}, directed ? Lid::permissive : switch_lid));
        EXPECT_TRUE(loop.run_until([&] { return !a->control.empty(); }, 100ms));
        return mad_in(a->control.at(0));
    }
    template <class Attribute>
    Smp exchange(uint8_t method, uint32_t modifier, const Attribute& value = {}) {
        Mad mad = make_directed_smp(method, Attribute::id, modifier, std::array<uint8_t, 1>{1});
        mad.as<Smp>().set_hops(1, 1);
        mad.as<Smp>().put(value);
        return ask(mad).as<Smp>();
    }
    template <class Attribute>
    Attribute get(uint32_t modifier = 0) {
        return exchange<Attribute>(UMAD_METHOD_GET, modifier).template get<Attribute>();
    }
    template <class Attribute, class Change>
    void change(uint32_t modifier, Change edit) {
        auto value = get<Attribute>(modifier);
        if constexpr (std::is_same_v<Attribute, PortInfo>) {
            value.speed_supported_state.set_low(IBV_PORT_NOP);
            value.physical_state_down_default = {0, 0};
        }
        edit(value);
        EXPECT_EQ(exchange(UMAD_METHOD_SET, modifier, value).header.outcome(), 0);
    }
    PortCounters port_counters(uint8_t port) {
        Mad mad{.header = {.base_version = 1,
                           .management_class = UMAD_CLASS_PERF_MGMT,
                           .class_version = 1,
                           .method = UMAD_METHOD_GET,
                           .attribute = PortCounters::id}};
        store(mad.as<PmaMad>().data.data(), PortCounters{.port = port});
        return load<PortCounters>(ask(mad).as<PmaMad>().data.data());
    }
    uint64_t count(PortNumber port, const std::string& name) {
        Tally tally;
        fabric.report(port, tally);
        return tally.at(name);
    }
    std::unique_ptr<Peer> connect(uint64_t guid) { return std::make_unique<Peer>(loop, path, guid); }
    void send(Peer& from, const Packet& packet) {
        ASSERT_TRUE(from.queues.send(packet));
        loop.run_for(5ms);
    }

    ControlLoop loop{ControlLoop::Time::simulated};
    TemporaryFolder folder;
    std::string path = folder / "switch";
    Switch fabric{loop, Guid{0x51}, "switch"};
    PatchPanel panel{fabric, path};
    Subscription forwarding = loop.poll([this] { return fabric.forward() > 0; });
    std::unique_ptr<Peer> a = connect(0xa);
    std::unique_ptr<Peer> b = connect(0xb);
    std::unique_ptr<Peer> c = connect(0xc);
};

TEST_F(SwitchTest, ForwardsByItsTableAndCounts) {
    const uint32_t words_before = port_counters(2).transmit_words.get();
    send(*a, to_lid(2, 7));
    EXPECT_EQ(b->queues.receive(), Packets{to_lid(2, 7)});
    EXPECT_TRUE(c->queues.receive().empty());
    EXPECT_EQ(port_counters(2).transmit_words.get() - words_before, (to_lid(2).size() + icrc_size) / 4);

    // No entry, above the top, and back out of the port that it came in by.
    change<LinearForwardingBlock>(0, [](auto& block) { block.ports[41] = 2; });
    for (const uint16_t lid : {9, 41, 3}) send(*c, to_lid(lid));
    EXPECT_EQ(port_counters(3).relay_errors.get(), 3);
    EXPECT_TRUE(b->queues.receive().empty() && c->queues.receive().empty());
}

TEST_F(SwitchTest, CarriesNoDataOnAPortThatIsNotActive) {
    const auto d = connect(0xd);
    change<LinearForwardingBlock>(0, [](auto& block) { block.ports[4] = 4; });
    send(*d, to_lid(2));
    send(*b, to_lid(4));
    EXPECT_EQ(count(4, "rx_drop_not_active"), 1U);
    EXPECT_EQ(count(4, "tx_drop_not_active"), 1U);
    EXPECT_TRUE(b->queues.receive().empty() && d->queues.receive().empty());
}

TEST_F(SwitchTest, CopiesAMulticastToMembersButNotToItsSender) {
    change<MulticastForwardingBlock>(
        0, [](auto& block) { block.port_masks[1] = 0b0110, block.port_masks[2] = 0b1110; });
    send(*a, to_lid(0xc001));
    send(*a, to_lid(0xc002));
    EXPECT_EQ(b->queues.receive(), (Packets{to_lid(0xc001), to_lid(0xc002)}));
    EXPECT_EQ(c->queues.receive(), Packets{to_lid(0xc002)});
    EXPECT_TRUE(a->queues.receive().empty());
}

TEST_F(SwitchTest, DeliversArpByTheControlPathHoweverItCame) {
    const Packet request = to_lid(2, 0, 0x0806);
    a->link.send(request);
    send(*a, request);
    EXPECT_EQ(b->control, (Packets{request, request}));
    EXPECT_TRUE(b->queues.receive().empty());
}

TEST_F(SwitchTest, EnforcesPartitionsWhereAsked) {
    const Packet foreign = to_lid(2, 0, 0x0800, Pkey{0x8001});
    send(*a, foreign);
    EXPECT_EQ(b->queues.receive().size(), 1U);

    change<PortInfo>(2, [](PortInfo& info) {
        info.vls_enforcement.set_low(PortInfo::enforce_inbound_bit | PortInfo::enforce_outbound_bit);
    });
    send(*a, foreign);
    send(*b, to_lid(3, 0, 0x0800, Pkey{0x8001}));
    EXPECT_TRUE(b->queues.receive().empty() && c->queues.receive().empty());
    EXPECT_EQ(port_counters(2).transmit_constraint_errors, 1);
    EXPECT_EQ(port_counters(2).receive_constraint_errors, 1);

    // A limited member hears full ones, and cannot pass itself off as one.
    change<PkeyBlock>(2 << 16, [](PkeyBlock& block) { block.pkeys[1] = Pkey{0x0001}; });
    send(*a, foreign);
    send(*b, to_lid(3, 0, 0x0800, Pkey{0x8001}));
    send(*b, to_lid(3, 0, 0x0800, Pkey{0x0001}));
    EXPECT_EQ(b->queues.receive(), Packets{foreign});
    EXPECT_EQ(c->queues.receive(), Packets{to_lid(3, 0, 0x0800, Pkey{0x0001})});
}

TEST_F(SwitchTest, ASlowReceiverLosesNothing) {
    constexpr uint32_t total = 3000;
    uint32_t sent = 0;
    uint32_t received = 0;
    for (int round = 0; round < 100 && received < total; ++round) {
        while (sent < total && a->queues.send(to_lid(2, sent))) ++sent;
        loop.run_for(default_lifetime / 2);
        for (const Packet& packet : b->queues.receive(0, 50)) ASSERT_EQ(packet, to_lid(2, received++));
    }
    EXPECT_EQ(received, total);
    EXPECT_GT(count(2, "tx_queued"), 0U);
}

TEST_F(SwitchTest, AFrozenPortStallsNobodyForLongAndRecovers) {
    constexpr uint32_t total = 4000;
    const Instant start = loop.now();
    size_t received = 0;
    for (uint32_t number = 0; number < 2 * total; ++number) {
        const auto sent = [&] {
            received += c->queues.receive().size();
            return a->queues.send(to_lid(2 + number % 2, number));
        };
        ASSERT_TRUE(loop.run_until(sent, 1s));
    }
    EXPECT_LT(loop.now() - start, default_lifetime + 100ms);
    loop.run_for(10ms);
    EXPECT_EQ(received + c->queues.receive().size(), total);

    const uint64_t dropped = count(2, "tx_drop_queue_stalled");
    EXPECT_EQ(port_counters(2).transmit_discards.get(), dropped);
    EXPECT_EQ(b->queues.receive().size() + dropped, total);
    send(*a, to_lid(2));
    EXPECT_EQ(b->queues.receive().size(), 1U);
}

TEST_F(SwitchTest, MakesItsSocketAgainIfThatIsRemoved) {
    ASSERT_EQ(unlink(path.c_str()), 0);
    const Peer late{loop, path, 77};
    EXPECT_FALSE(late.link.is_up());
    loop.run_for(2s);
    EXPECT_TRUE(late.link.is_up() && a->link.is_up());
}

TEST_F(SwitchTest, TrapsALinkChangeUntilRepressed) {
    change<SwitchInfo>(
        0, [](SwitchInfo& info) { info.life_time_state_change |= SwitchInfo::port_state_change_bit; });
    EXPECT_EQ(get<SwitchInfo>().life_time_state_change & SwitchInfo::port_state_change_bit, 0);
    a->control.clear();
    b.reset();
    ASSERT_TRUE(loop.run_until([&] { return a->control.size() >= 2; }, 30s));
    Mad trap = mad_in(a->control.back());
    EXPECT_EQ(trap.header.method, UMAD_METHOD_TRAP);
    EXPECT_EQ(trap.as<Smp>().get<Notice>().trap_number.get(), UMAD_SM_LINK_STATE_CHANGED_TRAP);

    trap.header.method = UMAD_METHOD_TRAP_REPRESS;
    a->link.send(carrying(trap, Lid{1}, switch_lid));
    a->control.clear();
    loop.run_for(10s);
    EXPECT_TRUE(a->control.empty());
    EXPECT_NE(get<SwitchInfo>().life_time_state_change & SwitchInfo::port_state_change_bit, 0);
    EXPECT_EQ(get<PortInfo>(2).state(), IBV_PORT_DOWN);
}

TEST_F(SwitchTest, PassesADirectedRouteOn) {
    Mad mad = make_directed_smp(UMAD_METHOD_GET, NodeInfo::id, 0, std::array<uint8_t, 2>{1, 3});
    mad.as<Smp>().set_hops(1, 2);
    a->link.send(carrying(mad, Lid::permissive, Lid::permissive));
    loop.run_for(5ms);
    const Smp passed = mad_in(c->control.at(0)).as<Smp>();
    EXPECT_EQ(passed.hop_pointer(), 2);
    EXPECT_EQ(passed.return_path[1], 1);
}

TEST_F(SwitchTest, RefusesTableBlocksThatItLacks) {
    EXPECT_EQ(exchange<LinearForwardingBlock>(UMAD_METHOD_SET, 768).header.outcome(),
              UMAD_STATUS_INVALID_ATTR_VALUE);
    for (const uint32_t modifier : {128U, 4U << 28})
        EXPECT_EQ(exchange<MulticastForwardingBlock>(UMAD_METHOD_SET, modifier).header.outcome(),
                  UMAD_STATUS_INVALID_ATTR_VALUE);
}

TEST_F(SwitchTest, GivesAReturningGuidItsPortAndRefusesADuplicate) {
    b.reset();
    const auto newcomer = connect(0xd);
    b = connect(0xb);
    EXPECT_EQ(panel.label(4), to_string(Guid{0xd}));
    EXPECT_EQ(fabric.info(2).state(), IBV_PORT_INIT);

    const auto twin = connect(0xc);
    loop.run_for(200ms);
    EXPECT_EQ(panel.label(5), "");
    send(*a, to_lid(3));
    EXPECT_EQ(c->queues.receive().size(), 1U);
}

TEST_F(SwitchTest, SaysSoWhenAnotherListensAtThePath) {
    Switch second{loop, Guid{0x52}, "second"};
    EXPECT_THAT([&] { PatchPanel(second, path); },
                ThrowsMessage<SetupError>(HasSubstr("already listens at")));
    EXPECT_TRUE(connect(0xd)->link.is_up());
}

}  // namespace
}  // namespace ipath::test
