#pragma once

#include "ipath/ipath_pmd/port/datagram_channel.hpp"
#include "ipath/ipath_pmd/port/verbs.hpp"

// RC queue pairs that take and give bursts of mbufs, with no work requests or completions. A message is a tag
// and a body, placed as on a DatagramChannel, and a transmitted mbuf is never written.
namespace ipath {

// An RC QP that only sends or only receives. It starts in Reset, and control takes it through Init and RTR to
// RTS with modify(), as any other. It raises IBV_EVENT_COMM_EST for data that comes in RTR, and
// IBV_EVENT_QP_FATAL when it fails for any reason, after which it holds no mbuf.
//
// With a retry_cnt of 0, which RFC 4755 advises, nothing is sent twice, whatever rnr_retry says. That is the
// fast path: the software HCA then frees each mbuf as soon as it is on the link.
//
// Whoever publishes one to workers ends it with ControlLoop::retire(), before its channel.
class Connection : public QueuePairControl {
public:
    // Changes whenever a message is sent or received, so two equal readings mean that it was idle.
    [[nodiscard]] virtual uint32_t activity() const = 0;
    // Whether all that finished bursts gave it has been acknowledged or dropped.
    [[nodiscard]] virtual bool is_drained() const = 0;
};

struct ConnectedDeparture {
    const Connection* to;  // One that was opened for this send queue.
    PayloadTag tag;
};

// Its calls are made inside a Pass or a Claim of its queue's gate.
class ConnectedSender : Pinned {
public:
    virtual ~ConnectedSender() = default;

    // Takes up to max_burst packets, each at least `frame_header` long, and stops early only when the link is
    // full. What it takes is sent or counted, and freed now or later: a packet for a connection that is not
    // in RTS, or whose backlog is full, is a counted drop.
    //
    // An empty burst sees to acknowledgements, backlogs and timers. If no burst comes for a few milliseconds
    // while there are any, control does that instead.
    virtual size_t send(Burst packets, const ConnectedDeparture* departures) = 0;
};

struct ConnectedOptions {
    static constexpr uint32_t largest_message = 65524;

    std::vector<DatagramOptions::Receive> receive_queues;
    std::vector<DatagramOptions::Send> send_queues;
    uint16_t frame_header = 0;
    uint16_t mbuf_port = RTE_MBUF_PORT_INVALID;
    // With the tag. A longer one is a counted drop when sent, and ends its connection when received.
    uint32_t max_message = largest_message;
    // The most packets that one connection holds. Each costs it 24 bytes, in use or not.
    uint32_t backlog = 64;

    // Throws a SetupError for a size that is out of range.
    void validate() const;
};

// Everything here but the queues' own calls belongs to the control lcore.
class ConnectedChannel : Pinned {
public:
    virtual ~ConnectedChannel() = default;

    [[nodiscard]] virtual ConnectedSender& sender(size_t queue) = 0;
    // A message that finds no mbuf is acknowledged, and counted as a drop.
    [[nodiscard]] virtual DatagramReceiver& receiver(size_t queue) = 0;

    virtual std::unique_ptr<Connection> open_sending(size_t send_queue) = 0;
    virtual std::unique_ptr<Connection> open_receiving(size_t receive_queue) = 0;

    // Adds its drops, as rx_drop_NAME and tx_drop_NAME, and its retransmissions and NAKs.
    virtual void report(Tally& tally) const = 0;
};

}  // namespace ipath
