#include "control/router.hpp"

#include <fmt/core.h>

#include "ipath/core/error.hpp"

#include "config/rules.hpp"
#include "datapath/scope.hpp"

namespace ipath::router {
namespace {

void check_lcores(const PortConfig& port, Workers workers) {
    std::vector<std::string> known;
    for (const auto& worker : workers) known.push_back(std::to_string(worker->lcore()));
    const std::vector<std::string_view> choices{known.begin(), known.end()};
    for (const unsigned lcore : port.attachment.lcores)
        if (std::ranges::count(workers, lcore, &Worker::lcore) == 0)
            throw SetupError{fmt::format("port {}: lcore {} is not a worker", quote(port.name), lcore),
                             fmt::format("use {}, or give EAL more lcores", one_of(choices))};
}

}  // namespace

Router::Router(ControlLoop& loop, PortOpener& opener, std::span<const unsigned> lcores)
    : loop_{loop},
      opener_{opener},
      routes_{loop,
              [this](PortId id, const inet::IpAddress& via) { return port(id)->interface().neighbor(via); }},
      host_{loop, *this} {
    for (const unsigned lcore : lcores)
        workers_.push_back(std::make_unique<Worker>(loop, routes_.fib(), lcore));
}

Router::~Router() { close(); }

void Router::close() {
    routes_.clear();
    for (const auto& slot : ports_)
        if (slot) close_port(*slot);
}

void Router::apply(Config config) {
    for (const PortConfig& wanted : config.ports) check_lcores(wanted, workers_);
    try {
        converge(config);
    } catch (const SetupError&) {
        converge(config_);
        throw;
    }
    config_ = std::move(config);
}

void Router::converge(const Config& config) {
    for (const auto& open : ports_) {
        if (!open) continue;
        const auto wanted = std::ranges::find(config.ports, open->name(), &PortConfig::name);
        if (wanted == config.ports.end() || !wanted->attachment.is_compatible_with(open->config().attachment))
            close_port(*open);
    }
    const auto kept = ports();
    for (const PortConfig& wanted : config.ports)
        if (std::ranges::count(kept, wanted.name, &RoutedPort::name) == 0) open_port(wanted);
    for (const PortConfig& wanted : config.ports) port(wanted.name).configure(wanted, config.neighbors);
    configured_.emit();

    route_own_addresses();
    std::map<inet::Prefix, Target> routes;
    for (const RouteConfig& route : config.routes) routes.emplace(route.to, target_of(route));
    replace_routes(Origin::configured, routes);

    host_.set_limits(config.icmp);
    for (const auto& worker : workers_) worker->set_idle_sleep(config.idle_sleep);
}

void Router::open_port(const PortConfig& config) {
    const size_t id = std::ranges::find(ports_, nullptr, &std::unique_ptr<RoutedPort>::get) - ports_.begin();
    if (id == ports_.size()) ports_.emplace_back();
    try {
        const RoutedPort* parent = config.attachment.vlan ? &port(config.attachment.parent) : nullptr;
        ports_[id] = std::make_unique<RoutedPort>(loop_, PortId(id), config, parent, opener_, workers_);
    } catch (const SetupError& error) {
        throw SetupError{fmt::format("port {}: {}", quote(config.name), error.what()), {}, error.code()};
    }
    ports_[id]->unreachables_ = ports_[id]->interface().on_unreachable(
        [this](const rte_mbuf* packet) { host_.report_unreachable(packet); });
    if (ipoib::Interface* infiniband = ports_[id]->infiniband())
        ports_[id]->too_bigs_ = infiniband->on_too_big([this, id](const rte_mbuf* packet, uint32_t mtu) {
            host_.report_too_big(*ports_[id], packet, mtu);
        });
}

void Router::close_port(RoutedPort& port) {
    for (RoutedPort* vlan : ports())
        if (vlan->config().attachment.parent == port.name()) close_port(*vlan);
    closing_.emit(port);
    routes_.forget_port(port.id());
    loop_.readers().drain();
    const auto closing = std::move(ports_[raw(port.id())]);
    closing->close();
    closing->report(closed_ports_);
    host_.poll();  // No punt may name the port once its number is free.
}

void Router::set_extra_addresses(RoutedPort& port, std::vector<inet::Prefix> addresses) {
    port.set_extra_addresses(std::move(addresses));
    route_own_addresses();
}

void Router::route_own_addresses() {
    std::map<inet::Prefix, Target> local;
    std::map<inet::Prefix, Target> connected;
    for (const RoutedPort* open : ports()) {
        for (const inet::Prefix& own : open->addresses()) {
            if (!own.address.is_v4() && scope_of(own.address) == Scope::link_local) continue;
            const inet::Prefix host{own.address, uint8_t(8 * own.address.wire().size())};
            const std::vector<Path> here{{open->id()}};
            local[host] = {Action::local, here};
            if (own != host) connected.emplace(own.network(), Target{Action::forward, here});
            if (const auto broadcast = inet::directed_broadcast(own))
                local.emplace(inet::Prefix{*broadcast, 32}, Target{Action::broadcast, here});
        }
    }
    replace_routes(Origin::local, local);
    replace_routes(Origin::connected, connected);
}

// New routes go in before old ones come out, so that an address that both cover is never without one.
void Router::replace_routes(Origin origin, const std::map<inet::Prefix, Target>& wanted) {
    std::vector<inet::Prefix>& installed = installed_[origin];
    for (const auto& [prefix, target] : wanted) {
        if (routes_.find(prefix, origin) == nullptr) installed.push_back(prefix);
        routes_.set(prefix, origin, target);
    }
    for (const inet::Prefix& prefix : std::exchange(installed, {}))
        if (!wanted.contains(prefix)) routes_.erase(prefix, origin);
    for (const auto& route : wanted) installed.push_back(route.first);
}

std::vector<RoutedPort*> Router::ports() const {
    std::vector<RoutedPort*> open;
    for (const auto& slot : ports_)
        if (slot) open.push_back(slot.get());
    return open;
}

RoutedPort* Router::port(PortId id) const {
    return raw(id) < ports_.size() ? ports_[raw(id)].get() : nullptr;
}

RoutedPort& Router::port(std::string_view name) const {
    for (const auto& slot : ports_)
        if (slot && slot->name() == name) return *slot;
    std::vector<std::string_view> names;
    for (const RoutedPort* open : ports()) names.emplace_back(open->name());
    throw SetupError{quote(name) + " is not a port", "use " + one_of(names)};
}

Target Router::target_of(const RouteConfig& route) const {
    constexpr std::array actions{Action::forward, Action::blackhole, Action::unreachable};
    Target target{.action = actions.at(raw(route.type))};
    for (const auto& gateway : route.gateways) target.paths.push_back({port(gateway.port).id(), gateway.via});
    return target;
}

PortId Router::egress_towards(const inet::IpAddress& address) const {
    const Fib& fib = routes_.fib();
    const NextHop& hop = fib.hops[raw(fib.trie.reader().find({address.wire().data(), address.family()}))];
    return hop.action == Action::multipath ? hop.paths[0].egress : hop.egress;
}

Accounts Router::accounts() const {
    Tally tally = closed_ports_;
    for (const RoutedPort* open : ports()) open->report(tally);
    Accounts accounts{tally["received"], tally["forwarded"], tally["local"]};
    for (const auto& [name, count] : tally)
        if (name.starts_with("drop_")) accounts.dropped += count;
    return accounts;
}

}  // namespace ipath::router
