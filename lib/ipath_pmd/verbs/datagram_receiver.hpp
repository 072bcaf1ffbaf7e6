#pragma once

#include "ipath/ipath_pmd/link/packet_copy.hpp"
#include "ipath/ipath_pmd/port/datagram_channel.hpp"
#include "ipath/ipath_pmd/verbs/pool_registry.hpp"
#include "ipath/ipath_pmd/verbs/queues.hpp"

namespace ipath::verbs {

IPATH_COUNTER_NAMES(ReceiveDrop, bad_size, receive_failed, no_mbuf, queue_full, control_ring_full)
// These lose nothing that we have seen and that was meant for us.
IPATH_COUNTER_NAMES(ReceiveEvent, multicast_filtered, waited_for_mbufs, copied, stand_ins)

// Which multicasts are for us. Control publishes a new one for each change.
struct GroupFilter {
    std::vector<Gid> groups;  // Sorted.
    std::vector<Qpn> own_qps;
    PortAttributes port;
};

struct SortedPacket {
    rte_mbuf* packet;
    Arrival arrival;
};

// A receive queue whose packets are sorted into its ring by whoever holds the ingress.
class SortedReceiver final : public DatagramReceiver {
public:
    SortedReceiver(unsigned capacity, int socket) : ring_{capacity, socket} {}
    ~SortedReceiver() override;

    size_t receive(Burst room, Arrival* arrivals) override;
    Mailbox<SortedPacket>& ring() { return ring_; }

private:
    Mailbox<SortedPacket> ring_;
};

// The QP that peers send to, which is also receive queue 0. Verbs cannot spread one UD QP over queues, so
// this queue's bursts sort packets into the others, and ARP and ND into control's ring. While nobody polls
// it, control claims its gate and stands in. Every mbuf comes from queue 0's pool.
class Ingress final : public DatagramReceiver {
public:
    Ingress(const Device& device, uint8_t port, const DatagramOptions& options, ibv_mtu max_mtu,
            const std::atomic<const GroupFilter*>& filter);

    size_t receive(Burst room, Arrival* arrivals) override;

    // The rest is for control, which needs no claim of its own.
    [[nodiscard]] const DatagramQp& qp() const { return qp_; }
    DatagramReceiver& queue(size_t index);
    // ARP and ND, each with its frame header.
    DatagramReceiver& for_control() { return for_control_; }
    void report(Tally& tally) const;

    // Returns an errno.
    int start(DatagramKeys keys);
    // Frees every mbuf that the adapter has. What has been sorted can still be received.
    void stop(Instant deadline);

    void fail() { failed_.store(true, std::memory_order_relaxed); }
    // Stands in, if no burst has run since the last call. False if the QP has failed, and needs a restart.
    bool tend(Instant now);

private:
    // What the adapter writes ahead of a body. It leaves the GRH undefined if the packet had none.
    struct Preamble {
        Grh grh;
        PayloadTag tag;
    };
    struct Unusual {
        uint32_t slot;
        uint32_t size;
        unsigned flags;
        Qpn source_qp;
    };

    size_t harvest(Burst room, Arrival* arrivals);
    bool accept_unusual(rte_mbuf* packet, Arrival& arrival, const Unusual& completion);
    void refill();
    void sort();
    void push(SortedReceiver& to, std::span<const SortedPacket> packets, ReceiveDrop if_full);
    void read_notifications();

    Gate& gate_;
    const MbufSupply supply_;
    const uint32_t frame_header_;
    const uint32_t depth_;
    const uint32_t first_room_;     // How much of a body fits the mbuf.
    const uint32_t overflow_room_;  // And how much more can arrive.
    const std::atomic<const GroupFilter*>& filter_;
    KeyTable keys_;
    // A message that does not fit its buffers would fail the QP, so each slot has room here for the rest.
    std::optional<RegisteredBuffer> overflow_;
    Handle<ibv_comp_channel> notifications_;
    DatagramQp qp_;
    std::vector<std::unique_ptr<SortedReceiver>> queues_;
    SortedReceiver for_control_;

    // Control's.
    alignas(cache_line) Subscription watch_;
    uint64_t idle_mark_ = 0;
    bool armed_ = false;  // Nothing has arrived since control last emptied the completion queue.
    Instant retry_refill_ = Instant::max();

    // The gate holder's, and control's while it is closed.
    alignas(cache_line) bool open_ = false;
    std::atomic<bool> failed_{false};
    uint32_t head_ = 0;
    uint32_t tail_ = 0;
    std::vector<rte_mbuf*> posted_;
    Counters<ReceiveDrop> drops_;
    Counters<ReceiveEvent> events_;
    std::array<ibv_recv_wr, max_burst> requests_{};
    std::array<std::array<ibv_sge, 2>, max_burst> pieces_{};
};

}  // namespace ipath::verbs
