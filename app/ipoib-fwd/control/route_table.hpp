#pragma once

#include <functional>
#include <map>
#include <optional>
#include <unordered_map>

#include "datapath/fib.hpp"

namespace ipath::router {

// Who asked for a route. Of several for one prefix, the first in this order is used.
enum class Origin : uint8_t { local, connected, manual, configured, kernel };
inline constexpr std::array<std::string_view, 5> origin_names{"local", "connected", "manual", "configured",
                                                              "kernel"};

struct Path {
    PortId port;
    std::optional<inet::IpAddress> via;  // Without one, destinations are on the link.

    auto operator<=>(const Path&) const = default;
};

// What a route does. With Action::forward, flows are spread over all of its paths.
struct Target {
    static constexpr size_t max_paths = 64;

    Action action = Action::forward;
    std::vector<Path> paths;

    auto operator<=>(const Target&) const = default;
};

// Every route by prefix and origin, and the Fib that workers see of them. It belongs to the control lcore,
// and outlives the workers.
class RouteTable : Pinned {
public:
    // Keeps a gateway resolved: Interface::neighbor() of that port.
    using Resolver = std::function<std::shared_ptr<const inet::Adjacency>(PortId, const inet::IpAddress&)>;
    // Says whether to go on.
    using Visitor = std::function<bool(const inet::Prefix&, Origin, const Target&, bool in_use)>;

    RouteTable(ControlLoop& loop, Resolver resolver);
    ~RouteTable();

    [[nodiscard]] const Fib& fib() const { return fib_; }

    // Adds or replaces a route, with no moment in between. A full table throws a SetupError.
    void set(const inet::Prefix& prefix, Origin origin, const Target& target);
    // Whether there was one.
    bool erase(const inet::Prefix& prefix, Origin origin);
    // Takes a port out of every route. Those with no other path go.
    void forget_port(PortId port);
    // Erases every route at once. It waits for the bursts under way.
    void clear();

    [[nodiscard]] const Target* find(const inet::Prefix& prefix, Origin origin) const;
    // The longest prefix that covers an address.
    [[nodiscard]] std::optional<inet::Prefix> match(const inet::IpAddress& address) const;
    // In no order. The visitor must not change the table.
    void for_each(const Visitor& visitor) const;
    void for_each(const inet::Prefix& prefix, const Visitor& visitor) const;
    [[nodiscard]] size_t count(Origin origin) const { return counts_.at(raw(origin)); }

private:
    struct Hop;
    using Choices = std::array<HopId, origin_names.size()>;
    struct PrefixHash {
        size_t operator()(const inet::Prefix& prefix) const noexcept;
    };
    using Routes = std::unordered_map<inet::Prefix, Choices, PrefixHash>;

    HopId acquire(const Target& target);
    void release(HopId id);
    [[nodiscard]] Routes::const_iterator longest(const inet::IpAddress& address, int up_to_length) const;
    [[nodiscard]] bool visit(const Routes::value_type& route, const Visitor& visitor) const;
    size_t& population(const inet::Prefix& prefix);

    Fib fib_;
    ControlLoop& loop_;
    Resolver resolver_;
    Routes routes_;
    std::array<std::array<size_t, 129>, 2> populations_{};  // Prefixes by family and length.
    std::array<size_t, origin_names.size()> counts_{};
    std::map<Target, HopId> hop_ids_;
    std::vector<std::shared_ptr<Hop>> hops_;  // By HopId.
    std::vector<HopId> free_hop_ids_;
};

}  // namespace ipath::router
