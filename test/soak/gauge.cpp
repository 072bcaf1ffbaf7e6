// A plug-in for EAL's -d, with which any DPDK program tells by telemetry what it has allocated.

#include <malloc.h>
#include <rte_lcore.h>
#include <rte_malloc.h>
#include <rte_mempool.h>
#include <rte_telemetry.h>

namespace {

int tell_holdings(const char* /*command*/, const char* /*parameters*/, rte_tel_data* reply) {
    const auto heap = mallinfo2();
    size_t dpdk_heap = 0;
    for (unsigned index = 0; index < rte_socket_count(); ++index) {
        rte_malloc_socket_stats stats{};
        rte_malloc_get_socket_stats(rte_socket_id_by_idx(index), &stats);
        dpdk_heap += stats.heap_allocsz_bytes;
    }
    unsigned mbufs = 0;
    rte_mempool_walk(
        [](rte_mempool* pool, void* sum) { *static_cast<unsigned*>(sum) += rte_mempool_in_use_count(pool); },
        &mbufs);

    rte_tel_data_start_dict(reply);
    rte_tel_data_add_dict_int(reply, "heap", int((heap.uordblks + heap.hblkhd) / 1024));
    rte_tel_data_add_dict_int(reply, "DPDK_heap", int(dpdk_heap / 1024));
    rte_tel_data_add_dict_int(reply, "mbufs", int(mbufs));
    return 0;
}

RTE_INIT(register_command) {
    rte_telemetry_register_cmd("/soak/holdings", tell_holdings,
                               "Returns KiB and mbufs in use. No parameters");
}

}  // namespace
