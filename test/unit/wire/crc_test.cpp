#include "ipath/ipath_pmd/wire/crc.hpp"

#include <random>

#include <gtest/gtest.h>

#include "ipath/ipath_pmd/wire/crc_paths.hpp"

namespace ipath {
namespace {

using Packet = std::vector<uint8_t>;

uint32_t bitwise_crc(const Packet& bytes, uint32_t reflected_polynomial, uint32_t ones) {
    uint32_t crc = ones;
    for (const uint8_t byte : bytes) {
        crc ^= byte;
        for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ ((crc & 1) != 0 ? reflected_polynomial : 0);
    }
    return crc ^ ones;
}

// IBA 7.8, a bit at a time, sharing no constant with the code under test.
Crcs reference_crcs(Packet packet) {
    Packet masked = packet;
    const auto set = [&](size_t at, uint8_t bits) {
        if (at < masked.size()) masked[at] |= bits;
    };
    if ((packet[1] & 3) == 3) {
        for (const size_t at : {0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 15, 52}) set(at, 0xff);
        set(8, 0x0f);
    } else {
        set(0, 0xf0);
        set(12, 0xff);
    }
    const uint32_t icrc = bitwise_crc(masked, 0xedb8'8320, 0xffff'ffff);
    for (int shift = 0; shift < 32; shift += 8) packet.push_back(uint8_t(icrc >> shift));
    return crcs_of(icrc, bitwise_crc(packet, 0xd008, 0xffff));
}

Packet random_packet(size_t size, NextHeader next) {
    std::mt19937 random{size};
    Packet packet(size);
    for (uint8_t& byte : packet) byte = uint8_t(random());
    packet[1] = (packet[1] & ~3) | raw(next);
    return packet;
}

class CrcsOfPackets : public testing::TestWithParam<NextHeader> {};
INSTANTIATE_TEST_SUITE_P(WithoutAndWithGrh, CrcsOfPackets, testing::Values(NextHeader::bth, NextHeader::grh));

TEST_P(CrcsOfPackets, AgreeWithTheReferenceOnEveryPathAtEveryLength) {
    for (size_t size = sizeof(Lrh) + sizeof(Bth); size < max_packet_size + 32; ++size) {
        const Packet packet = random_packet(size, GetParam());
        const Crcs expected = reference_crcs(packet);
        for (const CrcPath& path : crc_paths())
            ASSERT_EQ(path.compute(packet), expected) << path.name << ", " << size << " bytes";
    }
}

// A packet with no variant bit set has a short cut.
TEST_P(CrcsOfPackets, AgreeWithTheReferenceWithNoHeaderBitSetOrAnyOne) {
    constexpr size_t headers = sizeof(Lrh) + sizeof(Grh) + sizeof(Bth);
    for (const size_t size : {headers, 84UL, 1520UL})
        for (size_t bit = 0; bit <= headers * 8; ++bit) {
            Packet packet = random_packet(size, GetParam());
            std::fill_n(packet.begin(), headers, 0);
            packet[1] = raw(GetParam());
            if (bit < headers * 8) packet[bit / 8] ^= 1 << bit % 8;
            const Crcs expected = reference_crcs(packet);
            for (const CrcPath& path : crc_paths())
                ASSERT_EQ(path.compute(packet), expected) << path.name << ", bit " << bit << " of " << size;
        }
}

TEST(IcrcsInParts, AgreeWithTheReferenceOnEveryPathAtEveryLength) {
    constexpr size_t first = 36;
    for (size_t size = first + 8; size < first + max_packet_size + 32; ++size) {
        const Packet bytes = random_packet(size, NextHeader::bth);
        Packet masked = bytes;
        masked[4] = masked[first + 4] = 0xff;
        const uint32_t expected = bitwise_crc(masked, 0xedb8'8320, 0xffff'ffff);
        for (const CrcPath& path : crc_paths())
            ASSERT_EQ(path.continue_icrc(path.continue_icrc(0, Bytes{bytes}.first(first)),
                                         Bytes{bytes}.subspan(first)),
                      expected)
                << path.name << ", " << size << " bytes";
    }
}

TEST_P(CrcsOfPackets, ShowEveryFlippedBitInTheVcrc) {
    Packet frame = random_packet(130, GetParam());
    add_crcs(frame);
    ASSERT_EQ(check_crcs(frame), CrcCheck::good);
    for (size_t bit = 0; bit < frame.size() * 8; ++bit) {
        Packet damaged = frame;
        damaged[bit / 8] ^= 1 << bit % 8;
        ASSERT_EQ(check_crcs(damaged), CrcCheck::bad_vcrc) << "bit " << bit;
    }
}

TEST_P(CrcsOfPackets, ShowInTheIcrcWhatASwitchChangedButForTheVl) {
    const auto after_a_switch_flips = [](size_t at, uint8_t bits) {
        Packet frame = random_packet(130, GetParam());
        add_crcs(frame);
        frame[at] ^= bits;
        const Packet covered{frame.begin(), frame.end() - vcrc_size};
        store(&frame[covered.size()], uint16_t(bitwise_crc(covered, 0xd008, 0xffff)));
        return check_crcs(frame);
    };
    EXPECT_EQ(after_a_switch_flips(0, 0x30), CrcCheck::good);
    EXPECT_EQ(after_a_switch_flips(100, 0x01), CrcCheck::bad_icrc);
}

}  // namespace
}  // namespace ipath
