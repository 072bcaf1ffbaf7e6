#include "ipath/ipath_pmd/link/record_ring.hpp"

#include <random>
#include <thread>

#include <gtest/gtest.h>

#include "ipath/ipath_pmd/link/inspector.hpp"

#include "numbered_packets.hpp"

namespace ipath::test {
namespace {

using Stores = RingWriter::Stores;

struct Ring {
    explicit Ring(Stores stores = Stores::adaptive, Inspector* inspector = nullptr)
        : writer{*memory, inspector, broken, stores}, reader{*memory, inspector, broken} {}

    std::vector<std::vector<uint8_t>> read_all() {
        std::vector<std::vector<uint8_t>> packets;
        auto keep = [&](Bytes packet) {
            return packets.emplace_back(packet.begin(), packet.end()), Verdict::more;
        };
        while (!reader.is_drained())
            if (reader.has_packets()) reader.drain(keep);
        return packets;
    }

    std::unique_ptr<RingMemory> memory = std::make_unique<RingMemory>();
    std::atomic<bool> broken{false};
    RingWriter writer;
    RingReader reader;
};

using EitherStores = testing::TestWithParam<Stores>;
INSTANTIATE_TEST_SUITE_P(RecordRing, EitherStores,
                         testing::Values(Stores::adaptive, Stores::cached, Stores::streaming));

TEST_P(EitherStores, CarriesEveryPacketInOrderBetweenThreadsOverManyLaps) {
    constexpr uint32_t total = 30'000;
    Ring ring{GetParam()};
    const std::jthread producer{[&] {
        for (uint32_t number = 0; number < total; ++number) {
            for (const auto packet = numbered_packet(number); !push(ring.writer, packet);)
                std::this_thread::yield();
            // Bursts of one packet to a few dozen.
            if (number % (1 + number / 64 % 60) == 0) ring.writer.flush();
        }
        ring.writer.flush();
    }};
    for (uint32_t next = 0; next < total; std::this_thread::yield())
        for (const auto& packet : ring.read_all()) EXPECT_EQ(packet, numbered_packet(next++));
    EXPECT_FALSE(ring.broken);
}

TEST_P(EitherStores, AFullRingRefusesPacketsAndLosesNone) {
    Ring ring{GetParam()};
    uint32_t accepted = 0;
    while (push(ring.writer, numbered_packet(accepted))) ++accepted;
    ring.writer.flush();
    const auto packets = ring.read_all();
    ASSERT_EQ(packets.size(), accepted);
    for (uint32_t number = 0; number < accepted; ++number)
        EXPECT_EQ(packets[number], numbered_packet(number));
    EXPECT_TRUE(push(ring.writer, numbered_packet(accepted)));
}

TEST(RecordRing, APacketLeftForLaterIsShownAgain) {
    Ring ring;
    push(ring.writer, numbered_packet(1));
    ring.writer.flush();
    auto refuse = [](Bytes) { return Verdict::later; };
    ASSERT_TRUE(ring.reader.has_packets());
    ring.reader.drain(refuse);
    EXPECT_EQ(ring.read_all(), std::vector(1, numbered_packet(1)));
}

TEST_P(EitherStores, ADamagedPacketIsSkippedAndCountedWhenThereAreCrcs) {
    Inspector inspector;
    inspector.use_crcs(true);
    Ring ring{GetParam(), &inspector};
    for (const uint32_t number : {1, 2, 3}) push(ring.writer, numbered_packet(number));
    ring.writer.flush();
    ring.memory->records[record_size(numbered_packet(1).size()) + 40] ^= 1;
    EXPECT_EQ(ring.read_all(), (std::vector{numbered_packet(1), numbered_packet(3)}));
    Tally tally;
    inspector.report(tally);
    EXPECT_EQ(tally["rx_drop_bad_vcrc"], 1U);
    EXPECT_FALSE(ring.broken);
}

TEST(RecordRing, ImpossibleIndicesBreakIt) {
    Ring overrun;
    overrun.memory->produced = RingMemory::capacity + 16;
    EXPECT_FALSE(overrun.reader.has_packets());
    EXPECT_TRUE(overrun.broken);

    Ring ahead;
    ahead.memory->consumed = 16;
    while (push(ahead.writer, numbered_packet(1))) continue;
    EXPECT_TRUE(ahead.broken);
}

TEST(RecordRing, WhateverIsScribbledPacketsStayInsideIt) {
    unsigned breaks = 0;
    for (unsigned seed = 0; seed < 200; ++seed) {
        std::mt19937 random{seed};
        Ring ring;
        for (uint32_t number = 0; number < 20; ++number) push(ring.writer, numbered_packet(number));
        ring.writer.flush();
        for (int i = 0; i < 200; ++i) ring.memory->records[random() % 2048] = uint8_t(random());
        if (seed % 2 == 0) ring.memory->produced = random() % RingMemory::capacity;
        auto check = [&](Bytes packet) {
            EXPECT_GE(packet.size(), min_packet_size);
            EXPECT_LE(packet.size() + crcs_size, max_packet_size);
            EXPECT_LE(packet.data() + packet.size(), ring.memory->records.end());
            return Verdict::more;
        };
        if (ring.reader.has_packets()) ring.reader.drain(check);
        breaks += unsigned(ring.broken);
    }
    EXPECT_GT(breaks, 100U);
}

}  // namespace
}  // namespace ipath::test
