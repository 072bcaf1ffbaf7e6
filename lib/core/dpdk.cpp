// DPDK 24.11 declares this outside its header's extern "C". The first declaration decides the linkage.
extern "C" struct rte_ring* rte_ring_create_elem(const char*, unsigned, unsigned, int, unsigned);

#include "ipath/core/dpdk.hpp"

#include <algorithm>
#include <atomic>

#include <fmt/core.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <unistd.h>

#include "ipath/core/error.hpp"
#include "ipath/core/ethernet_quirks.hpp"

namespace ipath {
namespace {
constexpr const char* more_memory = "reserve more hugepages, or raise EAL's -m";

// Without hugepages, a mempool gives an mbuf of over half a page a page to itself, so that the headers of all
// its packets compete for a few cache sets. Mbufs just larger than a page are packed, and so staggered.
uint16_t padding_for(uint16_t frame_room) {
    const size_t page = getpagesize();
    const size_t size = sizeof(rte_mbuf) + RTE_PKTMBUF_HEADROOM + frame_room;
    if (rte_eal_has_hugepages() != 0 || size <= page / 2 || size >= page) return 0;
    return round_up(page - size, RTE_CACHE_LINE_SIZE);
}

}  // namespace

Eal::Eal(int& argc, char**& argv) {
    const int parsed = rte_eal_init(argc, argv);
    if (parsed < 0)
        throw SetupError::from_errno(rte_errno, "start DPDK",
                                     "see EAL's lines above; without hugepages, pass --no-huge -m 256");
    argc -= parsed;
    argv += parsed;
}

Eal::~Eal() {
    if (!EthernetQuirks::eal_cleanup_would_crash) {
        rte_eal_cleanup();
        return;
    }
    // The end of the process does the rest.
    uint16_t port = 0;
    RTE_ETH_FOREACH_DEV(port) rte_eth_dev_close(port);
}

std::string unique_name(std::string_view stem) {
    static std::atomic<unsigned> serial;
    return fmt::format("{:.14}_{}", stem, serial++);
}

Owned<rte_mempool> make_pool(std::string_view stem, unsigned mbufs, uint16_t frame_room, int socket) {
    const unsigned cache = std::min(256U, mbufs / 8);
    if (auto* pool = rte_pktmbuf_pool_create(unique_name(stem).c_str(), mbufs, cache, padding_for(frame_room),
                                             frame_room + RTE_PKTMBUF_HEADROOM, socket))
        return Owned<rte_mempool>{pool};
    throw SetupError::from_errno(
        rte_errno, fmt::format("create {} mbufs of {} bytes for {}", mbufs, frame_room, stem), more_memory);
}

Owned<rte_ring> make_ring(unsigned capacity, unsigned element_size, int socket, unsigned flags) {
    if (auto* ring = rte_ring_create_elem(unique_name("ipath").c_str(), element_size, capacity, socket,
                                          flags | RING_F_EXACT_SZ))
        return Owned<rte_ring>{ring};
    throw SetupError::from_errno(rte_errno, fmt::format("create a ring of {} entries", capacity),
                                 more_memory);
}

Owned<rte_mbuf> make_packet(rte_mempool* pool, Bytes bytes) {
    Owned<rte_mbuf> packet{rte_pktmbuf_alloc(pool)};
    if (packet && !append(packet.get(), pool, bytes)) packet.reset();
    return packet;
}

bool append(rte_mbuf* packet, rte_mempool* pool, Bytes bytes) {
    rte_mbuf* last = rte_pktmbuf_lastseg(packet);
    for (;;) {
        const size_t part = std::min<size_t>(bytes.size(), rte_pktmbuf_tailroom(last));
        std::copy_n(bytes.data(), part, rte_pktmbuf_mtod_offset(last, uint8_t*, last->data_len));
        last->data_len += part;
        packet->pkt_len += part;
        bytes = bytes.subspan(part);
        if (bytes.empty()) return true;
        last->next = rte_pktmbuf_alloc(pool);
        if (last->next == nullptr) return false;
        last = last->next;
        ++packet->nb_segs;
    }
}

bool gather(const rte_mbuf* packet, size_t offset, MutableBytes to) {
    for (; packet != nullptr && !to.empty(); packet = packet->next) {
        const size_t skipped = std::min<size_t>(offset, packet->data_len);
        const size_t part = std::min(to.size(), packet->data_len - skipped);
        std::copy_n(first_segment(packet).data() + skipped, part, to.data());
        offset -= skipped;
        to = to.subspan(part);
    }
    return to.empty();
}

}  // namespace ipath
