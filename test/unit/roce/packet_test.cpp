#include "ipath/ipath_pmd/roce/packet.hpp"

#include <set>

#include "ipath/ipath_pmd/wire/crc_paths.hpp"
#include "ipath/ipath_pmd/wire/packet.hpp"

#include "support/captures.hpp"

namespace ipath::roce {
namespace {

using test::read_capture;
using RoceCaptures = test::CaptureTest;

// A captured frame's IP packet, with no more room around it than from_ip() asks for.
struct Received {
    explicit Received(Bytes frame) : buffer(headroom) {
        buffer.insert(buffer.end(), frame.begin() + sizeof(inet::EthernetHeader), frame.end());
        buffer.resize(buffer.size() + tailroom);
    }
    MutableBytes packet() { return MutableBytes{buffer}.first(buffer.size() - tailroom).subspan(headroom); }

    std::vector<uint8_t> buffer;
};

Bytes without_crcs(Bytes frame) { return frame.first(frame.size() - crcs_size); }

TEST_F(RoceCaptures, EveryFrameOfLinuxsParsesWithAMatchingIcrc) {
    size_t frames = 0;
    for (const std::string& name : test::captures_in("roce"))
        for (const auto& captured : read_capture(name)) {
            Received received{captured.bytes};
            const auto frame = from_ip(received.packet());
            ASSERT_TRUE(frame) << name << ": fault " << int(frame.error());
            ASSERT_TRUE(parse_packet(without_crcs(*frame))) << name;
            ++frames;
        }
    EXPECT_EQ(frames, 604U);
}

TEST_F(RoceCaptures, AnAdaptersCongestionNotificationHasAMatchingIcrc) {
    Received received{read_capture("public/roce-frames.pcap").at(0).bytes};  // The others are RoCEv1.
    const auto frame = from_ip(received.packet());
    ASSERT_TRUE(frame);
    EXPECT_EQ(Opcode{(*frame)[sizeof(Lrh) + sizeof(Grh)]}, cnp_opcode);
}

TEST_F(RoceCaptures, OnlyTheVariantFieldsMayChange) {
    const auto captured = read_capture("roce/ud-v6.pcap").at(0).bytes;
    constexpr size_t udp = sizeof(inet::Ipv6Header);
    constexpr size_t bth = udp + sizeof(UdpHeader);
    const std::set<size_t> variant{0, 1, 2, 3, 7, udp + 6, udp + 7, bth + 4};
    for (size_t byte = 0; byte < captured.size() - sizeof(inet::EthernetHeader); ++byte) {
        Received received{captured};
        received.packet()[byte] ^= 1;
        EXPECT_EQ(from_ip(received.packet()).has_value(), variant.contains(byte)) << byte;
    }
}

TEST_F(RoceCaptures, EveryTruncationIsRefused) {
    for (const char* name : {"roce/ud-v4.pcap", "roce/ud-v6.pcap"}) {
        const auto captured = read_capture(name).at(0).bytes;
        for (size_t size = sizeof(inet::EthernetHeader); size < captured.size(); ++size)
            EXPECT_FALSE(from_ip(Received{Bytes{captured}.first(size)}.packet())) << size;
    }
}

TEST_F(RoceCaptures, OurIpv6HeaderIsLinuxs) {
    const auto captured = read_capture("roce/ud-v6.pcap").at(0).bytes;
    Received received{captured};
    const MutableBytes ours = to_ip(from_ip(received.packet()).value(), 0);
    const Bytes theirs = Bytes{captured}.subspan(sizeof(inet::EthernetHeader));
    ASSERT_EQ(ours.size(), theirs.size());
    constexpr size_t source_port = sizeof(inet::Ipv6Header);
    for (size_t byte = 0; byte < ours.size() - icrc_size; ++byte)
        EXPECT_TRUE(ours[byte] == theirs[byte] || byte / 2 == source_port / 2) << byte;
    EXPECT_TRUE(from_ip(ours));
}

TEST(RoceIcrc, EveryPathAgreesWithThePortableOne) {
    std::vector<uint8_t> bytes(round_up(max_packet_size, 8));
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = uint8_t(i * 131 + i / 7);
    for (const CrcPath& path : crc_paths())
        for (size_t size = 20; size <= bytes.size(); size += 4)
            ASSERT_EQ(path.compute_masked(Bytes{bytes}.first(size)),
                      portable_masked_icrc(Bytes{bytes}.first(size)))
                << path.name << " " << size;
}

TEST(RoceSourcePorts, SpreadConnectionsAndKeepEachOnOnePath) {
    const auto source_port = [](uint32_t qpn, uint32_t psn) {
        const Gid gid = gid_of(inet::IpAddress::parse("198.18.0.1"));
        const HeaderTemplate headers{{.global = GlobalRoute{gid, gid}, .dest_qp = Qpn{qpn}}};
        std::vector<uint8_t> frame(headers.packet_size(0) + crcs_size);
        headers.stamp(frame.data(), opcode_of(Service::rc, Operation::send_only), Psn{psn}, 0);
        return load<UdpHeader>(&to_ip(frame, 0)[sizeof(inet::Ipv4Header)]).source_port.get();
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
