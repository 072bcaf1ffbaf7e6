#pragma once

#include <limits>

#include "datapath/prefix_trie.hpp"

namespace ipath::inet {
struct Adjacency;
}

namespace ipath::router {

// A port's place in the workers' tables. It may be used again once the port has gone.
enum class PortId : uint16_t { none = 0xffff };
inline constexpr size_t max_ports = 1024;

enum class Action : uint8_t {
    unreachable,
    blackhole,
    forward,
    multipath,
    local,
    broadcast,  // A subnet's broadcast address: ours if it came from that subnet's port, and never forwarded.
};

// It does not change while any prefix leads to it.
struct NextHop {
    union {
        const inet::Adjacency* adjacency = nullptr;  // Null on a connected subnet.
        const NextHop* paths;                        // For Action::multipath.
    };
    PortId egress = PortId::none;  // Set only for Action::forward, so that one comparison tests both.
    PortId owner = PortId::none;   // For Action::broadcast.
    Action action = Action::unreachable;
    uint8_t path_count = 0;
};
static_assert(sizeof(NextHop) == 16);

// All that workers know of routes. RouteTable fills it.
struct Fib {
    static constexpr size_t max_hops = size_t{std::numeric_limits<uint16_t>::max()} + 1;

    explicit Fib(ControlLoop& loop) : trie{loop} {}

    PrefixTrie trie;
    std::vector<NextHop> hops{max_hops};  // By HopId.
    // Whether look-ups are likely to miss the cache, so that a burst gains by making them together.
    std::atomic<bool> large{false};
};

}  // namespace ipath::router
