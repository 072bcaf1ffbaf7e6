#pragma once

#include "ipath/ipoib/ethdev/mac.hpp"

// What an adapter would do, done in software. The calls take Ethernet frames, and accept any bytes.
namespace ipoib::ethdev {

// Gives received frames their hash, checksum verdicts and header lengths, as RTE_ETH_RX_OFFLOAD_* bits ask.
void apply_rx_offloads(Burst frames, uint64_t offloads);

// Writes the checksums that RTE_MBUF_F_TX_* bits ask for. Doing it twice does no harm.
void write_checksums(rte_mbuf* frame, uint64_t flags);

// Cuts TCP over IPv4 to size, and keeps the pieces until the link takes them. It belongs to a transmit queue.
class Segmenter : Pinned {
public:
    static constexpr size_t max_segments = 1024;
    enum class Outcome : uint8_t { done, no_mbufs, impossible };

    static Owned<rte_mempool> make_pool(int socket);
    // The pool outlives the channel, which may free what it has sent later.
    explicit Segmenter(rte_mempool* pool) : pool_{pool} {}
    ~Segmenter() { discard(); }

    static bool is_needed(const rte_mbuf* frame) {
        return (frame->ol_flags & RTE_MBUF_F_TX_TCP_SEG) != 0 &&
               frame->pkt_len > headers_of(frame) + frame->tso_segsz;
    }
    // While none are pending. It takes the frame only if it is done.
    Outcome cut(rte_mbuf* frame);

    [[nodiscard]] Burst pending() { return Burst{segments_}.subspan(next_, left_); }
    // From any lcore.
    [[nodiscard]] bool has_pending() const { return left_.load(std::memory_order_relaxed) != 0; }
    void sent(size_t count) {
        next_ += count;
        left_.store(left_ - count, std::memory_order_relaxed);
    }
    // Says how many it freed.
    size_t discard();

private:
    static uint32_t headers_of(const rte_mbuf* frame) {
        return frame->l2_len + frame->l3_len + frame->l4_len;
    }

    rte_mempool* pool_;
    size_t next_ = 0;
    std::atomic<size_t> left_{0};
    std::array<rte_mbuf*, max_segments> segments_{};
};

}  // namespace ipoib::ethdev
