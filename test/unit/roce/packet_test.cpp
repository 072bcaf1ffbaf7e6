#include "ipath/ipath_pmd/roce/packet.hpp"

#include <set>

#include "ipath/ipath_pmd/wire/packet.hpp"

#include "support/captures.hpp"
#include "support/roce_packets.hpp"

namespace ipath::roce {
namespace {

using test::from_ip;
using test::read_capture;
using test::to_ip;
using Packet = std::vector<uint8_t>;
using RoceCaptures = test::CaptureTest;

Packet ip_in(Bytes frame) { return {frame.begin() + sizeof(inet::EthernetHeader), frame.end()}; }

Packet empty_send(const char* address, uint32_t qpn, uint32_t psn) {
    const Gid gid = gid_of(inet::IpAddress::parse(address));
    const HeaderTemplate headers{{.global = GlobalRoute{gid, gid}, .dest_qp = Qpn{qpn}}};
    Packet packet(headers.packet_size(0));
    headers.stamp(packet.data(), opcode_of(Service::rc, Operation::send_only), Psn{psn}, 0);
    return packet;
}

TEST_F(RoceCaptures, EveryFrameOfLinuxsParsesWithAMatchingIcrc) {
    size_t frames = 0;
    for (const std::string& name : test::captures_in("roce"))
        for (const auto& captured : read_capture(name)) {
            const auto frame = from_ip(ip_in(captured.bytes));
            ASSERT_TRUE(frame) << name << ": fault " << int(frame.error());
            ASSERT_TRUE(parse_packet(*frame)) << name;
            ++frames;
        }
    EXPECT_EQ(frames, 604U);
}

TEST_F(RoceCaptures, AnAdaptersCongestionNotificationHasAMatchingIcrc) {
    // The others are RoCEv1.
    const auto frame = from_ip(ip_in(read_capture("public/roce-frames.pcap").at(0).bytes));
    ASSERT_TRUE(frame);
    EXPECT_EQ(Opcode{(*frame)[sizeof(Lrh) + sizeof(Grh)]}, cnp_opcode);
}

TEST_F(RoceCaptures, OnlyTheVariantFieldsMayChange) {
    const auto captured = read_capture("roce/ud-v6.pcap").at(0).bytes;
    constexpr size_t udp = sizeof(inet::Ipv6Header);
    constexpr size_t bth = udp + sizeof(UdpHeader);
    const std::set<size_t> variant{0, 1, 2, 3, 7, udp + 6, udp + 7, bth + 4};
    for (size_t byte = 0; byte < captured.size() - sizeof(inet::EthernetHeader); ++byte) {
        Packet packet = ip_in(captured);
        packet[byte] ^= 1;
        EXPECT_EQ(from_ip(packet).has_value(), variant.contains(byte)) << byte;
    }
}

TEST_F(RoceCaptures, EveryTruncationIsRefused) {
    for (const char* name : {"roce/ud-v4.pcap", "roce/ud-v6.pcap"}) {
        const auto captured = read_capture(name).at(0).bytes;
        for (size_t size = sizeof(inet::EthernetHeader); size < captured.size(); ++size)
            EXPECT_FALSE(from_ip(ip_in(Bytes{captured}.first(size)))) << size;
    }
}

TEST_F(RoceCaptures, OurIpv6HeaderIsLinuxs) {
    const auto captured = read_capture("roce/ud-v6.pcap").at(0).bytes;
    const Packet ours = to_ip(from_ip(ip_in(captured)).value());
    const Bytes theirs = Bytes{captured}.subspan(sizeof(inet::EthernetHeader));
    ASSERT_EQ(ours.size(), theirs.size());
    constexpr size_t source_port = sizeof(inet::Ipv6Header);
    for (size_t byte = 0; byte < ours.size() - icrc_size; ++byte)
        EXPECT_TRUE(ours[byte] == theirs[byte] || byte / 2 == source_port / 2) << byte;
    EXPECT_TRUE(from_ip(ours));
}

TEST(RoceTranslations, FitOnlyPacketsWithTheSameHeaders) {
    for (const char* address : {"198.18.0.1", "2001:db8::1"}) {
        const Packet packet = empty_send(address, 100, 0);
        const Outbound outbound{packet, 0};
        EXPECT_FALSE(Outbound{}.fits(packet));
        EXPECT_TRUE(outbound.fits(empty_send(address, 100, 1)));
        EXPECT_FALSE(outbound.fits(empty_send(address, 101, 0)));
        for (size_t byte = 0; byte < sizeof(IbHeaders); ++byte) {
            Packet other = packet;
            other[byte] ^= 1;
            EXPECT_FALSE(outbound.fits(other)) << byte;
        }

        const Packet ip = to_ip(packet);
        const Inbound inbound = Inbound::of(ip).value();
        EXPECT_FALSE(Inbound{}.fits(ip));
        EXPECT_FALSE(inbound.fits(Bytes{ip}.first(ip.size() - 1)));
        for (size_t byte = 0; byte < ip.size(); ++byte) {
            Packet other = ip;
            other[byte] ^= 1;
            EXPECT_EQ(inbound.fits(other), byte >= ip.size() - sizeof(Bth) - icrc_size) << byte;
        }
    }
}

TEST(RoceSourcePorts, SpreadConnectionsAndKeepEachOnOnePath) {
    const auto source_port = [](uint32_t qpn, uint32_t psn) {
        return load<UdpHeader>(&to_ip(empty_send("198.18.0.1", qpn, psn))[sizeof(inet::Ipv4Header)])
            .source_port.get();
    };
    std::set<uint16_t> ports;
    for (uint32_t qpn = 100; qpn < 356; ++qpn) {
        ports.insert(source_port(qpn, 0));
        EXPECT_EQ(source_port(qpn, 0), source_port(qpn, 77));
    }
    EXPECT_GT(ports.size(), 250U);
    EXPECT_GE(*ports.begin(), 0xc000);
}

}  // namespace
}  // namespace ipath::roce
