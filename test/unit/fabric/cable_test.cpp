#include "ipath/ipath_pmd/link/cable.hpp"

#include <gmock/gmock.h>
#include <rte_alarm.h>

#include "ipath/core/error.hpp"
#include "ipath/core/temporary_folder.hpp"
#include "ipath/ipath_pmd/link/device_pump.hpp"

#include "raw_end.hpp"
#include "support/pool.hpp"
#include "wire_pair.hpp"

namespace ipath::test {
namespace {

using testing::HasSubstr;
constexpr uint16_t ipv4 = 0x0800;
constexpr uint16_t arp = 0x0806;

Packet to_qp(Qpn qpn, uint16_t type, uint32_t number = 0, size_t size = 1000) {
    const Lid dlid = qpn == Qpn::multicast ? Lid::first_multicast : Lid{2};
    return tagged_packet({.slid = Lid{1}, .dlid = dlid, .pkey = Pkey::default_full, .dest_qp = qpn}, type,
                         number, size);
}

Packet framed(Packet packet) {
    packet.resize(packet.size() + crcs_size);
    add_crcs(packet);
    Packet frame{0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 2, 0, 0, 0, 0, 0, 0x88, 0xb5};
    frame.insert(frame.end(), packet.begin(), packet.end());
    return frame;
}

// One end is a cable link, and the test plays the other with raw frames.
struct Cable : testing::Test {
    Cable() {
        link->report_to({[this] { ++changes; },
                         [this](Bytes packet) { control.emplace_back(packet.begin(), packet.end()); }});
        link->start();
        loop.run_for(10ms);
    }

    void inject(const Packet& frame) {
        rte_mbuf* mbuf = pool.packet(frame);
        ASSERT_TRUE(loop.run_until([&] { return rte_ring_enqueue(wire.towards(0), mbuf) == 0; }, 1s));
    }
    Packets sent() {
        Packets frames;
        for (void* mbuf = nullptr; rte_ring_dequeue(wire.towards(1), &mbuf) == 0;) {
            frames.push_back(contents(Owned<rte_mbuf>{static_cast<rte_mbuf*>(mbuf)}.get()));
            std::copy_n(Packet{2, 0, 0, 0, 0, 0}.data(), 6, &frames.back()[6]);
        }
        return frames;
    }

    ControlLoop loop{ControlLoop::Time::simulated};
    Pool pool{1023, 4352};
    WirePair wire;
    std::unique_ptr<Link> link = open_cable(loop, wire.name(0));
    RawQueues queues{loop, *link, 2};
    Packets control;
    unsigned changes = 0;
};

TEST_F(Cable, SendsEachPacketInOneFrameWithItsCrcs) {
    EXPECT_EQ(link->max_mtu(), IBV_MTU_4096);
    const Packet data = to_qp(ip_qpn, ipv4, 1, 4096);
    const Packet mad = to_qp(Qpn::gsi, 0, 2, 256);
    EXPECT_TRUE(queues.send(data));
    link->send(mad);
    EXPECT_EQ(sent(), (Packets{framed(data), framed(mad)}));
}

TEST_F(Cable, LosesAndStrandsNothingWhenTheDeviceIsFull) {
    Packets expected;
    for (uint32_t number = 0; queues.send(to_qp(ip_qpn, ipv4, number)); ++number)
        expected.push_back(framed(to_qp(ip_qpn, ipv4, number)));
    Packets frames;
    loop.run_until(
        [&] {
            std::ranges::copy(sent(), std::back_inserter(frames));
            return frames.size() == expected.size();
        },
        1s);
    EXPECT_GT(expected.size(), 700U);
    EXPECT_TRUE(frames == expected);
}

TEST_F(Cable, GivesMadsAndArpToControlThoughNoQueueIsPolled) {
    const Packets packets{to_qp(Qpn::smi, 0), to_qp(Qpn::gsi, 0), to_qp(ip_qpn, arp),
                          to_qp(Qpn::multicast, arp)};
    for (const Packet& packet : packets) inject(framed(packet));
    loop.run_for(10ms);
    EXPECT_EQ(control, packets);
    EXPECT_TRUE(queues.receive(0).empty() && queues.receive(1).empty());
}

TEST_F(Cable, SpreadsFlowsOverQueuesAndKeepsEachOnOne) {
    for (uint32_t number = 0; number < 64; ++number) inject(framed(to_qp(ip_qpn, ipv4, number % 32)));
    const Packets first = queues.receive(0);
    const Packets second = queues.receive(1);
    EXPECT_EQ(first.size() + second.size(), 64U);
    EXPECT_GT(std::min(first.size(), second.size()), 10U);
    for (const Packet& packet : first) EXPECT_EQ(std::ranges::count(first, packet), 2);
}

TEST_F(Cable, AFullRingHoldsMadsUpOnlyBriefly) {
    const Instant start = loop.now();
    for (int count = 0; count < 1000; ++count) inject(framed(to_qp(ip_qpn, ipv4)));
    inject(framed(to_qp(Qpn::smi, 0)));
    ASSERT_TRUE(loop.run_until([&] { return !control.empty(); }, 1s));
    EXPECT_LT(loop.now() - start, 2 * DevicePump::longest_hold);

    const size_t kept = queues.receive(0).size() + queues.receive(1).size();
    EXPECT_EQ(kept + counter(*link, "rx_drop_queue_stalled"), 1000U);
    inject(framed(to_qp(ip_qpn, ipv4)));
    EXPECT_EQ(queues.receive(0).size() + queues.receive(1).size(), 1U);
}

TEST_F(Cable, AReaderThatIsOnlyTheBottleneckLosesNothing) {
    const Packet frame = framed(to_qp(ip_qpn, ipv4, 0, 256));
    const Instant start = loop.now();
    while (loop.now() - start < 2 * DevicePump::longest_hold) {
        // Each burst takes half of what the pump would bring, so the ring stays full and the device never
        // empties.
        for (int burst = 0; burst < 300; ++burst) {
            while (!rte_ring_full(wire.towards(0))) inject(frame);
            for (size_t queue = 0; queue < 2; ++queue) queues.receive(queue, max_burst / 2);
        }
        loop.run_for(5ms);
    }
    while (!queues.receive(0).empty() || !queues.receive(1).empty()) continue;
    EXPECT_EQ(counter(*link, "rx_drop_queue_stalled"), 0U);
}

TEST_F(Cable, AnArpFloodDoesNotCrowdOutMads) {
    // Workers pump, and control gets no turn meanwhile.
    for (int count = 0; count < 2000; ++count) {
        inject(framed(to_qp(ip_qpn, arp)));
        queues.receive();
    }
    inject(framed(to_qp(Qpn::smi, 0)));
    queues.receive();
    loop.run_for(10ms);
    EXPECT_EQ(control.at(0), to_qp(Qpn::smi, 0));
    EXPECT_GT(counter(*link, "rx_drop_resolution_backlog"), 0U);
    EXPECT_EQ(control.size() - 1 + counter(*link, "rx_drop_resolution_backlog"), 2000U);
}

TEST_F(Cable, NamesEveryBadFrame) {
    const Packet good = framed(to_qp(ip_qpn, ipv4));
    const auto changed = [&](size_t at, uint8_t value) {
        Packet frame = good;
        frame[at] = value;
        return frame;
    };
    Packet raw_packet = to_qp(ip_qpn, ipv4);
    raw_packet[1] = raw(NextHeader::raw);
    const std::map<std::string, Packet> cases{{"other_ether_type", changed(12, 0x08)},
                                              {"bad_length", Packet{good.begin(), good.end() - 1}},
                                              {"bad_header", framed(raw_packet)},
                                              {"bad_vcrc", changed(500, 1)},
                                              {"no_such_qp", framed(to_qp(qpn_at(Lane{9}, 0), ipv4))}};
    for (const auto& [name, frame] : cases) {
        inject(frame);
        EXPECT_TRUE(queues.receive(0).empty() && queues.receive(1).empty()) << name;
        EXPECT_EQ(counter(*link, "rx_drop_" + name), 1U) << name;
    }
    Packet padded = good;
    padded.resize(good.size() + 9);
    inject(padded);
    EXPECT_EQ(queues.receive(0).size() + queues.receive(1).size(), 1U);
}

TEST_F(Cable, ChecksAndSortsEachFrameOfATrain) {
    const Packet good = to_qp(ip_qpn, ipv4, 0, 64);
    Packets odd{framed(good), framed(good), framed(good), framed(to_qp(ip_qpn, arp, 0, 64)),
                framed(to_qp(qpn_at(Lane{9}, 0), ipv4, 0, 64))};
    odd[0][12] = 0x08;
    odd[1].pop_back();
    odd[2][60] ^= 1;
    for (const Packet& frame : odd)
        for (const Packet& one : {framed(good), frame})
            ASSERT_EQ(rte_ring_enqueue(wire.towards(0), pool.packet(one)), 0);
    EXPECT_EQ(queues.receive(0).size() + queues.receive(1).size(), odd.size());
    for (const std::string name : {"other_ether_type", "bad_length", "bad_vcrc", "no_such_qp"})
        EXPECT_EQ(counter(*link, "rx_drop_" + name), 1U) << name;
    loop.run_for(10ms);
    EXPECT_EQ(control.size(), 1U);
}

TEST_F(Cable, FollowsTheDevicesCarrier) {
    EXPECT_TRUE(link->is_up());
    rte_eth_dev_set_link_down(wire.port(0));
    loop.run_for(300ms);
    EXPECT_FALSE(link->is_up());
    EXPECT_THAT(link->why_down(), HasSubstr("no carrier"));

    rte_eth_dev_set_link_up(wire.port(0));
    loop.run_for(300ms);
    EXPECT_EQ(changes, 3U);
    EXPECT_TRUE(queues.send(to_qp(ip_qpn, ipv4)));
    EXPECT_EQ(sent().size(), 1U);
}

TEST_F(Cable, OwnsAndHidesItsDevice) {
    uint16_t port = 0;
    RTE_ETH_FOREACH_DEV(port) EXPECT_NE(port, wire.port(0));
    EXPECT_THROW(open_cable(loop, wire.name(0)), SetupError);
    EXPECT_THROW(open_cable(loop, "net_nonsense0"), SetupError);
}

// Over several laps of memif's ring, with long and short frames taking turns in each of its slots.
TEST(MemifCable, CarriesEverySizeIntact) {
    ControlLoop loop;
    const TemporaryFolder folder;
    const std::string socket = ",socket-abstract=no,socket=" + folder / "memif";
    const auto server = open_cable(loop, "net_memif0,role=server" + socket);
    auto client = open_cable(loop, "net_memif1" + socket);
    EXPECT_EQ(client->max_mtu(), IBV_MTU_4096);
    EXPECT_NE(client->default_guid(), server->default_guid());
    std::array ends{std::make_unique<RawQueues>(loop, *server), std::make_unique<RawQueues>(loop, *client)};
    for (Link* link : {server.get(), client.get()}) {
        link->report_to({[] {}, [](Bytes) {}});
        link->start();
    }
    const Packet probe = to_qp(ip_qpn, ipv4);
    for (size_t from = 0; from < 2; ++from) {
        ASSERT_TRUE(loop.run_until(
            [&] { return server->is_up() && client->is_up() && ends[from]->send(probe); }, 20s));
        ASSERT_TRUE(loop.run_until([&] { return !ends[1 - from]->receive().empty(); }, 20s));
        for (uint32_t number = 0; number < 4093; ++number) {
            const Packet packet = to_qp(ip_qpn, ipv4, number, 4 + number * 1237 % 4093);
            ASSERT_TRUE(ends[from]->send(packet));
            Packets arrived;
            const auto has_arrived = [&] {
                ends[from]->receive();
                return !(arrived = ends[1 - from]->receive()).empty();
            };
            ASSERT_TRUE(loop.run_until(has_arrived, 20s) && arrived == Packets{packet}) << number;
        }
    }
    ends[1].reset();
    client.reset();
    EXPECT_TRUE(loop.run_until([&] { return !server->is_up(); }, 20s));

    // memif hangs up in EAL's interrupt thread, with no lock against a close. Alarms run there too.
    std::atomic<bool> hung_up{false};
    const auto note = [](void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; };
    ASSERT_EQ(rte_eal_alarm_set(1, note, &hung_up), 0);
    EXPECT_TRUE(loop.run_until([&] { return hung_up.load(); }, 20s));
}

}  // namespace
}  // namespace ipath::test
