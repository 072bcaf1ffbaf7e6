#include <rte_eth_ring.h>
#include <rte_ethdev.h>

#include "ipath/core/device_info.hpp"
#include "ipath/core/error.hpp"

#include "ethernet_end.hpp"

namespace ipath::inet {
namespace {

// A port whose wire is in the test's hands.
struct RingPort : Pinned {
    RingPort() {
        const std::array rings{in.get(), out.get()};
        id = rte_eth_from_rings(stem.c_str(), rings.data(), 1, &rings[1], 1, 0);
    }
    ~RingPort() { rte_dev_remove(info_of(id).device); }

    [[nodiscard]] std::vector<Packet> take_sent() const {
        std::vector<Packet> frames;
        for (void* frame = nullptr; rte_ring_dequeue(out.get(), &frame) == 0;)
            frames.push_back(test::contents(Owned<rte_mbuf>{static_cast<rte_mbuf*>(frame)}.get()));
        return frames;
    }

    std::string stem = unique_name("wire");
    Owned<rte_ring> in = make_ring(64, sizeof(void*), SOCKET_ID_ANY, 0);
    Owned<rte_ring> out = make_ring(8, sizeof(void*), SOCKET_ID_ANY, 0);
    uint16_t id;
};

constexpr MacAddress peer_mac{2, 0, 0, 0, 1, 2};
constexpr MacAddress everybody{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

struct Ethernet : testing::Test {
    Ethernet() {
        end.interface->set_neighbor(peer, LinkAddress::of(peer_mac));
        loop.run_for(3s);
        std::ignore = port.take_sent();
    }
    ~Ethernet() override { std::ignore = port.take_sent(); }

    static Packet frame(const MacAddress& to, const MacAddress& from, EtherType type, const Packet& payload) {
        return Packet{} + bytes_of(EthernetHeader{to, from, type}) + payload;
    }
    void arrive(const Packet& bytes) {
        rte_ring_enqueue(port.in.get(), pool.packet(bytes));
        end.poll();
    }

    test::Pool pool;
    ControlLoop loop{ControlLoop::Time::simulated};
    RingPort port;
    IpAddress us = ip("198.18.0.1");
    IpAddress peer = ip("198.18.0.2");
    EthernetEnd end{loop, {"net_ring_" + port.stem, pool.get(), 4, 4}, {{us, 24}}};
    MacAddress our_mac = load<MacAddress>(end.interface->link_address().bytes.data());
};

TEST_F(Ethernet, ReportsTheQueuesThatTheDeviceHas) {
    EXPECT_EQ(end.interface->rx_queue_count(), 1U);
    EXPECT_EQ(end.interface->tx_queue_count(), 1U);
}

TEST_F(Ethernet, TakesWhatIsForUsAndNamesTheRest) {
    const Packet padded = udp(peer, us, 30) + Packet(16);
    const Packet v6 = udp(ip("2001:db8::2"), ip("2001:db8::1"));
    const IpAddress group = ip("239.1.2.3");
    const Packet multicast = udp(peer, group);
    arrive(frame(our_mac, peer_mac, EtherType::ipv4, padded));
    arrive(frame(our_mac, peer_mac, EtherType::ipv6, v6));
    arrive(frame(everybody, peer_mac, EtherType::ipv4, padded));
    Subscription member = end.interface->join(group);
    arrive(frame(group_mac(group), peer_mac, EtherType::ipv4, multicast));
    member.reset();
    arrive(frame(group_mac(group), peer_mac, EtherType::ipv4, multicast));
    arrive(frame(peer_mac, peer_mac, EtherType::ipv4, padded));
    arrive(frame(our_mac, peer_mac, EtherType{0x88cc}, padded));
    arrive(Packet(13));

    EXPECT_EQ(end.received, (std::vector{padded, v6, padded, multicast}));
    EXPECT_EQ(end.multicasts, 2U);
    EXPECT_EQ(end.count("rx_bytes"), 46U + 64 + 46 + 64);
    for (const char* name : {"unjoined_group", "other_host", "unknown_ether_type", "runt"})
        EXPECT_EQ(end.count(std::string{"rx_drop_"} + name), 1U) << name;
}

TEST_F(Ethernet, FramesEachKindOfDestination) {
    const NeighborHandle gateway = end.interface->neighbor(peer);
    const std::array packets{udp(us, peer, 30), udp(ip("2001:db8::1"), ip("2001:db8::9")), udp(us, all_hosts),
                             udp(us, ip("198.18.0.255"))};
    for (const Packet& packet : packets) end.send(packet, is_ipv4(packet.data()) ? nullptr : gateway.get());
    EXPECT_EQ(port.take_sent(),
              (std::vector{frame(peer_mac, our_mac, EtherType::ipv4, packets[0] + Packet(16)),
                           frame(peer_mac, our_mac, EtherType::ipv6, packets[1]),
                           frame(group_mac(all_hosts), our_mac, EtherType::ipv4, packets[2]),
                           frame(everybody, our_mac, EtherType::ipv4, packets[3])}));
    EXPECT_TRUE(end.send(udp(us, peer, 1501)));
    EXPECT_EQ(end.count("tx_drop_too_long"), 1U);
}

TEST_F(Ethernet, AFullDeviceLeavesPacketsAsTheyWere) {
    const Packet packet = udp(us, peer);
    const auto without_headroom = [&] {
        Owned<rte_mbuf> mbuf{rte_pktmbuf_alloc(pool.get())};
        mbuf->data_off = 4;
        append(mbuf.get(), pool.get(), packet);
        return mbuf;
    };
    for (int i = 0; i < 8; ++i) EXPECT_TRUE(end.send(without_headroom()));
    EXPECT_FALSE(end.send(packet));
    EXPECT_FALSE(end.send(udp(us, peer, 30)));
    EXPECT_FALSE(end.send(without_headroom()));
    EXPECT_EQ(port.take_sent(), std::vector(8, frame(peer_mac, our_mac, EtherType::ipv4, packet)));
    EXPECT_EQ(end.count("tx_packets"), 8U);
    EXPECT_EQ(end.count("tx_bytes"), 8U * 64);
}

TEST_F(Ethernet, APacketForNobodyIsReported) {
    const Packet packet = udp(us, ip("198.18.0.9"));
    Packet reported;
    const Subscription listener =
        end.interface->on_unreachable([&](const rte_mbuf* failed) { reported = test::contents(failed); });
    end.send(packet);
    loop.run_for(3100ms);
    EXPECT_EQ(port.take_sent().size(), 3U);
    EXPECT_EQ(reported, packet);
}

// Both VLANs have the untagged interface's own address, so only the tag keeps them apart.
struct Vlans : Ethernet {
    Vlans() {
        for (int second = 0; second < 3; ++second) {
            loop.run_for(1s);
            std::ignore = port.take_sent();
        }
    }

    static Packet tagged(uint16_t tag, Packet frame) {
        frame.insert(frame.begin() + 12, {0x81, 0, uint8_t(tag >> 8), uint8_t(tag)});
        return frame;
    }
    void arrive_on(uint16_t tag, const Packet& frame) {
        arrive(tagged(tag, frame));
        five.poll();
        six.poll();
    }

    EthernetEnd five{end, 5, {{us, 24}}};
    EthernetEnd six{end, 6, {{us, 24}}};
};

TEST_F(Vlans, NoFrameCrosses) {
    const auto marked = [&](uint8_t mark) { return udp(peer, us, 64, mark); };
    const auto to_us = [&](uint8_t mark) { return frame(our_mac, peer_mac, EtherType::ipv4, marked(mark)); };
    arrive(to_us(1));
    arrive_on(0xe000, to_us(2));
    arrive_on(0xe005, to_us(3));
    arrive_on(6, to_us(4));
    arrive_on(7, to_us(5));
    arrive_on(5, tagged(6, to_us(6)));
    arrive_on(0, tagged(6, to_us(7)));
    const IpAddress group = ip("239.1.2.3");
    const Subscription member = five.interface->join(group);
    for (const uint16_t vlan : {0, 5, 6})
        arrive_on(vlan, frame(group_mac(group), peer_mac, EtherType::ipv4, marked(8)));

    EXPECT_EQ(end.received, (std::vector{marked(1), marked(2)}));
    EXPECT_EQ(five.received, (std::vector{marked(3), marked(8)}));
    EXPECT_EQ(six.received, std::vector<Packet>{marked(4)});
    EXPECT_EQ(end.count("rx_drop_unknown_vlan"), 1U);
    EXPECT_EQ(five.count("rx_drop_unknown_ether_type"), 1U);
}

TEST_F(Vlans, EachResolvesItsOwnNeighborsAndTagsItsFrames) {
    using enum ArpMessage::Operation;
    const LinkAddress ours = LinkAddress::of(our_mac);
    const Packet packet = udp(us, peer);
    five.send(packet);
    loop.run_for(5ms);
    const Packet asking = ArpMessage{request, ours, us, {}, peer}.build() + Packet(18);
    EXPECT_EQ(port.take_sent(),
              std::vector<Packet>{tagged(5, frame(everybody, our_mac, EtherType::arp, asking))});

    const MacAddress other_mac{2, 0, 0, 0, 5, 5};
    const auto answer = [&](const MacAddress& from) {
        return frame(our_mac, from, EtherType::arp,
                     ArpMessage{reply, LinkAddress::of(from), peer, ours, us}.build());
    };
    arrive_on(6, answer(peer_mac));
    loop.run_for(5ms);
    EXPECT_TRUE(port.take_sent().empty());
    arrive_on(5, answer(other_mac));
    loop.run_for(5ms);
    for (int i = 0; i < 7; ++i) EXPECT_TRUE(five.send(packet));
    EXPECT_FALSE(five.send(packet));
    EXPECT_EQ(port.take_sent(),
              std::vector(8, tagged(5, frame(other_mac, our_mac, EtherType::ipv4, packet))));
}

TEST_F(Vlans, AQuietOneResolvesWhileTheDeviceQueueIsBusy) {
    five.send(udp(us, peer));
    const auto sent = [&] {
        end.interface->tx_queue(0).send({}, nullptr);
        return !port.take_sent().empty();
    };
    EXPECT_TRUE(loop.run_until(sent, 10ms));
    five.interface->set_neighbor(peer, LinkAddress::of(peer_mac));
    EXPECT_TRUE(loop.run_until(sent, 10ms));
    EXPECT_EQ(five.count("tx_packets"), 1U);
}

TEST_F(Vlans, ANumberIsUsedOnceAndComesFreeWithItsFrames) {
    for (const uint16_t vlan : {0, 5, 4095})
        EXPECT_THROW(make_vlan_interface(*end.interface, {vlan}), SetupError);
    EXPECT_THROW(make_vlan_interface(*end.interface, {7, 9000}), SetupError);
    arrive(tagged(5, frame(our_mac, peer_mac, EtherType::ipv4, udp(peer, us))));
    five.interface.reset();
    EXPECT_EQ(rte_mempool_in_use_count(pool.get()), 0U);
    EXPECT_EQ(make_vlan_interface(*end.interface, {5, 1400})->mtu(), 1400U);
}

TEST_F(Ethernet, FollowsTheLink) {
    std::vector<bool> states;
    const Subscription listener = end.interface->on_change([&] { states.push_back(end.interface->is_up()); });
    rte_eth_dev_set_link_down(port.id);
    loop.run_for(60ms);
    EXPECT_FALSE(end.send(udp(us, peer)));
    rte_eth_dev_set_link_up(port.id);
    loop.run_for(60ms);
    EXPECT_EQ(states, (std::vector{false, true}));
    EXPECT_EQ(port.take_sent().size(), 2U) << "announcements of both addresses";
}

}  // namespace
}  // namespace ipath::inet
