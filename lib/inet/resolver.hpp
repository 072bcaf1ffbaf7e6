#pragma once

#include "ipath/inet/arp.hpp"
#include "ipath/inet/nd.hpp"
#include "ipath/inet/neighbor_cache.hpp"
#include "ipath/inet/token_bucket.hpp"

namespace ipath::inet {

// The I/O that a resolver has none of. Packets start at their ARP or IPv6 header, and may be lost.
class ResolverLink : public NeighborListener {
public:
    virtual void send_unicast(const LinkAddress& to, EtherType type, Bytes packet) = 0;
    // ARP's group is limited_broadcast.
    virtual void send_multicast(const IpAddress& group, EtherType type, Bytes packet) = 0;
    // Receives a group while the result lives: all-nodes, and our addresses' solicited-node groups.
    virtual Subscription join(const IpAddress& group) = 0;

protected:
    ~ResolverLink() = default;
};

struct ResolverOptions {
    bool router = false;  // Sets the router flag in our advertisements.
    NeighborLimits limits;
    uint32_t answers_per_second = 10'000;
};

IPATH_COUNTER_NAMES(ResolverEvent, received, malformed, address_conflicts, solicitations_sent, answers_sent,
                    answers_limited, announcements_sent)

// ARP and neighbour discovery for one interface, on the control lcore. Its constructor and destructor make no
// call to the link, except to end its subscriptions.
class Resolver : Pinned {
public:
    Resolver(ControlLoop& loop, AdjacencyTable& table, ResolverLink& link,
             const ResolverOptions& options = {});

    // Who we are. Call it before the link is up, and again when either changes, which is announced.
    void set_identity(const LinkAddress& link_address, const IpAddress& link_local);
    // The addresses that it answers for besides the link-local one. New ones are announced.
    void set_addresses(const std::vector<Prefix>& addresses);
    // Coming up, it announces every address and asks at once for the neighbours in use. It starts down.
    void set_link_up(bool up);
    // Announces every address again, as when the way to us has changed.
    void announce_all();

    // Takes any bytes from the link, from the ARP or IPv6 header on.
    void receive(EtherType type, Bytes packet);
    void receive(EtherType type, const rte_mbuf* packet, size_t start = 0);

    // For HoldOptions::resolve, once the link has seen that the key is a neighbour's.
    void resolve(const IpAddress& address);
    [[nodiscard]] std::optional<LinkAddress> link_address_of(const IpAddress& address) const {
        return cache_.link_address_of(address);
    }
    // These three are Interface's.
    NeighborHandle neighbor(const IpAddress& address) { return cache_.pin(address); }
    void set_neighbor(const IpAddress& address, const std::optional<LinkAddress>& link_address);
    [[nodiscard]] std::vector<NeighborEntry> neighbors() const { return cache_.entries(); }

    [[nodiscard]] const std::vector<Prefix>& addresses() const { return addresses_; }
    [[nodiscard]] bool is_ours(const IpAddress& address) const;
    // The limited broadcast, or that of one of our subnets.
    [[nodiscard]] bool is_broadcast(const IpAddress& address) const;
    [[nodiscard]] bool is_on_link(const IpAddress& address) const;
    // Our best address for talking to `peer`. For IPv4 it is unspecified if we have none.
    [[nodiscard]] IpAddress source_for(const IpAddress& peer) const;

    // Adds resolver_NAME and neighbor_NAME.
    void report(Tally& tally) const;

private:
    void receive(const ArpMessage& message);
    void receive_solicitation(const NdMessage& message);
    void receive_advertisement(const NdMessage& message);
    [[nodiscard]] bool is_neighbor(const IpAddress& address) const;
    [[nodiscard]] bool may_answer();
    void note_conflict(const IpAddress& address, const LinkAddress& claimant);
    void solicit(const IpAddress& address, const std::optional<LinkAddress>& at);
    [[nodiscard]] std::vector<uint8_t> advertisement(const IpAddress& ours, const IpAddress& to) const;
    void update_own_addresses();
    void announce();

    struct Own {
        Subscription group;
        unsigned announcements_left;
    };

    ControlLoop& loop_;
    ResolverLink& link_;
    bool router_;
    bool up_ = false;
    LinkAddress link_address_{};
    std::optional<IpAddress> link_local_;
    std::vector<Prefix> addresses_;
    std::map<IpAddress, Own> own_;
    Subscription all_nodes_;
    TokenBucket answers_;
    TokenBucket conflict_warnings_{1, 1};
    Timer announcer_;
    Counters<ResolverEvent> events_;
    NeighborCache cache_;
};

}  // namespace ipath::inet
