#pragma once

#include <set>

#include "ipath/inet/adjacency.hpp"
#include "ipath/ipoib/address.hpp"
#include "ipath/ipoib/carrier.hpp"

namespace ipoib {

namespace connected {
class Dialer;
}

// What workers see of a peer or a group: a resolved adjacency's target points to one.
struct Route {
    static const Route& of(inet::Target target) {
        return *reinterpret_cast<const Route*>(target);  // NOLINT(performance-no-int-to-ptr)
    }

    std::atomic<const Destination*> datagram{nullptr};  // Never null once it has been a target.
};

IPATH_COUNTER_NAMES(ControlEvent, path_queries, paths_changed, paths_refused, path_timeouts, joins_refused,
                    groups_expired, too_many_groups, too_many_peers, control_packets_discarded)

// What the peers and groups of one interface share.
struct Context {
    ControlLoop& loop;
    rdmacm::SaClient& sa;
    DatagramChannel& channel;
    const Carrier& carrier;
    inet::AdjacencyTable& table;
    Counters<ControlEvent> events;
    connected::Dialer* dialer = nullptr;  // In connected mode.
};

// Somewhere that datagrams can go once the SA has told the way: a peer or a group. It belongs to the control
// lcore, and keeps the targets of the adjacencies that lead to it up to date.
class Endpoint : Pinned {
public:
    static constexpr size_t max_waiting = 4;

    Endpoint(Context& context, Qpn qpn) : context_{context}, qpn_{qpn} {}
    ~Endpoint();

    // Leads an adjacency here while the result lives. Whoever ends that gives it another target.
    Subscription serve(inet::Adjacency& adjacency);
    [[nodiscard]] bool is_served() const { return !adjacencies_.empty(); }

    // Whether a packet has gone by one of them lately.
    [[nodiscard]] bool is_used() const;
    // While there is a path, leads them to this instead of the datagram route.
    void set_detour(std::optional<inet::Target> detour);

    // Sends now, or keeps the latest few packets until there is a path.
    void send_control(EtherType type, Bytes body);

    [[nodiscard]] const std::optional<AddressVector>& path() const { return path_; }
    void set_path(const AddressVector& path);
    // With no path, packets wait, or with failed_target are unreachable.
    void clear_path(inet::Target target = inet::unresolved_target);
    // Makes the destination again, as it must be after a port event.
    void renew();

private:
    struct Waiting {
        EtherType type;
        std::vector<uint8_t> body;
    };
    void set_target(inet::Target target);

    Context& context_;
    const Qpn qpn_;
    std::optional<AddressVector> path_;
    std::shared_ptr<Route> route_ = std::make_shared<Route>();
    std::shared_ptr<const Destination> destination_;
    inet::Target target_ = inet::unresolved_target;
    std::optional<inet::Target> detour_;
    std::set<inet::Adjacency*> adjacencies_;
    std::vector<Waiting> waiting_;
};

}  // namespace ipoib
