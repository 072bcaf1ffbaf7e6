#include "ipath/ipath_pmd/wire/packet.hpp"

#include <algorithm>
#include <map>
#include <random>

#include "ipath/ipath_pmd/wire/crc.hpp"

#include "support/captures.hpp"

namespace ipath {
namespace {

using Packet = std::vector<uint8_t>;
using CapturedPackets = test::CaptureTest;

void expect_parsed_with_equal_crcs(const std::string& name) {
    const auto frames = test::read_capture(name);
    EXPECT_FALSE(frames.empty()) << name;
    for (size_t i = 0; i < frames.size(); ++i) {
        SCOPED_TRACE(name + ", frame " + std::to_string(i + 1));
        EXPECT_TRUE(parse_packet(frames[i].packet()));
        EXPECT_EQ(check_crcs(frames[i].bytes), CrcCheck::good);
        Packet ours = frames[i].bytes;
        std::fill(ours.end() - crcs_size, ours.end(), 0);
        add_crcs(ours);
        EXPECT_EQ(ours, frames[i].bytes);
    }
}

TEST_F(CapturedPackets, FromHardwareParseAndHaveOurCrcs) {
    expect_parsed_with_equal_crcs("public/infiniband.pcap");
}

TEST_F(CapturedPackets, FromLinuxParseAndHaveOurCrcs) {
    const auto names = test::captures_in("ib");
    EXPECT_FALSE(names.empty());
    for (const auto& name : names) expect_parsed_with_equal_crcs(name);
}

TEST_F(CapturedPackets, ShowTheFieldsOfAnIpoibBroadcast) {
    const auto frames = test::read_capture("public/infiniband.pcap");
    ASSERT_EQ(frames.size(), 43U);
    const PacketView view = parse_packet(frames[2].packet()).value();
    EXPECT_EQ(view.lrh.dlid.get(), Lid{0xc000});
    EXPECT_TRUE(view.grh);
    EXPECT_EQ(view.bth.opcode, Opcode::ud_send_only);
    EXPECT_EQ(view.bth.dest_qp.get(), Qpn::multicast);
    EXPECT_EQ(view.deth().qkey.get(), Qkey{0x0b1b});
    EXPECT_EQ(load<BigEndian<uint16_t>>(view.payload.data()).get(), 0x0800);
}

constexpr size_t local_bth = sizeof(Lrh);

Packet datagram(size_t payload_size, std::optional<GlobalRoute> global = {}) {
    const HeaderTemplate headers{{.slid = Lid{1}, .dlid = Lid{2}, .global = global, .dest_qp = Qpn{5}}};
    return make_datagram(headers, Qkey{7}, Qpn{9}, Packet(payload_size, 0xab));
}

Packet with_byte(Packet packet, size_t offset, uint8_t value) {
    packet.at(offset) = value;
    return packet;
}

// Cuts a packet short and makes its LRH agree.
Packet cut(Packet packet, size_t size) {
    store(&packet.at(offsetof(Lrh, words)), BigEndian{uint16_t((size + icrc_size) / 4)});
    return {packet.data(), packet.data() + size};
}

std::optional<WireFault> fault_of(Bytes packet) {
    const auto view = parse_packet(packet);
    return view ? std::nullopt : std::optional{view.error()};
}

TEST(ParsePacket, LeavesOutThePadding) {
    for (const size_t size : {0, 1, 2, 3, 4, 4093, 4096}) {
        EXPECT_EQ(parse_packet(datagram(size)).value().payload.size(), size);
        EXPECT_EQ(parse_packet(datagram(size, GlobalRoute{})).value().payload.size(), size);
    }
}

TEST(ParsePacket, RefusesEveryPrefixOfAPacket) {
    const Packet packet = datagram(16, GlobalRoute{});
    for (size_t size = 0; size < packet.size(); ++size)
        EXPECT_EQ(fault_of(Bytes{packet}.first(size)),
                  size < sizeof(Lrh) + sizeof(Bth) ? WireFault::truncated : WireFault::bad_length);
}

TEST(ParsePacket, RefusesHeadersThatDoNotFit) {
    EXPECT_EQ(fault_of(cut(datagram(0, GlobalRoute{}), 56)), WireFault::truncated);
    EXPECT_EQ(fault_of(cut(datagram(0), 24)), WireFault::truncated);
    EXPECT_EQ(fault_of(with_byte(datagram(0), local_bth + 1, 1 << Bth::pad_shift)), WireFault::truncated);
}

TEST(ParsePacket, RefusesLengthsThatDisagree) {
    EXPECT_EQ(fault_of(cut(datagram(16, GlobalRoute{}), 80)), WireFault::bad_length);
    EXPECT_EQ(fault_of(datagram(max_payload + 1)), WireFault::bad_length);
}

TEST(ParsePacket, RefusesUnknownVersionsAndRawPackets) {
    const Packet local = datagram(8);
    const Packet global = datagram(8, GlobalRoute{});
    EXPECT_EQ(fault_of(with_byte(local, 0, 1)), WireFault::bad_header);
    EXPECT_EQ(fault_of(with_byte(local, 1, raw(NextHeader::raw))), WireFault::bad_header);
    EXPECT_EQ(fault_of(with_byte(local, 1, raw(NextHeader::raw_ipv6))), WireFault::bad_header);
    EXPECT_EQ(fault_of(with_byte(local, local_bth + 1, 1)), WireFault::bad_header);
    EXPECT_EQ(fault_of(with_byte(global, sizeof(Lrh), 0x40)), WireFault::bad_header);
    EXPECT_EQ(fault_of(with_byte(global, sizeof(Lrh) + offsetof(Grh, next_header), 17)),
              WireFault::bad_header);
}

TEST(ParsePacket, KnowsTheExtensionHeadersOfEachOpcode) {
    // IBA table 38.
    const std::map<unsigned, size_t> sizes{
        {0x00, 0}, {0x01, 0}, {0x02, 0}, {0x03, 4},  {0x04, 0},  {0x05, 4},  {0x06, 16},
        {0x07, 0}, {0x08, 0}, {0x09, 4}, {0x0a, 16}, {0x0b, 20}, {0x0c, 16}, {0x0d, 4},
        {0x0e, 0}, {0x0f, 4}, {0x10, 4}, {0x11, 4},  {0x12, 12}, {0x13, 28}, {0x14, 28},
        {0x20, 0}, {0x21, 0}, {0x22, 0}, {0x23, 4},  {0x24, 0},  {0x25, 4},  {0x26, 16},
        {0x27, 0}, {0x28, 0}, {0x29, 4}, {0x2a, 16}, {0x2b, 20}, {0x64, 8},  {0x65, 12}};
    constexpr size_t after_bth = 64;
    for (unsigned opcode = 0; opcode < 256; ++opcode) {
        SCOPED_TRACE(opcode);
        const Packet packet = with_byte(datagram(after_bth - sizeof(Deth)), local_bth, opcode);
        if (sizes.contains(opcode))
            EXPECT_EQ(parse_packet(packet).value().payload.size(), after_bth - sizes.at(opcode));
        else
            EXPECT_EQ(fault_of(packet), WireFault::bad_opcode);
    }
}

TEST(ParsePacket, NeverPointsOutsideADamagedPacket) {
    std::mt19937 random{1};
    unsigned accepted = 0;
    for (int round = 0; round < 50'000; ++round) {
        Packet packet =
            datagram(random() % 32, random() % 2 != 0 ? std::optional{GlobalRoute{}} : std::nullopt);
        for (int i = 0; i < 3; ++i) packet[random() % packet.size()] = uint8_t(random());
        const auto view = parse_packet(packet);
        if (!view) continue;
        ++accepted;
        ASSERT_LE(view->payload.size(), packet.size());
        ASSERT_EQ(view->payload.data() + view->payload.size() + view->bth.pad(),
                  packet.data() + packet.size());
    }
    EXPECT_GT(accepted, 1000U);
}

}  // namespace
}  // namespace ipath
