#pragma once

#include <rte_ethdev.h>

#include "ipath/ipoib/datapath.hpp"
#include "ipath/ipoib/ethdev/aliases.hpp"

namespace ipoib::ethdev {

// Gives the link's packets Ethernet headers. Every call but burst() is control's.
class RxQueue : Pinned {
public:
    static constexpr uint32_t least_room = 128;
    static constexpr uint64_t offloads =
        RTE_ETH_RX_OFFLOAD_CHECKSUM | RTE_ETH_RX_OFFLOAD_RSS_HASH | RTE_ETH_RX_OFFLOAD_SCATTER;
    static constexpr std::array<uint32_t, 10> packet_types{RTE_PTYPE_L2_ETHER,
                                                           RTE_PTYPE_L2_ETHER_ARP,
                                                           RTE_PTYPE_L3_IPV4_EXT_UNKNOWN,
                                                           RTE_PTYPE_L3_IPV6_EXT_UNKNOWN,
                                                           RTE_PTYPE_L4_TCP,
                                                           RTE_PTYPE_L4_UDP,
                                                           RTE_PTYPE_L4_SCTP,
                                                           RTE_PTYPE_L4_ICMP,
                                                           RTE_PTYPE_L4_FRAG,
                                                           RTE_PTYPE_UNKNOWN};

    RxQueue(Engine& engine, size_t index, const QueueSettings& settings, const Aliases& aliases);
    ~RxQueue() { discard(); }

    // rte_eth_rx_burst().
    static uint16_t burst(void* queue, rte_mbuf** room, uint16_t size);

    [[nodiscard]] Gate& gate() const { return receiver_.gate(); }
    void follow(const Settings& settings, uint32_t link_mtu);
    // Queues a frame of control's own making, ahead of the link's.
    void inject(Bytes frame);
    // Frees what was injected and never read. No burst may run.
    void discard();

    [[nodiscard]] const Traffic& traffic() const { return receiver_.traffic(); }
    void report(Tally& tally) const;

private:
    size_t receive(Burst room);
    bool frame_other(rte_mbuf* packet, const Arrival& arrival);
    bool squeeze(rte_mbuf* packet) const;
    size_t take_injected(Burst room);

    Receiver receiver_;
    const Aliases::Sources& sources_;
    const uint64_t offloads_;
    std::atomic<uint64_t> mac_{0};
    std::atomic<uint32_t> max_size_{0};  // As the channel gives them.
    std::atomic<uint32_t> link_size_{0};
    Mailbox<rte_mbuf*> injected_;
    rte_mempool* const pool_;
    const uint16_t port_id_;
    uint64_t not_injected_ = 0;
};

}  // namespace ipoib::ethdev
