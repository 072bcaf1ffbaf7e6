#pragma once

#include <map>
#include <utility>
#include <vector>

#include "ipath/inet/ip.hpp"

// UDP packets that prove themselves. Each has a sequence number and a time, and the rest of its body follows
// from those, its addresses and its size.
namespace soak {

using ipath::inet::IpAddress;

struct Flow {
    auto operator<=>(const Flow&) const = default;

    IpAddress source;
    IpAddress destination;
    uint16_t longest;  // Of its IP packets. It is also the UDP port.
};

struct Label {
    uint64_t sequence;
    uint64_t sent;  // On the clock of now().
};

// Microseconds of CLOCK_MONOTONIC, which all processes share.
uint64_t now();

inline constexpr size_t shortest_packet = 72;

// Replaces `frame` with an Ethernet frame, to no particular MAC, whose IP packet has `size` bytes.
void write_frame(std::vector<uint8_t>& frame, const Flow& flow, const Label& label, size_t size);

// Judges all that one host receives.
class Verifier {
public:
    Verifier(std::vector<IpAddress> own, std::vector<IpAddress> groups);

    // What is wrong with the frame, starting with "corrupt", "misdelivered" or "duplicate". Empty if nothing.
    std::string judge(ipath::Bytes frame);

    // JSON: totals, and for each flow the time at which the last packet was sent
    // that ended a long run with no loss.
    [[nodiscard]] std::string report() const;

private:
    struct History {
        std::array<uint64_t, 4096> seen{};  // By the sequence number's low bits.
        uint64_t next = 0;
        uint64_t run = 0;
        uint64_t flowing_at = 0;
    };

    [[nodiscard]] bool is_for_us(const Flow& flow) const;
    bool is_new(const Flow& flow, const Label& label);

    std::vector<IpAddress> own_;
    std::vector<IpAddress> groups_;
    std::map<Flow, History> histories_;
    std::vector<uint8_t> expected_;
    uint64_t packets_ = 0;
    uint64_t bytes_ = 0;
};

}  // namespace soak
