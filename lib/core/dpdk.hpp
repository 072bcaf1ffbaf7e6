#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include <rte_mbuf.h>
#include <rte_ring.h>

#include "ipath/core/bytes.hpp"
#include "ipath/core/pinned.hpp"

namespace ipath {

using Burst = std::span<rte_mbuf*>;

// The most packets that one call of an inner layer handles. Public burst calls take any number.
inline constexpr size_t max_burst = 64;

struct DpdkFree {
    void operator()(rte_mempool* pool) const { rte_mempool_free(pool); }
    void operator()(rte_ring* ring) const { rte_ring_free(ring); }
    void operator()(rte_mbuf* packet) const { rte_pktmbuf_free(packet); }
};
template <class T>
using Owned = std::unique_ptr<T, DpdkFree>;

// EAL, for a program's main(). Everything that uses DPDK ends before it does.
class Eal : Pinned {
public:
    // Takes EAL's options out of argc and argv, leaving the program's name and what follows "--".
    Eal(int& argc, char**& argv);
    ~Eal();
};

// A name for a DPDK object that no other in this process has.
std::string unique_name(std::string_view stem);

Owned<rte_mempool> make_pool(std::string_view stem, unsigned mbufs, uint16_t frame_room, int socket);
Owned<rte_ring> make_ring(unsigned capacity, unsigned element_size, int socket, unsigned flags);

// A copy of `bytes`, chained if need be, or null if the pool is empty.
Owned<rte_mbuf> make_packet(rte_mempool* pool, Bytes bytes);

// Adds `bytes` to the end of a packet, chaining from `pool` as needed. False if the pool ran out.
bool append(rte_mbuf* packet, rte_mempool* pool, Bytes bytes);

// Fills `to` from a chain, starting `offset` bytes in. False if the chain is too short.
bool gather(const rte_mbuf* packet, size_t offset, MutableBytes to);

inline MutableBytes first_segment(const rte_mbuf* packet) {
    return {rte_pktmbuf_mtod(packet, uint8_t*), packet->data_len};
}

// A bounded rte_ring of plain values, from one lcore to one other.
template <class T>
class Mailbox {
public:
    static_assert(std::is_trivially_copyable_v<T> && sizeof(T) % 4 == 0);

    explicit Mailbox(unsigned capacity, int socket = SOCKET_ID_ANY)
        : ring_{make_ring(capacity, sizeof(T), socket, RING_F_SP_ENQ | RING_F_SC_DEQ)} {}

    [[nodiscard]] bool push(const T& value) { return push(std::span{&value, 1}) == 1; }
    [[nodiscard]] size_t push(std::span<const T> values) {
        return rte_ring_sp_enqueue_burst_elem(ring_.get(), values.data(), sizeof(T), values.size(), nullptr);
    }
    [[nodiscard]] bool pop(T& value) { return !pop(std::span{&value, 1}).empty(); }
    // The part of `room` that was filled.
    [[nodiscard]] std::span<T> pop(std::span<T> room) {
        return room.first(
            rte_ring_sc_dequeue_burst_elem(ring_.get(), room.data(), sizeof(T), room.size(), nullptr));
    }
    [[nodiscard]] bool empty() const { return rte_ring_empty(ring_.get()) != 0; }

private:
    Owned<rte_ring> ring_;
};

}  // namespace ipath
