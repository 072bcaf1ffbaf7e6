#include <random>

#include "ipath/inet/arp.hpp"
#include "ipath/inet/icmp.hpp"
#include "ipath/inet/nd.hpp"
#include "ipath/inet/steering.hpp"
#include "ipath/inet/token_bucket.hpp"
#include "ipath/ipath_pmd/wire/packet.hpp"

#include "packets.hpp"
#include "support/captures.hpp"
#include "support/pool.hpp"

namespace ipath::inet {
namespace {

using Kind = IcmpError::Kind;
using test::contents;

const LinkAddress mac = LinkAddress::parse("02:00:00:00:01:01", 6);
const IpAddress a4 = ip("198.18.0.1");
const IpAddress b4 = ip("198.18.0.2");
const IpAddress a6 = ip("2001:db8::1");
const IpAddress b6 = ip("2001:db8::2");

// What Linux sent over IPoIB with this EtherType.
std::vector<Packet> from_linux(EtherType type) {
    std::vector<Packet> packets;
    for (const char* name : {"ib/ipoib-ud.pcap", "public/infiniband.pcap"})
        for (const auto& frame : test::read_capture(name)) {
            const auto parsed = parse_packet(frame.packet());
            const Bytes payload = parsed.value().payload;
            if (payload.size() > 4 && load<BigEndian<uint32_t>>(payload.data()).get() == uint32_t{raw(type)}
                                                                                             << 16)
                packets.push_back(Packet{} + payload.subspan(4));
        }
    return packets;
}

using LinuxPackets = test::CaptureTest;

TEST_F(LinuxPackets, ArpIsRebuiltByteForByte) {
    const auto packets = from_linux(EtherType::arp);
    ASSERT_GE(packets.size(), 4U);
    for (const Packet& packet : packets) {
        const auto message = ArpMessage::parse(packet, 20);
        ASSERT_TRUE(message);
        EXPECT_EQ(message->build(), packet);
        EXPECT_FALSE(ArpMessage::parse(packet, 6));
    }
}

TEST_F(LinuxPackets, NdIsRebuiltByteForByteAndSurvivesTranslation) {
    size_t rebuilt = 0;
    for (const Packet& packet : from_linux(EtherType::ipv6)) {
        if (!is_address_resolution(EtherType::ipv6, packet)) continue;
        const auto message = NdMessage::parse(packet, 20);
        ASSERT_TRUE(message);
        if (!message->link_address) continue;
        const auto on_ethernet = translate_nd(packet, 20, [](auto) { return mac; }).value();
        EXPECT_EQ(on_ethernet.size(), packet.size() - 16);
        EXPECT_EQ(NdMessage::parse(on_ethernet, 6).value().link_address, mac);
        EXPECT_EQ(translate_nd(on_ethernet, 6, [&](auto) { return message->link_address; }), packet);
        if (message->type < NdType::neighbor_solicitation) continue;
        EXPECT_EQ(message->build(), packet);
        ++rebuilt;
    }
    EXPECT_GE(rebuilt, 4U);
}

TEST_F(LinuxPackets, EchoRepliesMatchFromOddlySplitChains) {
    const test::Pool pool{255, 333};
    for (const EtherType type : {EtherType::ipv4, EtherType::ipv6}) {
        const auto packets = from_linux(type);
        const size_t header = type == EtherType::ipv4 ? 20 : 40;
        size_t matched = 0;
        for (const Packet& packet : packets) {
            const Owned<rte_mbuf> request{pool.packet(packet)};
            const IpAddress asked = destination_of(request.get());
            if (!is_echo_request(request.get()) || asked.is_multicast()) continue;
            const auto reply = make_echo_reply(pool.get(), request.get(), asked);
            ASSERT_TRUE(reply);
            const Packet ours = contents(reply.get());
            matched += std::any_of(packets.begin(), packets.end(), [&](const Packet& theirs) {
                return theirs.size() == ours.size() &&
                       destination_of(theirs.data()) == destination_of(ours.data()) &&
                       std::equal(ours.begin() + header, ours.end(), theirs.begin() + header);
            });
        }
        EXPECT_GE(matched, 2U);
    }
}

TEST(Nd, RefusesWhatRfc4861Forbids) {
    const NdMessage good{NdType::neighbor_solicitation, a6, solicited_node_group(b6), b6, 0, mac};
    EXPECT_EQ(NdMessage::parse(good.build(), 6), good);

    const auto accepted_with = [&](size_t offset, uint8_t value) {
        Packet packet = good.build();
        packet[offset] = value;
        packet[42] = packet[43] = 0;
        store(&packet[42], BigEndian{icmpv6_checksum(a6, good.destination, Bytes{packet}.subspan(40))});
        return NdMessage::parse(packet, 6).has_value();
    };
    EXPECT_TRUE(accepted_with(64, 14)) << "an unknown option";
    EXPECT_FALSE(accepted_with(7, 254)) << "it was routed";
    EXPECT_FALSE(accepted_with(41, 1)) << "code";
    EXPECT_FALSE(accepted_with(48, 0xff)) << "a multicast target";
    EXPECT_FALSE(accepted_with(65, 0)) << "an empty option";
    EXPECT_FALSE(accepted_with(65, 2)) << "an option past the end";

    const auto accepted = [](const NdMessage& message) {
        return NdMessage::parse(message.build(), 6).has_value();
    };
    EXPECT_TRUE(accepted({NdType::neighbor_solicitation, {}, good.destination, b6}));
    EXPECT_FALSE(accepted({NdType::neighbor_solicitation, {}, good.destination, b6, 0, mac}));
    EXPECT_FALSE(accepted({NdType::neighbor_solicitation, {}, b6, b6}));
    EXPECT_FALSE(
        accepted({NdType::neighbor_advertisement, a6, all_nodes, a6, NdMessage::solicited_flag, mac}));
    EXPECT_FALSE(accepted({NdType::neighbor_advertisement, a6, all_nodes, a4, 0, mac}))
        << "ND cannot teach IPv4";

    Packet damaged = good.build();
    damaged.back() ^= 1;
    EXPECT_FALSE(NdMessage::parse(damaged, 6));
}

TEST(Addresses, MapToGroupsAndBroadcasts) {
    EXPECT_EQ(solicited_node_group(ip("2001:db8::1:800:200e:8c6c")), ip("ff02::1:ff0e:8c6c"));
    EXPECT_EQ(group_mac(ip("239.129.2.3")), (MacAddress{1, 0, 0x5e, 1, 2, 3}));
    EXPECT_EQ(group_mac(ip("ff02::1:ff0e:8c6c")), (MacAddress{0x33, 0x33, 0xff, 0x0e, 0x8c, 0x6c}));
    EXPECT_EQ(link_local_from_mac({0x34, 0x56, 0x78, 0x9a, 0xbc, 0xde}), ip("fe80::3656:78ff:fe9a:bcde"));
    EXPECT_EQ(directed_broadcast(Prefix::parse("198.18.0.1/23")), ip("198.18.1.255"));
    EXPECT_FALSE(directed_broadcast(Prefix::parse("198.18.0.1/31")));
}

struct Icmp : testing::Test {
    bool allowed(const Packet& packet, Kind kind = Kind::time_exceeded, bool to_many = false) const {
        return may_send_error(Owned<rte_mbuf>{pool.packet(packet)}.get(), kind, to_many);
    }
    Packet error_for(const Packet& packet, const IpAddress& source, IcmpError error) const {
        const Owned<rte_mbuf> frame{pool.packet(Packet(14) + packet)};
        return contents(make_icmp_error(pool.get(), frame.get(), source, error, 14).get());
    }
    test::Pool pool{255, 201};
};

TEST_F(Icmp, AnErrorQuotesWhatFits) {
    const Packet big4 = udp(a4, b4, 3000, 7);
    const Packet v4 = error_for(big4, b4, {Kind::too_big, 1500});
    ASSERT_EQ(v4.size(), 576U);
    EXPECT_EQ(destination_of(v4.data()), a4);
    EXPECT_EQ(internet_checksum(Bytes{v4}.first(20)), 0);
    EXPECT_EQ(internet_checksum(Bytes{v4}.subspan(20)), 0);
    EXPECT_EQ((Packet{v4[20], v4[21], v4[26], v4[27]}), (Packet{3, 4, 0x05, 0xdc}));
    EXPECT_TRUE(std::equal(v4.begin() + 28, v4.end(), big4.begin()));

    const Packet v6 = error_for(udp(a6, b6, 3000), b6, {Kind::too_big, 1500});
    ASSERT_EQ(v6.size(), 1280U);
    EXPECT_EQ(icmpv6_checksum(b6, a6, Bytes{v6}.subspan(40)), 0);
    EXPECT_EQ((Packet{v6[40], v6[41], v6[46], v6[47]}), (Packet{2, 0, 0x05, 0xdc}));

    EXPECT_EQ(error_for(udp(a4, b4, 29) + Packet(17), b4, {Kind::no_route}).size(), 28U + 29) << "no padding";
}

TEST_F(Icmp, SomePacketsDrawNoError) {
    const auto icmp = [](uint8_t type) { return Packet{type, 0, 0, 0, 0, 0, 0, 0}; };
    EXPECT_TRUE(allowed(udp(a4, b4)));
    EXPECT_TRUE(allowed(ip_packet(a4, b4, Protocol::icmp, icmp(8))));
    EXPECT_TRUE(allowed(ip_packet(a4, b4, Protocol::udp, Packet(8), Ipv4Header::more_fragments)));
    EXPECT_FALSE(allowed(ip_packet(a4, b4, Protocol::udp, Packet(8), 1)));
    EXPECT_FALSE(allowed(ip_packet(a4, b4, Protocol::icmp, icmp(11))));
    EXPECT_FALSE(allowed(udp(a4, b4), Kind::time_exceeded, true));
    EXPECT_FALSE(allowed(udp(a4, all_hosts), Kind::too_big));
    for (const char* source : {"0.0.0.0", "127.0.0.1", "224.0.0.1", "240.0.0.1", "255.255.255.255"})
        EXPECT_FALSE(allowed(udp(ip(source), b4))) << source;

    const Packet options{raw(Protocol::icmpv6), 0, 1, 4, 0, 0, 0, 0};
    EXPECT_TRUE(allowed(ip_packet(a6, b6, Protocol::destination_options, options + icmp(128))));
    EXPECT_FALSE(allowed(ip_packet(a6, b6, Protocol::destination_options, options + icmp(1))));
    EXPECT_FALSE(allowed(ip_packet(a6, b6, Protocol::icmpv6, icmp(137))));
    EXPECT_FALSE(allowed(udp(IpAddress{}, b6)));
    EXPECT_FALSE(allowed(udp(a6, all_nodes)));
    EXPECT_TRUE(allowed(udp(a6, all_nodes), Kind::too_big, true));
}

TEST_F(Icmp, DamagedAndShortPacketsGetBoundedAnswersOrNone) {
    std::mt19937 random{1};
    const Packet echo{8, 0, 0xf7, 0xff, 0, 0, 0, 0};
    const std::array seeds{ip_packet(a4, b4, Protocol::icmp, echo), udp(a6, b6, 300),
                           ip_packet(a6, b6, Protocol::hop_by_hop, Packet(64))};
    size_t answered = 0;
    for (int round = 0; round < 5000; ++round) {
        Packet bytes = seeds.at(round % seeds.size());
        bytes[random() % std::min<size_t>(bytes.size(), 48)] = random();
        bytes.resize(bytes.size() - (round % 2) * (random() % bytes.size()));
        const Owned<rte_mbuf> packet{pool.packet(bytes)};
        const IpAddress& us = is_ipv4(bytes.data()) ? b4 : b6;
        if (const auto reply = make_echo_reply(pool.get(), packet.get(), us)) {
            EXPECT_EQ(Packet(bytes.end() - 8, bytes.end()), echo);
            ++answered;
        }
        if (may_send_error(packet.get(), Kind::no_route, false)) {
            EXPECT_LE(make_icmp_error(pool.get(), packet.get(), us, {Kind::no_route})->pkt_len,
                      bytes.size() + 48);
        }
    }
    EXPECT_GT(answered, 0U);
}

TEST(TokenBucket, AllowsABurstAndThenTheRate) {
    TokenBucket bucket{100, 10};
    const auto allowed_at = [&](Duration time) {
        unsigned count = 0;
        while (bucket.take(Instant{1h} + time)) ++count;
        return count;
    };
    EXPECT_EQ(allowed_at(0ms), 10U);
    EXPECT_EQ(allowed_at(35ms), 3U);
    EXPECT_EQ(allowed_at(1h), 10U);
    EXPECT_FALSE(TokenBucket(0, 10).take(Instant{1h}));
}

}  // namespace
}  // namespace ipath::inet
