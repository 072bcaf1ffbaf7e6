#include "control/commands.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "ipath/core/error.hpp"

#include "config/rules.hpp"
#include "control/captures.hpp"
#include "control/report.hpp"
#include "control/router.hpp"

namespace ipath::router {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t part_size = 32 << 10;

std::string line(const Json& value) {
    return value.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

Json json_of(const Report::Row& row) {
    Json cells = Json::array();
    for (const Report::Cell& cell : row)
        std::visit(
            [&]<class T>(const T& value) {
                if constexpr (std::is_same_v<T, std::monostate>)
                    cells.push_back(nullptr);
                else
                    cells.push_back(value);
            },
            cell);
    return cells;
}

ControlSocket::Answer answer_with(Report report) {
    constexpr std::array roles{"plain", "key", "counter"};
    Json columns = Json::array();
    for (const auto& [name, role] : report.columns)
        columns.push_back({{"name", name}, {"role", roles.at(raw(role))}});
    return [part = line({{"columns", columns}}), next = std::move(report.next), ended = false]() mutable {
        while (!ended && part.size() < part_size) {
            const auto row = next ? next() : std::nullopt;
            part += line(row ? json_of(*row) : Json{});
            ended = !row;
        }
        return std::exchange(part, {});
    };
}

ControlSocket::Answer refuse(std::string_view why) {
    return [part = line({{"error", why}})]() mutable { return std::exchange(part, {}); };
}

std::string text(const Json& request, const char* name) { return request.value(name, ""); }

// With the addresses that they have now.
std::vector<PortConfig> live_ports(const Router& router) {
    std::vector<PortConfig> ports;
    for (const RoutedPort* port : router.ports())
        ports.emplace_back(port->config()).addresses = port->addresses();
    return ports;
}

void add_route(Router& router, const Json& request) {
    const auto ports = live_ports(router);
    RouteConfig route{.to = parse_destination(ports, text(request, "to"))};
    route.type =
        RouteConfig::Type(choose(request.value("type", "unicast"), RouteConfig::type_names, "a route type"));
    for (const std::string& via : request.value("via", std::vector<std::string>{}))
        add_gateway(route, ports, via, text(request, "port"));
    finish_route(route, ports, text(request, "port"));
    router.routes().set(route.to, Origin::manual, router.target_of(route));
}

void delete_route(Router& router, const Json& request) {
    const inet::Prefix to = parse_destination({}, text(request, "to"));
    if (!router.routes().erase(to, Origin::manual) && !router.routes().erase(to, Origin::configured))
        throw SetupError{fmt::format("no route to {} was added or configured", to_string(to)),
                         "see ipoib-fwd show routes"};
}

void set_neighbor(Router& router, const Json& request, bool adding) {
    const auto ports = live_ports(router);
    const auto address = inet::IpAddress::parse(text(request, "address"));
    const PortConfig& port = port_towards(ports, address, text(request, "port"));
    inet::Interface& interface = router.port(port.name).interface();
    if (adding) return interface.set_neighbor(address, parse_link_address(port, text(request, "mac")));
    if (std::ranges::count(interface.neighbors(), address, &inet::NeighborEntry::address) == 0)
        throw SetupError{to_string(address) + " is not a known neighbour", "see ipoib-fwd show neighbors"};
    interface.set_neighbor(address, std::nullopt);
}

}  // namespace

ControlSocket::Answer Commands::run(std::string_view request_line) {
    try {
        const Json request = Json::parse(request_line);
        Report report;
        const std::map<std::string_view, std::function<void()>> commands{
            {"show", [&] { report = make_report(router_, text(request, "what"), text(request, "subject")); }},
            {"route add", [&] { add_route(router_, request); }},
            {"route delete", [&] { delete_route(router_, request); }},
            {"neighbor add", [&] { set_neighbor(router_, request, true); }},
            {"neighbor delete", [&] { set_neighbor(router_, request, false); }},
            {"capture start",
             [&] {
                 captures_.start(router_.port(text(request, "port")),
                                 {.path = text(request, "file"),
                                  .filter = text(request, "filter"),
                                  .limit = request.value("count", CaptureOptions{}.limit)});
             }},
            {"capture stop", [&] { report = captures_.stop(router_.port(text(request, "port"))); }},
            {"reload", reload_},
        };
        std::vector<std::string_view> names;
        names.reserve(commands.size());
        for (const auto& command : commands) names.push_back(command.first);
        commands.at(names[choose(text(request, "command"), names, "a command")])();
        return answer_with(std::move(report));
    } catch (const SetupError& error) {
        return refuse(error.what());
    } catch (const Json::exception& error) {
        return refuse(fmt::format("the request is malformed: {}", error.what()));
    }
}

}  // namespace ipath::router
