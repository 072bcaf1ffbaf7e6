#pragma once

#include <span>

#include "config/config.hpp"

// What makes addresses, routes and neighbours valid, whether they come from the file or from a command. Each
// call throws a SetupError with the cause and the valid choices; the caller adds the place.
namespace ipath::router {

using PortConfigs = std::span<const PortConfig>;

// The text in quotes, with anything that a terminal would act on escaped as TOML does.
std::string quote(std::string_view text);
// "a, b or c".
std::string one_of(std::span<const std::string_view> choices);
// Where `text` is among the choices. `what` is their kind, with its article: "a route type".
size_t choose(std::string_view text, std::span<const std::string_view> choices, std::string_view what);

const PortConfig& port_named(PortConfigs ports, std::string_view name);

// Whether `port`, which is not among `others`, can have one more address.
void check_address(PortConfigs others, const PortConfig& port, const inet::Prefix& address);

inet::Prefix parse_destination(PortConfigs ports, std::string_view text);
// The port whose link has this address. `port` may be empty, unless the address is link-local.
const PortConfig& port_towards(PortConfigs ports, const inet::IpAddress& address, std::string_view port);
void add_gateway(RouteConfig& route, PortConfigs ports, std::string_view via, std::string_view port);
// After its gateways have been added. With none, a route may name a port for destinations on the link.
void finish_route(RouteConfig& route, PortConfigs ports, std::string_view port);

inet::LinkAddress parse_link_address(const PortConfig& port, std::string_view text);

}  // namespace ipath::router
