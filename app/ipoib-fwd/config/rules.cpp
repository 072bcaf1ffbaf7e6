#include "config/rules.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "ipath/core/error.hpp"
#include "ipath/inet/ip.hpp"

#include "control/route_table.hpp"
#include "datapath/scope.hpp"

namespace ipath::router {
namespace {

using inet::IpAddress;
using inet::Prefix;

bool is_on_link(const PortConfig& port, const IpAddress& address) {
    return std::ranges::any_of(port.addresses, [&](const Prefix& own) { return own.contains(address); });
}

void check_unicast(const IpAddress& address) {
    if (const Scope scope = scope_of(address); scope != Scope::global && scope != Scope::link_local)
        throw SetupError{to_string(address) + " is not an address that a host can have",
                         "use a unicast address that is not loopback or reserved"};
}

void check_host_of(const Prefix& subnet, const IpAddress& address) {
    const auto broadcast = inet::directed_broadcast(subnet);
    if (broadcast && (address == *broadcast || address == subnet.network().address))
        throw SetupError{fmt::format("{} is the first or last address of {}", to_string(address),
                                     to_string(subnet.network())),
                         "use one between them"};
}

std::string subnets_like(PortConfigs ports, const IpAddress& address) {
    std::vector<std::string> subnets;
    for (const PortConfig& port : ports)
        for (const Prefix& own : port.addresses)
            if (own.address.family() == address.family()) subnets.push_back(to_string(own.network()));
    if (subnets.empty()) return "give a port an address in its subnet";
    return "use an address in " + one_of(std::vector<std::string_view>{subnets.begin(), subnets.end()});
}

}  // namespace

std::string quote(std::string_view text) {
    std::string quoted = "\"";
    for (const char letter : text) {
        if (letter == '"' || letter == '\\') quoted += '\\';
        if (std::iscntrl(uint8_t(letter)) != 0)
            quoted += fmt::format("\\u{:04x}", int{letter});
        else
            quoted += letter;
    }
    return quoted + '"';
}

std::string one_of(std::span<const std::string_view> choices) {
    std::string text;
    for (const std::string_view& choice : choices)
        text.append(text.empty() ? "" : &choice == &choices.back() ? " or " : ", ").append(choice);
    return text;
}

size_t choose(std::string_view text, std::span<const std::string_view> choices, std::string_view what) {
    const auto found = std::ranges::find(choices, text);
    if (found == choices.end())
        throw SetupError{fmt::format("{} is not {}", quote(text), what), "use " + one_of(choices)};
    return found - choices.begin();
}

const PortConfig& port_named(PortConfigs ports, std::string_view name) {
    std::vector<std::string_view> names;
    for (const PortConfig& port : ports) names.emplace_back(port.name);
    return ports[choose(name, names, "a port")];
}

void check_address(PortConfigs others, const PortConfig& port, const Prefix& address) {
    check_unicast(address.address);
    if (address.length == 0)
        throw SetupError{to_string(address) + " puts every address on one link",
                         "give its subnet's length, and add a default route"};
    check_host_of(address, address.address);
    if (std::ranges::count(port.addresses, address.address, &Prefix::address) > 0)
        throw SetupError{to_string(address.address) + " is given twice", "remove one"};
    if (!address.address.is_v4() && scope_of(address.address) == Scope::link_local) return;
    for (const PortConfig& other : others)
        for (const Prefix& taken : other.addresses)
            if (taken.contains(address.address) || address.contains(taken.address))
                throw SetupError{fmt::format("{} overlaps {} on port {}", to_string(address),
                                             to_string(taken), quote(other.name)),
                                 "give each port subnets of its own"};
}

Prefix parse_destination(PortConfigs ports, std::string_view text) {
    const Prefix to = Prefix::parse(text);
    if (to != to.network())
        throw SetupError{to_string(to) + " has host bits set", "write " + to_string(to.network())};
    for (const PortConfig& port : ports)
        for (const Prefix& own : port.addresses)
            if (own.network() == to)
                throw SetupError{fmt::format("{} is the subnet of port {}", to_string(to), quote(port.name)),
                                 "leave the route out: ports' subnets are routed already"};
    return to;
}

const PortConfig& port_towards(PortConfigs ports, const IpAddress& address, std::string_view port) {
    check_unicast(address);
    if (!address.is_v4() && scope_of(address) == Scope::link_local) {
        if (port.empty())
            throw SetupError{to_string(address) + " is link-local, so it could be on any port",
                             "name the port"};
        return port_named(ports, port);
    }
    if (!port.empty()) ports = {&port_named(ports, port), 1};
    const auto found = std::ranges::find_if(ports, [&](const auto& one) { return is_on_link(one, address); });
    if (found == ports.end())
        throw SetupError{fmt::format("{} is unreachable: it is in no subnet of {}", to_string(address),
                                     port.empty() ? "any port" : "port " + quote(port)),
                         subnets_like(ports, address)};
    for (const Prefix& own : found->addresses) {
        if (own.address == address)
            throw SetupError{to_string(address) + " is this router's own address", "use a neighbour's"};
        check_host_of(own, address);
    }
    return *found;
}

void add_gateway(RouteConfig& route, PortConfigs ports, std::string_view via, std::string_view port) {
    // RFC 4007, 11: fe80::1%eth0.
    if (const size_t zone = via.find('%'); zone != std::string_view::npos) {
        port = via.substr(zone + 1);
        via = via.substr(0, zone);
    }
    const IpAddress address = IpAddress::parse(via);
    if (route.type != RouteConfig::Type::unicast)
        throw SetupError{"a route that drops its packets has no next hop", "remove via or type"};
    if (address.family() != route.to.address.family())
        throw SetupError{fmt::format("{} cannot be reached via {}", to_string(route.to), to_string(address)),
                         "use a next hop of the same IP version"};
    const RouteConfig::Gateway gateway{port_towards(ports, address, port).name, address};
    if (std::ranges::count(route.gateways, gateway) > 0)
        throw SetupError{to_string(address) + " is given twice", "remove one"};
    if (route.gateways.size() == Target::max_paths)
        throw SetupError{"the route has too many next hops", fmt::format("use up to {}", Target::max_paths)};
    route.gateways.push_back(gateway);
}

void finish_route(RouteConfig& route, PortConfigs ports, std::string_view port) {
    if (route.type != RouteConfig::Type::unicast) {
        if (!port.empty())
            throw SetupError{"a route that drops its packets has no port", "remove port or type"};
    } else if (route.gateways.empty()) {
        if (port.empty())
            throw SetupError{fmt::format("the route to {} leads nowhere", to_string(route.to)),
                             "give it via, port or type"};
        route.gateways.push_back({.port = port_named(ports, port).name});
    }
}

inet::LinkAddress parse_link_address(const PortConfig& port, std::string_view text) {
    const bool infiniband = port.attachment.is_infiniband();
    const auto address = inet::LinkAddress::parse(text, infiniband ? 20 : 6);
    if (!infiniband && ((address.bytes[0] & 1) != 0 || address.bytes == decltype(address.bytes){}))
        throw SetupError{to_string(address) + " is not a unicast MAC address",
                         "use one whose first byte is even and that is not all zeros"};
    return address;
}

}  // namespace ipath::router
