#include <fmt/core.h>

#include "config/rules.hpp"
#include "datapath/scope.hpp"

namespace ipath::router {
namespace {

std::string value(const std::string& text) { return quote(text); }
std::string value(unsigned number) { return std::to_string(number); }
std::string value(const inet::Prefix& prefix) { return quote(to_string(prefix)); }
std::string value(const inet::IpAddress& address) { return quote(to_string(address)); }
std::string value(const inet::LinkAddress& address) { return quote(to_string(address)); }

template <class T>
std::string line(std::string_view key, const T& one) {
    return fmt::format("{} = {}\n", key, value(one));
}

template <class T>
std::string line(std::string_view key, const std::optional<T>& maybe) {
    return maybe ? line(key, *maybe) : "";
}

template <class T>
std::string line(std::string_view key, const std::vector<T>& all) {
    std::string list;
    for (const T& one : all) list += (list.empty() ? "" : ", ") + value(one);
    return all.empty() ? "" : fmt::format("{} = [{}]\n", key, list);
}

std::string print(const PortConfig& port) {
    const Attachment& attachment = port.attachment;
    std::string text = "\n[[port]]\n" + line("name", port.name);
    for (const auto& [key, setting] : attachment.infiniband) text += line(key, setting);
    if (!attachment.device.empty()) text += line("device", attachment.device);
    if (!attachment.parent.empty()) text += line("parent", attachment.parent);
    return text + line("bond", attachment.bond) + line("vlan", attachment.vlan) +
           line("mtu", attachment.mtu) + line("mac", attachment.mac) + line("queues", attachment.queues) +
           line("lcores", attachment.lcores) + line("mbufs", attachment.mbufs) +
           line("addresses", port.addresses) + (port.clamp_mss ? "clamp_mss = true\n" : "") +
           (port.tap.empty() ? "" : line("tap", port.tap));
}

std::string print(const RouteConfig& route) {
    const std::string text = "\n[[route]]\n" + line("to", route.to);
    if (route.gateways.empty())
        return text + line("type", std::string{RouteConfig::type_names.at(raw(route.type))});
    if (route.gateways.size() == 1)
        return text + line("via", route.gateways[0].via) + line("port", route.gateways[0].port);
    std::vector<std::string> vias;
    for (const auto& [port, via] : route.gateways)
        if (via) vias.push_back(to_string(*via) + (scope_of(*via) == Scope::link_local ? "%" + port : ""));
    return text + line("via", vias);
}

}  // namespace

std::string to_string(const Config& config) {
    std::string text;
    if (config.socket) text += "[control]\n" + line("socket", config.socket) + "\n";
    if (config.metrics)
        text += "[metrics]\n" + line("address", config.metrics->address) +
                line("port", config.metrics->port) + "\n";
    text += "[icmp]\n" + line("errors_per_second", config.icmp.errors_per_second) +
            line("echoes_per_second", config.icmp.echoes_per_second);
    text += "\n[workers]\n" + line("idle_sleep_us", unsigned(config.idle_sleep / 1us));
    for (const PortConfig& port : config.ports) text += print(port);
    for (const RouteConfig& route : config.routes) text += print(route);
    for (const NeighborConfig& neighbor : config.neighbors)
        text += "\n[[neighbor]]\n" + line("address", neighbor.address) + line("mac", neighbor.link_address) +
                line("port", neighbor.port);
    return text;
}

}  // namespace ipath::router
