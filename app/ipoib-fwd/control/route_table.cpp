#include "control/route_table.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "ipath/core/error.hpp"

namespace ipath::router {
namespace {

// About where the words that traffic may touch stop fitting in a core's own cache.
constexpr size_t large_table = 8192;

HopId best(std::span<const HopId> choices) {
    const auto found = std::ranges::find_if(choices, [](HopId id) { return id != HopId::none; });
    return found == choices.end() ? HopId::none : *found;
}

}  // namespace

// What a NextHop points to, and its place in the Fib. Workers may use both until it is destroyed.
struct RouteTable::Hop {
    Target target;
    size_t routes = 0;
    std::vector<std::shared_ptr<const inet::Adjacency>> neighbors;
    std::vector<NextHop> paths;
    Subscription id;
};

size_t RouteTable::PrefixHash::operator()(const inet::Prefix& prefix) const noexcept {
    // The bucket count is a prime, which does the mixing.
    return prefix.address.half(0) * 0x9e37'79b9'7f4a'7c15 + prefix.address.half(1) + prefix.length;
}

RouteTable::RouteTable(ControlLoop& loop, Resolver resolver)
    : fib_{loop}, loop_{loop}, resolver_{std::move(resolver)}, hops_(1) {}

RouteTable::~RouteTable() { clear(); }

void RouteTable::clear() {
    fib_.trie.clear();
    fib_.large = false;
    routes_.clear();
    populations_ = {};
    counts_ = {};
    hop_ids_.clear();
    std::ranges::fill(hops_, nullptr);
}

HopId RouteTable::acquire(const Target& target) {
    if (const auto known = hop_ids_.find(target); known != hop_ids_.end()) {
        ++hops_[raw(known->second)]->routes;
        return known->second;
    }
    if (target.action == Action::forward && (target.paths.empty() || target.paths.size() > Target::max_paths))
        throw SetupError{fmt::format("a route has {} next hops", target.paths.size()),
                         fmt::format("give it 1 to {}", Target::max_paths)};
    if (free_hop_ids_.empty() && hops_.size() == Fib::max_hops)
        throw SetupError{fmt::format("routes already use {} different next hops", Fib::max_hops - 1),
                         "let routes share next hops", ENOSPC};

    auto hop = std::make_shared<Hop>(Hop{.target = target, .routes = 1});
    NextHop published{.action = target.action};
    if (target.action == Action::broadcast) published.owner = target.paths.at(0).port;
    if (target.action == Action::forward) {
        for (const Path& path : target.paths) {
            published.egress = path.port;
            published.adjacency =
                path.via ? hop->neighbors.emplace_back(resolver_(path.port, *path.via)).get() : nullptr;
            hop->paths.push_back(published);
        }
        if (hop->paths.size() > 1) {
            published = {.action = Action::multipath, .path_count = uint8_t(hop->paths.size())};
            published.paths = hop->paths.data();
        }
    }

    if (free_hop_ids_.empty()) {
        free_hop_ids_.push_back(HopId(hops_.size()));
        hops_.emplace_back();
    }
    const HopId id = free_hop_ids_.back();
    free_hop_ids_.pop_back();
    hop->id = Subscription{[this, id] { free_hop_ids_.push_back(id); }};
    fib_.hops[raw(id)] = published;
    hops_[raw(id)] = std::move(hop);
    hop_ids_.emplace(target, id);
    return id;
}

void RouteTable::release(HopId id) {
    std::shared_ptr<Hop>& hop = hops_[raw(id)];
    if (--hop->routes > 0) return;
    hop_ids_.erase(hop->target);
    loop_.retire(std::move(hop));
}

size_t& RouteTable::population(const inet::Prefix& prefix) {
    return populations_.at(raw(prefix.address.family())).at(prefix.length);
}

void RouteTable::set(const inet::Prefix& prefix, Origin origin, const Target& target) {
    const HopId id = acquire(target);
    const auto [route, is_new] = routes_.try_emplace(prefix.network());
    Choices choices = route->second;
    const HopId replaced = std::exchange(choices.at(raw(origin)), id);
    try {
        if (best(choices) != best(route->second)) fib_.trie.insert(route->first, best(choices));
    } catch (const SetupError&) {
        if (is_new) routes_.erase(route);
        release(id);
        throw;
    }
    route->second = choices;
    if (is_new) ++population(prefix);
    if (replaced == HopId::none)
        ++counts_.at(raw(origin));
    else
        release(replaced);
    if (routes_.size() == large_table) fib_.large.store(true, std::memory_order_relaxed);
}

bool RouteTable::erase(const inet::Prefix& prefix, Origin origin) {
    const auto route = routes_.find(prefix.network());
    if (route == routes_.end() || route->second.at(raw(origin)) == HopId::none) return false;
    const HopId erased = std::exchange(route->second.at(raw(origin)), HopId::none);
    if (const HopId successor = best(route->second); successor != HopId::none) {
        fib_.trie.hand_over(route->first, prefix.length, successor);
    } else {
        const auto cover = longest(prefix.address, prefix.length - 1);
        if (cover == routes_.end())
            fib_.trie.hand_over(route->first, 0, HopId::none);
        else
            fib_.trie.hand_over(route->first, cover->first.length, best(cover->second));
        --population(prefix);
        routes_.erase(route);
    }
    --counts_.at(raw(origin));
    release(erased);
    if (routes_.size() == large_table / 2) fib_.large.store(false, std::memory_order_relaxed);
    return true;
}

void RouteTable::forget_port(PortId port) {
    const auto leaves_by_it = [port](const Path& path) { return path.port == port; };
    std::vector<std::pair<inet::Prefix, Origin>> affected;
    for_each([&](const inet::Prefix& prefix, Origin origin, const Target& target, bool) {
        if (std::ranges::any_of(target.paths, leaves_by_it)) affected.emplace_back(prefix, origin);
        return true;
    });
    for (const auto& [prefix, origin] : affected) {
        Target rest = *find(prefix, origin);
        std::erase_if(rest.paths, leaves_by_it);
        if (rest.paths.empty())
            erase(prefix, origin);
        else
            set(prefix, origin, rest);
    }
}

RouteTable::Routes::const_iterator RouteTable::longest(const inet::IpAddress& address,
                                                       int up_to_length) const {
    for (int length = up_to_length; length >= 0; --length) {
        if (populations_.at(raw(address.family())).at(length) == 0) continue;
        const auto route = routes_.find(inet::Prefix{address, uint8_t(length)}.network());
        if (route != routes_.end()) return route;
    }
    return routes_.end();
}

const Target* RouteTable::find(const inet::Prefix& prefix, Origin origin) const {
    const auto route = routes_.find(prefix.network());
    const HopId id = route == routes_.end() ? HopId::none : route->second.at(raw(origin));
    return id == HopId::none ? nullptr : &hops_[raw(id)]->target;
}

std::optional<inet::Prefix> RouteTable::match(const inet::IpAddress& address) const {
    const auto route = longest(address, int(8 * address.wire().size()));
    return route == routes_.end() ? std::nullopt : std::optional{route->first};
}

bool RouteTable::visit(const Routes::value_type& route, const Visitor& visitor) const {
    bool in_use = true;
    for (size_t origin = 0; origin < route.second.size(); ++origin) {
        const HopId id = route.second.at(origin);
        if (id == HopId::none) continue;
        if (!visitor(route.first, Origin(origin), hops_[raw(id)]->target, std::exchange(in_use, false)))
            return false;
    }
    return true;
}

void RouteTable::for_each(const Visitor& visitor) const {
    for (const auto& route : routes_)
        if (!visit(route, visitor)) return;
}

void RouteTable::for_each(const inet::Prefix& prefix, const Visitor& visitor) const {
    if (const auto route = routes_.find(prefix.network()); route != routes_.end())
        std::ignore = visit(*route, visitor);
}

}  // namespace ipath::router
