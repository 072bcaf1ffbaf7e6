#pragma once

#include <string>
#include <vector>

#include "ipath/core/dpdk.hpp"

namespace ipath::bench {

// Makes frames for a few cycles each, so that it is not what a measurement measures. Like an adapter, it
// leaves a packet's headers fresh in the cache. It writes no payload.
class Generator {
public:
    static constexpr size_t head_size = 64;

    // It repeats the frames of a capture. If `destinations` names a file of packed IP addresses, they take
    // turns to replace the frames' own, which must be zero; only IPv4's header checksum follows. Throws if a
    // file is unfit.
    Generator(const std::string& capture, const std::string& destinations);

    // Fills all of `room` with the caller's new mbufs, or else none of it.
    [[nodiscard]] bool make(rte_mempool* pool, Burst room);

    [[nodiscard]] Bytes destination_mac() const { return Bytes{frames_.front().head}.first(6); }

private:
    struct Frame {
        std::array<uint8_t, head_size> head;
        uint16_t length;
    };

    void address_v4(Burst packets);
    void address_v6(Burst packets);
    const uint8_t* next_destination(size_t size);

    std::vector<Frame> frames_;
    std::vector<uint8_t> destinations_;
    size_t next_frame_ = 0;
    size_t next_destination_ = 0;
};

}  // namespace ipath::bench
