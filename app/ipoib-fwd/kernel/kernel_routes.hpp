#pragma once

#include "control/route_table.hpp"
#include "kernel/route_messages.hpp"

namespace ipath::router {

// Keeps the routes of Origin::kernel equal to the kernel's main table, as far as that leads to taps or drops
// packets. It belongs to the control lcore.
//
// Plain changes are applied as they come. Where a message leaves doubt, or the kernel removes routes without
// one, the whole table is read again, a little in each turn of the loop, while the old routes stay in use.
class KernelRoutes : Pinned {
public:
    // Gives the port whose tap has an interface index, or PortId::none.
    using PortOf = std::function<PortId(uint32_t interface)>;

    // Throws a SetupError.
    KernelRoutes(ControlLoop& loop, RouteTable& table, PortOf port_of);
    ~KernelRoutes();

    void read_again_soon();

private:
    enum class Stage : uint8_t { nexthops, routes, following };
    using Key = std::pair<inet::Prefix, uint32_t>;  // With the metric.
    struct Entry {
        KernelTarget target;
        uint32_t reading = 0;       // The last one that it was seen in.
        bool hides_others = false;  // The kernel has more routes with this prefix and metric.
    };

    void read_again();
    void receive();
    void take(const nlmsghdr& message);
    void end_stage();
    void sweep();
    void add(KernelRoute route, uint16_t flags);
    void remove(const KernelRoute& route);
    void install(const inet::Prefix& prefix);
    void resolve(const KernelTarget& from, Target& into) const;

    ControlLoop& loop_;
    RouteTable& table_;
    PortOf port_of_;
    std::map<Key, Entry> routes_;
    std::map<uint32_t, Entry> nexthops_;
    Stage stage_ = Stage::following;
    uint32_t reading_ = 0;
    bool in_doubt_ = false;
    bool warned_ = false;
    std::unique_ptr<Netlink> socket_;
    Subscription watch_;
    Timer timer_;
    Key swept_to_{};
    Timer sweeper_{loop_, [this] { sweep(); }};
};

}  // namespace ipath::router
