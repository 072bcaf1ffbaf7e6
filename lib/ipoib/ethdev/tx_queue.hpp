#pragma once

#include <rte_ethdev.h>

#include "ipath/inet/neighbor_sender.hpp"
#include "ipath/ipoib/ethdev/frame_link.hpp"
#include "ipath/ipoib/ethdev/offloads.hpp"

namespace ipoib::ethdev {

// Sends the application's Ethernet frames. Every call but burst() is control's.
class TxQueue : Pinned {
public:
    static constexpr uint64_t checksum_offloads =
        RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_TCP_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
    static constexpr uint64_t offloads = checksum_offloads | RTE_ETH_TX_OFFLOAD_TCP_TSO |
                                         RTE_ETH_TX_OFFLOAD_MULTI_SEGS | RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;

    // `segment_pool` is Segmenter's, or null without RTE_ETH_TX_OFFLOAD_TCP_TSO.
    TxQueue(Engine& engine, size_t index, uint64_t offloads, rte_mempool* segment_pool,
            const Arguments& arguments, Translator& translator);

    // rte_eth_tx_burst().
    static uint16_t burst(void* queue, rte_mbuf** frames, uint16_t count);

    [[nodiscard]] Gate& gate() const { return link_.gate(); }
    // Drops what it has accepted and not sent. No burst may run.
    void discard();

    [[nodiscard]] const Traffic& traffic() const { return link_.traffic(); }
    void report(Tally& tally) const;

private:
    size_t send(Burst frames);
    size_t send_with_offloads(Burst frames);
    bool send_segments();
    void send_segments_if_idle(Instant now);

    const bool has_offloads_;
    const bool adapter_sums_;  // Which it does for datagrams only.
    FrameLink link_;
    inet::NeighborSender<FrameLink> sender_;
    OnSocket<Segmenter> segmenter_;
    inet::IdleWatch idle_watch_;
    Subscription poller_;
};

}  // namespace ipoib::ethdev
