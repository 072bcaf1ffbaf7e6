#pragma once

#include <malloc.h>
#include <rte_lcore.h>
#include <rte_malloc.h>

namespace ipath::bench {

// What has been taken from the C library's heap and from DPDK's.
inline double mebibytes_allocated() {
    rte_malloc_socket_stats dpdk{};
    rte_malloc_get_socket_stats(int(rte_socket_id()), &dpdk);
    const struct mallinfo2 heap = mallinfo2();
    return double(heap.uordblks + heap.hblkhd + dpdk.heap_allocsz_bytes) / (1 << 20);
}

}  // namespace ipath::bench
