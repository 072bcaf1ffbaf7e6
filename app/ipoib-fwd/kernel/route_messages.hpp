#pragma once

#include "datapath/fib.hpp"
#include "kernel/netlink.hpp"

// What the kernel says of routes and nexthop objects, in its own terms.
namespace ipath::router {

struct KernelPath {
    bool operator==(const KernelPath&) const = default;

    uint32_t interface;
    std::optional<inet::IpAddress> via;
};

// Where a route or a nexthop object leads. Paths that are dead or that encapsulate are left out.
struct KernelTarget {
    bool operator==(const KernelTarget&) const = default;

    Action action = Action::forward;
    std::vector<KernelPath> paths;
    std::vector<uint32_t> nexthops;  // A route's object, or a group's members.
};

struct KernelRoute {
    inet::Prefix to;
    uint32_t metric;
    KernelTarget target;
};

struct KernelNexthop {
    uint32_t id;
    KernelTarget target;
};

// Empty unless it is in the main table, goes by destination alone, and was not made for an address.
std::optional<KernelRoute> parse_route(const nlmsghdr& message);
KernelNexthop parse_nexthop(const nlmsghdr& message);

}  // namespace ipath::router
