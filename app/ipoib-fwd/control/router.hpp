#pragma once

#include "control/host.hpp"
#include "control/route_table.hpp"

namespace ipath::router {

// Of all the packets that workers have taken from any port, closed ones included.
struct Accounts {
    uint64_t received = 0;
    uint64_t forwarded = 0;
    uint64_t local = 0;
    uint64_t dropped = 0;
};

// Ports, routes and workers. It belongs to the control lcore. Its owner runs the workers, and stops them
// before ending it.
class Router : Pinned {
public:
    // It has one worker for each lcore, and no ports until apply().
    Router(ControlLoop& loop, PortOpener& opener, std::span<const unsigned> lcores);
    ~Router();

    // Changes what differs from the configuration in force, and disturbs nothing else. If it throws a
    // SetupError, that configuration has been put back.
    void apply(Config config);
    // Gives a port addresses besides its configured ones, in place of the last such set.
    void set_extra_addresses(RoutedPort& port, std::vector<inet::Prefix> addresses);

    [[nodiscard]] ControlLoop& loop() const { return loop_; }
    [[nodiscard]] const Config& config() const { return config_; }
    [[nodiscard]] Workers workers() const { return workers_; }
    [[nodiscard]] RouteTable& routes() { return routes_; }
    [[nodiscard]] Host& host() { return host_; }
    [[nodiscard]] const Host& host() const { return host_; }

    [[nodiscard]] std::vector<RoutedPort*> ports() const;
    // Null if there is none.
    [[nodiscard]] RoutedPort* port(PortId id) const;
    // A SetupError names the valid choices.
    [[nodiscard]] RoutedPort& port(std::string_view name) const;
    // Called while the port is still open, and has its routes.
    Subscription on_closing(std::function<void(RoutedPort&)> closing) {
        return closing_.subscribe(std::move(closing));
    }
    // Called once the ports are as a configuration wants them. It may refuse that with a SetupError.
    Subscription on_configured(std::function<void()> configured) {
        return configured_.subscribe(std::move(configured));
    }

    [[nodiscard]] Target target_of(const RouteConfig& route) const;
    // The first path's, or PortId::none.
    [[nodiscard]] PortId egress_towards(const inet::IpAddress& address) const;
    // While workers run, they differ by the packets in their hands.
    [[nodiscard]] Accounts accounts() const;

    // Closes every port, so that the accounts are final and every mbuf is back.
    void close();

private:
    void converge(const Config& config);
    void open_port(const PortConfig& config);
    void close_port(RoutedPort& port);
    void route_own_addresses();
    void replace_routes(Origin origin, const std::map<inet::Prefix, Target>& wanted);

    ControlLoop& loop_;
    PortOpener& opener_;
    Config config_;
    RouteTable routes_;
    std::map<Origin, std::vector<inet::Prefix>> installed_;  // For the origins that follow the configuration.
    std::vector<std::unique_ptr<Worker>> workers_;
    std::vector<std::unique_ptr<RoutedPort>> ports_;  // By PortId, with gaps.
    Tally closed_ports_;
    Signal<RoutedPort&> closing_;
    Signal<> configured_;
    Host host_;
};

}  // namespace ipath::router
