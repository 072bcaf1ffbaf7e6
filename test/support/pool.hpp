#pragma once

#include <gtest/gtest.h>

#include "ipath/core/dpdk.hpp"

namespace ipath::test {

// A pool that fails the test if an mbuf is still out when it ends.
class Pool : Pinned {
public:
    explicit Pool(unsigned mbufs = 4095, uint16_t frame_room = RTE_MBUF_DEFAULT_DATAROOM)
        : pool_{make_pool("test", mbufs, frame_room, SOCKET_ID_ANY)} {}
    ~Pool() { EXPECT_EQ(rte_mempool_in_use_count(get()), 0U) << "mbufs leaked"; }

    [[nodiscard]] rte_mempool* get() const { return pool_.get(); }
    [[nodiscard]] rte_mbuf* packet(Bytes bytes) const { return make_packet(get(), bytes).release(); }

private:
    Owned<rte_mempool> pool_;
};

inline std::vector<uint8_t> contents(const rte_mbuf* packet) {
    std::vector<uint8_t> bytes(packet->pkt_len);
    EXPECT_TRUE(gather(packet, 0, bytes));
    return bytes;
}

}  // namespace ipath::test
