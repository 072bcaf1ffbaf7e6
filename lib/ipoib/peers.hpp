#pragma once

#include <map>

#include "ipath/ipoib/endpoint.hpp"
#include "ipath/ipoib/listing.hpp"

namespace ipoib {

// The interfaces that we talk to, one peer for each link address, and the paths to them. A path is asked for
// when a packet needs it, and is used until another answer replaces it. It belongs to the control lcore.
class Peers : Pinned {
public:
    // Besides those that adjacencies lead to, which their table bounds.
    static constexpr size_t max_peers = 16384;

    explicit Peers(Context& context);
    ~Peers();

    // Leads an adjacency to this peer, until it is bound again or unbound. It asks for no path.
    void bind(inet::Adjacency& adjacency, const HardwareAddress& address);
    void unbind(const inet::Adjacency& adjacency) { bindings_.erase(adjacency.key); }
    // A packet waits for this adjacency.
    void want(const IpAddress& key);
    // Its peer has stopped answering, so the path is asked for again.
    void suspect(const IpAddress& key);

    void send_control(const HardwareAddress& to, EtherType type, Bytes body);
    // ARP or ND with this GID came from this LID.
    void heard(const Gid& gid, Lid source);

    void follow(Carrier::Change change);
    // The context has gained or lost its dialer.
    void follow_mode();
    [[nodiscard]] std::vector<PathEntry> entries() const;
    // Whether the SA has left queries unanswered, and answered none, for a while.
    [[nodiscard]] bool sa_is_silent() const;

private:
    class Peer;
    struct Binding {
        Peer* peer = nullptr;
        Subscription service;
    };

    Peer& peer_at(const HardwareAddress& address);
    void sweep();

    Context& context_;
    std::optional<Instant> unanswered_since_;
    std::map<std::pair<Gid, Qpn>, std::unique_ptr<Peer>> peers_;
    std::map<IpAddress, Binding> bindings_;
    Timer sweeper_;
};

}  // namespace ipoib
