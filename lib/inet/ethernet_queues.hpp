#pragma once

#include "ipath/inet/ethernet_trunk.hpp"
#include "ipath/inet/interface.hpp"
#include "ipath/inet/ip.hpp"
#include "ipath/inet/neighbor_sender.hpp"

// The data path of an Ethernet interface. Control makes and ends the queues.
namespace ipath::inet {

// A MAC as the first six bytes of a word that no special target equals.
inline Target mac_target(const MacAddress& mac) {
    return std::bit_cast<Target>(
        std::array<uint8_t, 8>{mac[0], mac[1], mac[2], mac[3], mac[4], mac[5], 0xff, 0xff});
}

// How the table of joined groups spells a MAC.
inline IpAddress group_key(const MacAddress& mac) { return IpAddress::from_halves(0, mac_target(mac)); }

IPATH_COUNTER_NAMES(EthernetRxDrop, runt, other_host, unjoined_group, unknown_ether_type, resolver_busy,
                    unknown_vlan, vlan_busy)

class EthernetRxQueue final : public RxQueue {
public:
    // `resolution` is given each ARP or ND frame, with its EtherType, on the control lcore.
    // A VLAN's queue has an inbox, which the untagged one fills.
    EthernetRxQueue(EthernetTrunk& trunk, uint16_t queue, Mailbox<rte_mbuf*>* inbox,
                    const AdjacencyTable& groups, PuntQueue::Handler resolution);

    size_t receive(Burst room) override;
    void report(Tally& tally) const;

private:
    bool admit_unusual(rte_mbuf* frame);
    bool untag(rte_mbuf* frame);
    bool drop(rte_mbuf* frame, EthernetRxDrop reason);

    std::unique_ptr<Gate> inbox_gate_;
    Gate& gate_;
    Mailbox<rte_mbuf*>* inbox_;
    uint16_t port_;
    uint16_t queue_;
    Target own_;
    Counter packets_;
    Counter bytes_;
    const EthernetTrunk& trunk_;
    const AdjacencyTable& groups_;

    Counters<EthernetRxDrop> drops_;
    PuntQueue punted_;
};

IPATH_COUNTER_NAMES(EthernetTxDrop, too_long, no_mbuf, cannot_linearize)

// Frames packets for one device queue: a TransmitLink.
class EthernetFramer : Pinned {
public:
    // A `vlan` of 0 is untagged.
    EthernetFramer(const EthernetTrunk& trunk, uint16_t queue, uint16_t vlan, uint32_t mtu);

    static bool key(const rte_mbuf* packet, IpAddress& key);
    static Target implied_target(IpAddress key);
    class Stager : Pinned {
    public:
        explicit Stager(EthernetFramer& framer) : framer_{framer} {}
        ~Stager() { framer_.staged_bytes_ += bytes_; }
        bool operator()(size_t slot, rte_mbuf* packet, Target target);

    private:
        EthernetFramer& framer_;
        uint64_t bytes_ = 0;
    };
    Stager stager() { return Stager{*this}; }
    size_t flush(Burst frames);
    bool divert(rte_mbuf* packet, Target target);

    // For untagged frames with room for a tag. What the device refuses is untagged again.
    [[nodiscard]] size_t transmit(Burst frames) const;
    [[nodiscard]] uint32_t mtu() const { return mtu_; }
    void report(Tally& tally) const;

private:
    [[nodiscard]] size_t transmit_tagged(Burst frames) const;
    bool pad(size_t slot, rte_mbuf* packet);
    void unstage(Burst frames, size_t first);
    bool drop(rte_mbuf* packet, EthernetTxDrop reason);

    uint16_t port_;
    uint16_t queue_;
    uint16_t max_segments_;
    uint16_t vlan_;
    uint16_t headroom_;
    uint32_t mtu_;
    std::array<uint64_t, 2> source_and_type_;  // The header's last eight bytes, for IPv4 and for IPv6.
    uint64_t staged_bytes_ = 0;
    uint64_t padded_slots_ = 0;
    Counter packets_;
    Counter bytes_;
    std::array<uint8_t, max_burst> padding_{};
    rte_mempool* pool_;
    Counters<EthernetTxDrop> drops_;
};

class EthernetTxQueue final : public TxQueue {
public:
    EthernetTxQueue(EthernetTrunk& trunk, uint16_t queue, uint16_t vlan, uint32_t mtu,
                    const AdjacencyTable& table, HoldOptions hold);
    ~EthernetTxQueue() override;

    size_t send(Burst packets, const Adjacency* const* next_hops) override;
    uint32_t mtu_towards(const rte_mbuf* /*packet*/, const Adjacency* /*next_hop*/) override {
        return framer_.mtu();
    }

    // These three are control's. A whole frame leaves ahead of the next burst; false if too many are waiting.
    bool post(Owned<rte_mbuf> frame);
    void set_link_up(bool up) { up_.store(up, std::memory_order_relaxed); }
    void report(Tally& tally) const;

private:
    [[nodiscard]] bool has_posted() const { return posted_.get() != posted_sent_.get(); }
    void send_posted();

    Gate& gate_;
    bool needs_empty_bursts_;
    std::atomic<bool> up_{false};
    Counter posted_;
    Counter posted_sent_;
    EthernetFramer framer_;
    NeighborSender<EthernetFramer> sender_;
    Mailbox<rte_mbuf*> outbox_;
    rte_mbuf* next_posted_ = nullptr;  // Out of the outbox, and refused by the device so far.
    IdleWatch idle_watch_;
    Subscription poller_;
};

}  // namespace ipath::inet
