#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ipath/core/clock.hpp"
#include "ipath/core/counters.hpp"
#include "ipath/core/dpdk.hpp"
#include "ipath/core/subscription.hpp"
#include "ipath/inet/address.hpp"

// The native burst API: IP packets in and out, with link headers, ARP and ND taken care of. IPoIB and
// Ethernet both implement it.
namespace ipath::inet {

// What a transmit queue knows of one next hop.
struct Adjacency;

// Keeps a next hop's adjacency in place and resolved. It is made and ended on the control lcore; workers use
// the pointer that get() gives. End it through ControlLoop::retire() if they may still be doing so.
using NeighborHandle = std::shared_ptr<const Adjacency>;

// Each queue is used by one lcore at a time.
class RxQueue : Pinned {
public:
    virtual ~RxQueue() = default;

    // Gives packets that start at their IP header, which is unchecked. packet_type says IPv4 or IPv6
    // (RTE_ETH_IS_IPV4_HDR), and ol_flags has link_multicast_flag if it was not sent to us alone.
    virtual size_t receive(Burst room) = 0;
};

// An ol_flags bit that means nothing else on a received packet.
inline constexpr uint64_t link_multicast_flag = RTE_MBUF_F_LAST_FREE;

class TxQueue : Pinned {
public:
    virtual ~TxQueue() = default;

    // Sends packets that have their whole IP header at the start of the first segment. Packet i goes to
    // next_hops[i], or where that is null, to its own destination: on-link, broadcast or multicast.
    //
    // Returns how many it took; the rest are still the caller's, unchanged, and the link is full or down. A
    // packet for an unresolved neighbour waits in a bounded queue, and leaves ahead of newer ones.
    virtual size_t send(Burst packets, const Adjacency* const* next_hops) = 0;

    // The largest packet that can go where this one would. Ask for one that is longer than the interface's
    // mtu().
    virtual uint32_t mtu_towards(const rte_mbuf* packet, const Adjacency* next_hop) = 0;
};

struct NeighborEntry {
    IpAddress address;
    std::optional<LinkAddress> link_address;
    std::string_view state;
};

// It belongs to the control lcore. Its queues exist for as long as it does.
class Interface : Pinned {
public:
    virtual ~Interface() = default;

    [[nodiscard]] virtual RxQueue& rx_queue(size_t index) = 0;
    [[nodiscard]] virtual TxQueue& tx_queue(size_t index) = 0;
    [[nodiscard]] virtual size_t rx_queue_count() const = 0;
    [[nodiscard]] virtual size_t tx_queue_count() const = 0;

    [[nodiscard]] virtual bool is_up() const = 0;
    // What every destination on the link can take.
    [[nodiscard]] virtual uint32_t mtu() const = 0;
    [[nodiscard]] virtual LinkAddress link_address() const = 0;
    [[nodiscard]] virtual IpAddress link_local_address() const = 0;
    // Called after is_up(), mtu() or either address has changed.
    virtual Subscription on_change(std::function<void()> changed) = 0;

    // The addresses that it answers ARP and ND for, besides the link-local one. New ones are announced.
    virtual void set_addresses(const std::vector<Prefix>& addresses) = 0;
    // Receives an IP multicast group while the result lives.
    virtual Subscription join(const IpAddress& group) = 0;

    virtual NeighborHandle neighbor(const IpAddress& address) = 0;
    // Makes an entry permanent or, with no link address, forgets it.
    virtual void set_neighbor(const IpAddress& address, const std::optional<LinkAddress>& link_address) = 0;
    [[nodiscard]] virtual std::vector<NeighborEntry> neighbors() const = 0;

    // Called on the control lcore for each held packet whose neighbour never answered, before it is freed.
    virtual Subscription on_unreachable(std::function<void(const rte_mbuf* packet)> failed) = 0;

    // Adds rx_packets, rx_bytes, tx_packets, tx_bytes, and every drop as rx_drop_NAME or tx_drop_NAME.
    virtual void report(Tally& tally) const = 0;
};

}  // namespace ipath::inet
