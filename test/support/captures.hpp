#pragma once

#include <chrono>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "ipath/ipath_pmd/wire/headers.hpp"

// Other implementations' packets, from $IPATH_SHARED/captures (by default ../shared/captures).
namespace ipath::test {

struct CapturedFrame {
    // From an ERF file, the LRH through the VCRC. From any other, the record as it is.
    std::vector<uint8_t> bytes;
    // The ERF interface, which tells the two directions of a cable apart.
    unsigned side = 0;
    std::chrono::microseconds time{};

    // An InfiniBand frame without its CRCs, as parse_packet takes it.
    [[nodiscard]] Bytes packet() const { return Bytes{bytes}.first(bytes.size() - crcs_size); }
};

// `name` is absolute, or relative to the captures: "public/infiniband.pcap". Wireshark's frame N is [N - 1].
std::vector<CapturedFrame> read_capture(const std::string& name);

std::string capture_path(const std::string& name);

// The names of the captures in a folder such as "ib" or "roce", sorted.
std::vector<std::string> captures_in(const std::string& folder);

// Skips the running test if the captures are absent, or fails it when CI=true. Returns whether to go on:
//     if (!have_captures()) return;
[[nodiscard]] bool have_captures();

// The same, as a fixture.
class CaptureTest : public testing::Test {
protected:
    void SetUp() override { std::ignore = have_captures(); }
};

}  // namespace ipath::test
