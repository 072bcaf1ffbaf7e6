#pragma once

#include "ipath/ipath_pmd/port/datagram_channel.hpp"
#include "ipath/ipath_pmd/verbs/pool_registry.hpp"
#include "ipath/ipath_pmd/verbs/queues.hpp"

namespace ipath::verbs {

struct VerbsDestination : Destination {
    // As a work request has it. The handle is null if the device refused to make one.
    decltype(ibv_send_wr{}.wr.ud) address{};
};

IPATH_COUNTER_NAMES(SendDrop, too_long, bad_chain, no_address_handle, refused, send_failed, not_completed)

// One send queue of a real adapter's datagram channel, with a QP to itself. It holds each mbuf until the
// adapter has completed it. Only the last request of a burst is signalled.
class Sender final : public DatagramSender {
public:
    static constexpr uint32_t depth = 512;

    Sender(const Device& device, uint8_t port, const DatagramOptions::Send& queue, uint16_t frame_header);

    size_t send(Burst packets, const Departure* departures) override;

    // The rest is for control, which needs no claim of its own.
    [[nodiscard]] const DatagramQp& qp() const { return qp_; }
    // Registered mbufs that hold any payload.
    [[nodiscard]] rte_mempool* spare_pool() const { return spares_.get(); }
    // Requests ever posted, and how many of them the adapter has let go of.
    [[nodiscard]] uint64_t posted() const { return head_.get(); }
    [[nodiscard]] uint64_t completed() const { return tail_.get(); }
    void report(Tally& tally) const;

    // Returns an errno. Until it has succeeded, and while the MTU is 0, send() takes nothing.
    int start(DatagramKeys keys);
    void set_mtu(uint32_t mtu);
    // Waits until `deadline` for the sends under way, and frees every mbuf.
    void stop(Instant deadline);

    void fail() { failed_.store(true, std::memory_order_relaxed); }
    // Frees the mbufs of a queue that has gone quiet. False if the QP has failed or hung, and needs a
    // restart.
    bool tend(Instant now);

private:
    // The tag and seven segments: as many as fit the three blocks that mlx5 needs for `inline_bytes`.
    static constexpr uint32_t most_pieces = 8;
    static constexpr uint32_t inline_bytes = 124;
    using Pieces = std::array<ibv_sge, most_pieces>;

    [[nodiscard]] uint32_t in_flight() const { return uint32_t(head_.get() - tail_.get()); }
    size_t describe(Burst packets, const Departure* departures);
    bool describe_unusual(const rte_mbuf* packet, ibv_send_wr& request);
    DatagramQp::Posted post(Burst described);
    bool copy_or_drop(rte_mbuf* packet, const Departure& departure);
    bool drop(rte_mbuf* packet, SendDrop reason);
    void reap();
    void release(uint64_t until);

    Gate& gate_;
    PoolRegistry& pools_;
    const uint32_t frame_header_;
    const uint32_t max_pieces_;
    const uint64_t checksum_requests_;
    // One for each slot, and a burst more, so that a burst's never wrap.
    RegisteredBuffer tags_;
    Owned<rte_mempool> spares_;
    DatagramQp qp_;

    // Control's.
    alignas(cache_line) bool started_ = false;
    uint32_t link_mtu_ = 0;
    uint64_t seen_head_ = 0;
    uint64_t seen_tail_ = 0;
    Instant next_look_{};
    Instant last_progress_{};

    // The gate holder's, and control's while mtu_ is 0.
    alignas(cache_line) uint32_t mtu_ = 0;
    std::atomic<bool> failed_{false};
    Counter head_;
    Counter tail_;
    // Every mbuf from `plain_from_` on is a lone, direct, unshared one of `usual_pool_`, which has one key.
    rte_mempool* usual_pool_ = nullptr;
    uint32_t usual_key_ = 0;
    uint64_t plain_from_ = 0;
    uint64_t keys_generation_ = 0;
    bool send_failed_ = false;
    Counters<SendDrop> drops_;
    Counter copied_;
    std::array<ibv_send_wr, max_burst> requests_{};
    std::array<Pieces, max_burst> pieces_{};
    std::array<rte_mbuf*, depth> held_{};
};

}  // namespace ipath::verbs
