#include "kernel/kernel_routes.hpp"

#include <linux/nexthop.h>

#include "ipath/core/error.hpp"
#include "ipath/core/log.hpp"

namespace ipath::router {
namespace {

// Changes come in bunches, and the kernel tells of an address's end before it removes the routes.
constexpr Duration settling_time = 50ms;
constexpr size_t routes_per_turn = 512;

}  // namespace

KernelRoutes::KernelRoutes(ControlLoop& loop, RouteTable& table, PortOf port_of)
    : loop_{loop},
      table_{table},
      port_of_{std::move(port_of)},
      timer_{loop, [this] {
                 try {
                     read_again();
                 } catch (const SetupError& error) {
                     log::error("the kernel's routes may be out of date: {}", error.what());
                     timer_.start(1s);
                 }
             }} {
    read_again();
}

KernelRoutes::~KernelRoutes() {
    for (const auto& [key, entry] : routes_) table_.erase(key.first, Origin::kernel);
}

void KernelRoutes::read_again_soon() {
    in_doubt_ = true;
    if (stage_ == Stage::following && !timer_.pending()) timer_.start(settling_time);
}

// The table comes on the socket that changes come on, so that they are in order. A new socket has no
// backlog of changes that the table already includes.
void KernelRoutes::read_again() {
    sweeper_.cancel();
    watch_.reset();
    socket_ = std::make_unique<Netlink>(
        std::initializer_list<int>{RTNLGRP_IPV4_ROUTE, RTNLGRP_IPV6_ROUTE, RTNLGRP_NEXTHOP});
    watch_ = loop_.watch(socket_->fd(), [this] { receive(); });
    ++reading_;
    in_doubt_ = warned_ = false;
    stage_ = Stage::nexthops;
    socket_->start<nhmsg>(RTM_GETNEXTHOP, NLM_F_DUMP);
    socket_->send();
}

void KernelRoutes::receive() {
    size_t count = 0;
    const Netlink::Handler handler = [&](const nlmsghdr& message) {
        ++count;
        take(message);
    };
    auto received = Netlink::Received::some;
    while (received == Netlink::Received::some && count < routes_per_turn)
        received = socket_->receive(handler);
    if (received != Netlink::Received::overrun) return;
    log::warning("the kernel's routes changed faster than they were read; reading them all again");
    watch_.reset();
    timer_.start(settling_time);
}

void KernelRoutes::take(const nlmsghdr& message) {
    if ((message.nlmsg_flags & NLM_F_DUMP_INTR) != 0) read_again_soon();
    if (const auto outcome = outcome_of(message)) {
        if (*outcome == 0) return end_stage();
        stage_ = Stage::following;  // What was not seen may still be there.
        return read_again_soon();
    }
    if (message.nlmsg_type == RTM_DELNEXTHOP) return read_again_soon();
    if (message.nlmsg_type == RTM_NEWNEXTHOP) {
        auto [id, target] = parse_nexthop(message);
        const auto [known, is_new] = nexthops_.try_emplace(id);
        if (!is_new && known->second.target != target && stage_ != Stage::nexthops) read_again_soon();
        known->second = {std::move(target), reading_};
        return;
    }
    if (stage_ == Stage::nexthops) return;  // All routes are about to be read.
    auto route = parse_route(message);
    if (route && message.nlmsg_type == RTM_NEWROUTE)
        add(std::move(*route), message.nlmsg_flags);
    else if (route)
        remove(*route);
}

void KernelRoutes::end_stage() {
    if (stage_ == Stage::nexthops) {
        std::erase_if(nexthops_, [this](const auto& known) { return known.second.reading != reading_; });
        stage_ = Stage::routes;
        socket_->start<rtmsg>(RTM_GETROUTE, NLM_F_DUMP);
        return socket_->send();
    }
    swept_to_ = {};
    sweep();
}

// Removes the routes that this reading did not see.
void KernelRoutes::sweep() {
    auto route = routes_.lower_bound(swept_to_);
    for (size_t count = 0; route != routes_.end() && count < routes_per_turn; ++count) {
        const auto here = route++;
        if (here->second.reading != reading_) install(routes_.extract(here).key().first);
    }
    if (route != routes_.end()) {
        swept_to_ = route->first;
        return sweeper_.start();
    }
    stage_ = Stage::following;
    if (in_doubt_) read_again_soon();
}

void KernelRoutes::add(KernelRoute route, uint16_t flags) {
    Entry& entry = routes_[{route.to, route.metric}];
    if (entry.reading != reading_) {
        entry = {std::move(route.target), reading_};
    } else if ((flags & NLM_F_REPLACE) != 0) {
        entry.target = std::move(route.target);
    } else if (entry.target != route.target) {
        // The kernel uses the first that it lists, and a change does not say which that now is.
        entry.hides_others = true;
        if ((flags & NLM_F_CREATE) != 0 || (flags & NLM_F_MULTI) == 0) read_again_soon();
    }
    install(route.to);
}

void KernelRoutes::remove(const KernelRoute& route) {
    const auto known = routes_.find({route.to, route.metric});
    if (known == routes_.end()) return;
    // IPv6 removes a route's next hops one at a time.
    if (known->second.hides_others || known->second.target != route.target) return read_again_soon();
    routes_.erase(known);
    install(route.to);
}

// The prefix gets the route with the least metric of those that the router can follow.
void KernelRoutes::install(const inet::Prefix& prefix) {
    for (auto route = routes_.lower_bound({prefix, 0});
         route != routes_.end() && route->first.first == prefix; ++route) {
        Target target;
        resolve(route->second.target, target);
        if (target.action == Action::forward && target.paths.empty()) continue;
        // Gateways that learn the same paths in any order then spread flows alike.
        std::ranges::sort(target.paths);
        target.paths.resize(std::min(target.paths.size(), Target::max_paths));
        try {
            return table_.set(prefix, Origin::kernel, target);
        } catch (const SetupError& error) {
            if (!std::exchange(warned_, true))
                log::error("leaving out the kernel's route to {}, and any like it: {}", to_string(prefix),
                           error.what());
        }
    }
    table_.erase(prefix, Origin::kernel);
}

void KernelRoutes::resolve(const KernelTarget& from, Target& into) const {
    const auto take_paths = [&](const KernelTarget& target) {
        if (target.action != Action::forward) into.action = target.action;
        for (const auto& [interface, via] : target.paths)
            if (const PortId port = port_of_(interface); port != PortId::none)
                into.paths.push_back({port, via});
    };
    take_paths(from);
    for (const uint32_t id : from.nexthops) {
        const auto object = nexthops_.find(id);
        if (object == nexthops_.end()) continue;
        take_paths(object->second.target);
        for (const uint32_t member_id : object->second.target.nexthops)  // Groups do not nest.
            if (const auto member = nexthops_.find(member_id); member != nexthops_.end())
                take_paths(member->second.target);
    }
}

}  // namespace ipath::router
