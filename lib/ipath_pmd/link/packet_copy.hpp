#pragma once

#include "ipath/core/dpdk.hpp"
#include "ipath/core/vectors.hpp"

// Between mbufs and ring records, at the pace of the fast path.
namespace ipath {

// memcpy, with no call for the sizes at which a call would dominate. It touches no byte outside either range,
// so stale mbuf contents never reach a peer.
template <size_t width = 16>
[[gnu::always_inline]] inline void copy_payload(uint8_t* to, const uint8_t* from, size_t size) {
    if (size - 32 <= 32) [[likely]] {
        copy_blocks<width, 32>(to, from);
        copy_blocks<width, 32>(to + size - 32, from + size - 32);
    } else if (size - 64 <= 64) {
        copy_blocks<width, 64>(to, from);
        copy_blocks<width, 64>(to + size - 64, from + size - 64);
    } else {
        std::memcpy(to, from, size);
    }
}

// Zero for an mbuf with one reference and one segment.
inline uint32_t shared_or_chained(const rte_mbuf* packet) {
    static_assert(offsetof(rte_mbuf, nb_segs) == offsetof(rte_mbuf, refcnt) + 2);
    return load<uint32_t>(&packet->refcnt) ^ 0x0001'0001;
}

// Whether a chain holds as many bytes as its pkt_len says.
inline bool is_whole(const rte_mbuf* packet) {
    uint32_t chained = 0;
    for (const rte_mbuf* segment = packet; segment != nullptr; segment = segment->next)
        chained += segment->data_len;
    return chained >= packet->pkt_len;
}

// Frees a burst with one mempool call if its mbufs turn out to be plain ones from one pool.
class BulkFree {
public:
    explicit BulkFree(const rte_mbuf* first) : pool_{first->pool} {}

    void note(const rte_mbuf* packet) {
        unusual_ |= shared_or_chained(packet) |
                    (packet->ol_flags & (RTE_MBUF_F_INDIRECT | RTE_MBUF_F_EXTERNAL)) |
                    (reinterpret_cast<uintptr_t>(packet->pool) ^ reinterpret_cast<uintptr_t>(pool_));
    }

    // Each of them has been noted.
    void free(Burst packets) const {
        if (unusual_ != 0) return rte_pktmbuf_free_bulk(packets.data(), packets.size());
        rte_mempool_put_bulk(pool_, reinterpret_cast<void* const*>(packets.data()), packets.size());
    }

private:
    rte_mempool* pool_;
    uint64_t unusual_ = 0;
};

// Takes raw mbufs from a receive queue's pool, and makes packets of them in a few wide stores.
class MbufSupply {
public:
    MbufSupply(rte_mempool* pool, uint16_t port) : pool_{pool} {
        const uint16_t size = rte_pktmbuf_data_room_size(pool);
        headroom_ = std::min<uint16_t>(RTE_PKTMBUF_HEADROOM, size);
        room_ = size - headroom_;
        const bool external = (rte_pktmbuf_priv_flags(pool) & RTE_PKTMBUF_POOL_F_PINNED_EXT_BUF) != 0;
        rearm_ = {.data_off = headroom_, .port = port, .ol_flags = external ? RTE_MBUF_F_EXTERNAL : 0};
    }

    [[nodiscard]] rte_mempool* pool() const { return pool_; }
    // The bytes that one mbuf holds.
    [[nodiscard]] uint32_t room() const { return room_; }

    // The front of `room`, filled: all of it, unless the pool is nearly empty.
    [[nodiscard]] Burst take(Burst room) const {
        while (!room.empty() &&
               rte_mempool_get_bulk(pool_, reinterpret_cast<void**>(room.data()), room.size()) != 0)
            room = room.first(room.size() / 2);
        return room;
    }
    // For mbufs that were taken and have no chain.
    void give_back(Burst unused) const {
        if (!unused.empty())
            rte_mempool_put_bulk(pool_, reinterpret_cast<void* const*>(unused.data()), unused.size());
    }

    // Makes it a packet of `size` unwritten bytes, and returns where they go.
    template <size_t width = 16>
    uint8_t* arm(rte_mbuf* packet, uint32_t size) const {
        auto* data = static_cast<uint8_t*>(packet->buf_addr) + headroom_;
        // The third word is packet_type and pkt_len; the fourth is data_len, vlan_tci and hash.rss.
        Block<width>{load<uint64_t>(&rearm_), rearm_.ol_flags, uint64_t{size} << 32, size}.store(
            &packet->data_off);
        return data;
    }

private:
    struct Rearm {
        uint16_t data_off;
        uint16_t refcnt = 1;
        uint16_t nb_segs = 1;
        uint16_t port;
        uint64_t ol_flags;
    };
    static_assert(offsetof(rte_mbuf, ol_flags) - offsetof(rte_mbuf, data_off) == offsetof(Rearm, ol_flags));
    static_assert(offsetof(rte_mbuf, packet_type) - offsetof(rte_mbuf, data_off) == sizeof(Rearm));
    static_assert(offsetof(rte_mbuf, pkt_len) == offsetof(rte_mbuf, packet_type) + 4);
    static_assert(offsetof(rte_mbuf, hash) == offsetof(rte_mbuf, data_len) + 4);

    Rearm rearm_;
    rte_mempool* pool_;
    uint16_t headroom_;
    uint32_t room_;
};

}  // namespace ipath
