#pragma once

#include "ipath/core/dpdk.hpp"
#include "ipath/ipath_pmd/port/port.hpp"

// A UD queue pair that takes and gives bursts of mbufs, with no work requests or completions.
//
// A payload is a four-byte tag (IPoIB's header) and a body. The tag travels beside the mbuf, so that sending
// never writes to a packet, and the body lies `frame_header` bytes into the mbuf's data, so that an ethdev
// has its Ethernet header in front of it.
namespace ipath {

using PayloadTag = std::array<uint8_t, 4>;

// An address handle with a remote QP. Whoever publishes one to workers ends it with ControlLoop::retire(),
// before its channel; the channel sees to sends that hardware still holds. Any port event makes it stale.
class Destination : Pinned {
public:
    virtual ~Destination() = default;
};

struct Departure {
    const Destination* to;
    PayloadTag tag;
};

struct Arrival {
    PayloadTag tag;
    Lid source;
    bool multicast;
};

// Whether a port that offloads_checksums() fills in this packet's: TCP's or UDP's over IPv4, and the
// header's.
inline bool has_offloadable_checksums(const rte_mbuf* packet) {
    return (packet->ol_flags & RTE_MBUF_F_TX_IPV4) != 0 && (packet->ol_flags & RTE_MBUF_F_TX_L4_MASK) != 0;
}

// Its calls are made inside a Pass or a Claim of its queue's gate.
class DatagramSender : Pinned {
public:
    virtual ~DatagramSender() = default;

    // Takes up to max_burst packets, each at least `frame_header` long, and stops early only when the link is
    // full or the channel inactive. What it takes is sent or counted, and freed now or later.
    virtual size_t send(Burst packets, const Departure* departures) = 0;
};

class DatagramReceiver : Pinned {
public:
    virtual ~DatagramReceiver() = default;

    // Gives up to max_burst packets, chained if the pool's mbufs are small. The frame header is unwritten.
    virtual size_t receive(Burst room, Arrival* arrivals) = 0;
};

struct DatagramOptions {
    struct Receive {
        Gate* gate;
        rte_mempool* pool;
    };
    struct Send {
        Gate* gate;
        int socket = SOCKET_ID_ANY;
    };

    std::vector<Receive> receive_queues;  // Traffic is spread over them by inet::flow_hash.
    std::vector<Send> send_queues;
    uint16_t frame_header = 0;
    uint16_t mbuf_port = RTE_MBUF_PORT_INVALID;

    // Called on the control lcore with the bodies that took the control path, which ARP and ND usually do,
    // whether or not any queue is polled. They may arrive in bursts as well.
    std::function<void(const Arrival&, Bytes body)> control_received;
};

// Everything here but the queues' own calls belongs to the control lcore.
class DatagramChannel : Pinned {
public:
    virtual ~DatagramChannel() = default;

    // The same for as long as the channel lives.
    [[nodiscard]] virtual Qpn qpn() const = 0;
    [[nodiscard]] virtual DatagramSender& sender(size_t queue) = 0;
    [[nodiscard]] virtual DatagramReceiver& receiver(size_t queue) = 0;

    // Takes the QP to RTS with these keys. With the keys that it already has, nothing is disturbed.
    virtual void activate(uint16_t pkey_index, Qkey qkey) = 0;
    // Takes it back to Reset, after a bounded wait for sends under way. Groups stay attached.
    virtual void deactivate() = 0;

    // Receives a group's packets, less our own, while the result lives. Telling the SA is the caller's job.
    virtual Subscription attach(const Gid& mgid, Lid mlid) = 0;

    // For an active channel, whose keys it uses. Qpn::multicast needs a GRH.
    virtual std::unique_ptr<Destination> make_destination(const AddressVector& path, Qpn qpn) = 0;
    virtual void send_control(const Destination& to, PayloadTag tag, Bytes body) = 0;

    // Adds its drops, as rx_drop_NAME and tx_drop_NAME.
    virtual void report(Tally& tally) const = 0;
};

}  // namespace ipath
