#include <algorithm>
#include <fstream>
#include <set>

#include <fmt/core.h>
#include <net/if.h>
#include <rte_config.h>
#include <sys/un.h>

#include "ipath/core/device_name.hpp"

#include "config/infiniband.hpp"
#include "config/rules.hpp"
#include "config/section.hpp"
#include "datapath/fib.hpp"

namespace ipath::router {
namespace {

using namespace std::string_view_literals;

constexpr size_t max_name = 63;
constexpr unsigned max_queues = 64;
constexpr unsigned ipv4_min_mtu = 68;
constexpr unsigned ipv6_min_mtu = 1280;

std::vector<std::string_view> infiniband_keys() {
    std::vector<std::string_view> keys{PortOptions::keys.begin(), PortOptions::keys.end()};
    keys.insert(keys.end(), ipoib::Options::keys.begin(), ipoib::Options::keys.end());
    return keys;
}

Section port_section(const toml::table& table) {
    if (table.contains("parent") || table.contains("vlan"))
        return {table, "a VLAN's [[port]]",
                std::array{"name"sv, "addresses"sv, "parent"sv, "vlan"sv, "mtu"sv, "clamp_mss"sv, "tap"sv}};
    std::vector keys{"name"sv, "addresses"sv, "device"sv};
    const bool infiniband = table.contains("link");
    if (infiniband)
        std::ranges::copy(infiniband_keys(), std::back_inserter(keys));
    else
        keys.insert(keys.end(), {"link", "bond", "parent", "vlan", "mtu", "mac"});
    keys.insert(keys.end(), {"clamp_mss", "tap", "queues", "lcores", "mbufs"});
    return {table, infiniband ? "an InfiniBand [[port]]" : "a [[port]] that has no link", keys};
}

void read_infiniband(const Section& section, Attachment& attachment) {
    InfinibandOptions options;
    for (const std::string_view key : infiniband_keys()) {
        const toml::node* value = section.find(key);
        if (value == nullptr) continue;
        const auto take = [&](std::string_view text) {
            attachment.infiniband.emplace(key, at(*value, [&] { return options.set(key, text); }));
        };
        if (const auto number = value->value_exact<int64_t>())
            take(key == "guid" || key == "pkey" ? fmt::format("{:#x}", *number) : std::to_string(*number));
        else if (const auto on = value->value_exact<bool>())
            take(*on ? "on" : "off");
        else
            section.text(key, take);
    }
    at(section.node(), [&] {
        options.port.validate_for_ipoib();
        options.interface.validate();
    });
    if (!attachment.device.empty() && options.port.kind != PortOptions::LinkKind::cable)
        section.refuse("device", "only a cable: link runs over a device", "remove device or link");
}

void read_ethernet(const Section& section, PortConfig& port) {
    Attachment& attachment = port.attachment;
    section.texts("bond", [&](const std::string& member) {
        const std::string_view name = device_name(member);
        if (std::ranges::count(attachment.bond, name, device_name) > 0)
            throw SetupError{quote(name) + " is in the bond twice", "give each member a name of its own"};
        attachment.bond.push_back(member);
    });
    if (attachment.device.empty() == attachment.bond.empty())
        section.refuse("bond", fmt::format("port {} must be attached in one way", quote(port.name)),
                       "give it link for InfiniBand, or either device or bond for Ethernet");
    attachment.mtu = section.number("mtu", ipv4_min_mtu, 16'000);
    section.text("mac", [&](std::string_view text) { attachment.mac = parse_link_address(port, text); });
}

void read_vlan(const Section& section, Attachment& attachment, PortConfigs earlier) {
    section.require("parent", "\"eth0\"");
    section.require("vlan", "100");
    attachment.vlan = section.number("vlan", 1, 4094);
    section.text("parent", [&](const std::string& name) {
        std::vector<std::string_view> trunks;
        for (const PortConfig& port : earlier)
            if (!port.attachment.is_infiniband() && !port.attachment.vlan) trunks.emplace_back(port.name);
        if (trunks.empty())
            throw SetupError{"no Ethernet port comes before this VLAN", "put its parent first"};
        choose(name, trunks, "an untagged Ethernet port above this one");
        attachment.parent = name;
        const unsigned most = port_named(earlier, name).attachment.mtu.value_or(default_ethernet_mtu);
        attachment.mtu = section.number("mtu", ipv4_min_mtu, most).value_or(most);
    });
}

std::vector<std::string_view> device_names(const Attachment& attachment) {
    std::vector<std::string_view> names{attachment.bond.begin(), attachment.bond.end()};
    if (!attachment.device.empty()) names.emplace_back(attachment.device);
    for (std::string_view& name : names) name = device_name(name);
    return names;
}

// Partitions may share an InfiniBand port. Nothing else may be used twice.
void check_sharing(const Section& section, const PortConfig& port, const PortConfig& other) {
    const Attachment& ours = port.attachment;
    const Attachment& theirs = other.attachment;
    if (ours.is_infiniband() && theirs.is_infiniband()) {
        const InfinibandOptions one{port};
        const InfinibandOptions two{other};
        const auto partition = [](const InfinibandOptions& options) {
            return options.interface.pkey ? raw(*options.interface.pkey) & 0x7fff : 0;
        };
        if (one.port.link() != two.port.link()) return;
        if (one.port.guid == two.port.guid && partition(one) == partition(two))
            section.refuse("link", fmt::format("port {} has the same link and partition", quote(other.name)),
                           "give one of them another pkey or guid");
        return;
    }
    if (ours.vlan && ours.vlan == theirs.vlan && ours.parent == theirs.parent)
        section.refuse("vlan", fmt::format("port {} has the same VLAN", quote(other.name)), "use another");
    const auto names = device_names(ours);
    if (std::ranges::find_first_of(names, device_names(theirs)) != names.end())
        section.refuse(ours.bond.empty() ? "device" : "bond",
                       fmt::format("port {} has the same device", quote(other.name)),
                       "use another, or for a VLAN give parent and vlan instead");
}

void check_tap(const std::string& name, PortConfigs earlier) {
    const auto is_plain = [](uint8_t letter) {
        return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
    };
    if (name.size() >= IFNAMSIZ || name.starts_with('.') || name == "all" || name == "default" ||
        !std::ranges::all_of(name, is_plain))
        throw SetupError{
            quote(name) + " cannot name an interface",
            fmt::format("use up to {} letters, digits, dots, dashes and underscores", IFNAMSIZ - 1)};
    if (std::ranges::count(earlier, name, &PortConfig::tap) > 0)
        throw SetupError{"two ports have the tap " + quote(name), "give each its own"};
}

PortConfig read_port(const toml::table& table, PortConfigs earlier) {
    const Section section = port_section(table);
    if (earlier.size() == max_ports)
        section.refuse("name", "there are too many ports", fmt::format("use up to {}", max_ports));
    PortConfig port;
    section.require("name", "\"eth0\"");
    section.text("name", [&](const std::string& name) {
        if (name.size() > max_name)
            throw SetupError{"the name is too long", fmt::format("use up to {} bytes", max_name)};
        if (std::ranges::count(earlier, name, &PortConfig::name) > 0)
            throw SetupError{fmt::format("two ports are named {}", quote(name)), "rename one"};
        port.name = name;
    });

    Attachment& attachment = port.attachment;
    section.text("device", [&](const std::string& device) { attachment.device = device; });
    if (table.contains("link"))
        read_infiniband(section, attachment);
    else if (table.contains("parent") || table.contains("vlan"))
        read_vlan(section, attachment, earlier);
    else
        read_ethernet(section, port);
    attachment.queues = section.number("queues", 1, max_queues);
    attachment.lcores = section.numbers("lcores", 0, RTE_MAX_LCORE - 1);
    if (attachment.lcores.size() > (attachment.queues ? 0 : max_queues))
        section.refuse("lcores", "lcores sets the number of receive queues, one for each entry",
                       fmt::format("leave out queues, and list up to {}", max_queues));
    attachment.mbufs = section.number("mbufs", 1023, 1 << 24);
    for (const PortConfig& other : earlier) check_sharing(section, port, other);

    port.clamp_mss = section.flag("clamp_mss").value_or(false);
    section.text("tap", [&](const std::string& name) {
        check_tap(name, earlier);
        port.tap = name;
    });
    const auto mtu = attachment.is_infiniband() ? InfinibandOptions{port}.interface.mtu : attachment.mtu;
    section.texts("addresses", [&](std::string_view text) {
        const auto address = inet::Prefix::parse(text);
        check_address(earlier, port, address);
        if (!address.address.is_v4() && mtu.value_or(ipv6_min_mtu) < ipv6_min_mtu)
            throw SetupError{"the port's mtu is too small for IPv6",
                             fmt::format("use {} or more", ipv6_min_mtu)};
        port.addresses.push_back(address);
    });
    return port;
}

std::string port_of(const Section& section, PortConfigs ports) {
    std::string port;
    section.text("port", [&](std::string_view name) { port = port_named(ports, name).name; });
    return port;
}

void read_routes(const Section& file, Config& config) {
    std::set<inet::Prefix> seen;
    for (const toml::table* table : file.tables("route")) {
        const Section section{*table, "[[route]]", std::array{"to"sv, "via"sv, "port"sv, "type"sv}};
        RouteConfig& route = config.routes.emplace_back();
        section.require("to", "\"0.0.0.0/0\"");
        section.text("to", [&](std::string_view text) {
            route.to = parse_destination(config.ports, text);
            if (!seen.insert(route.to).second)
                throw SetupError{"there are two routes to " + to_string(route.to),
                                 "remove one, or list both next hops in one via"};
        });
        section.text("type", [&](std::string_view text) {
            route.type = RouteConfig::Type(choose(text, RouteConfig::type_names, "a route type"));
        });
        const std::string port = port_of(section, config.ports);
        section.texts("via", [&](std::string_view via) { add_gateway(route, config.ports, via, port); });
        at(*table, [&] { finish_route(route, config.ports, port); });
    }
}

void read_neighbors(const Section& file, Config& config) {
    std::set<std::pair<std::string, inet::IpAddress>> seen;
    for (const toml::table* table : file.tables("neighbor")) {
        const Section section{*table, "[[neighbor]]", std::array{"address"sv, "mac"sv, "port"sv}};
        NeighborConfig& neighbor = config.neighbors.emplace_back();
        section.require("address", "\"198.18.1.2\"");
        section.require("mac", "\"02:00:00:00:00:02\"");
        section.text("address", [&](std::string_view text) {
            neighbor.address = inet::IpAddress::parse(text);
            neighbor.port = port_towards(config.ports, neighbor.address, port_of(section, config.ports)).name;
            if (!seen.emplace(neighbor.port, neighbor.address).second)
                throw SetupError{to_string(neighbor.address) + " is given twice", "remove one"};
        });
        section.text("mac", [&](std::string_view text) {
            neighbor.link_address = parse_link_address(port_named(config.ports, neighbor.port), text);
        });
    }
}

void read_settings(const Section& file, Config& config) {
    if (const toml::table* table = file.table("control"))
        Section{*table, "[control]", std::array{"socket"sv}}.text("socket", [&](const std::string& path) {
            if (path.size() >= sizeof(sockaddr_un::sun_path))
                throw SetupError{"the socket's path is too long",
                                 fmt::format("use up to {} bytes", sizeof(sockaddr_un::sun_path) - 1)};
            config.socket = path;
        });
    if (const toml::table* table = file.table("metrics")) {
        const Section section{*table, "[metrics]", std::array{"port"sv, "address"sv}};
        section.require("port", "9464");
        MetricsConfig& metrics = config.metrics.emplace();
        metrics.port = section.number("port", 1, UINT16_MAX).value_or(0);
        section.text("address", [&](std::string_view text) {
            metrics.address = inet::IpAddress::parse(text);
            // Debian builds the web server under prometheus-cpp without IPv6.
            if (!metrics.address.is_v4())
                throw SetupError{"metrics are not served over IPv6", "use an IPv4 address"};
        });
    }
    if (const toml::table* table = file.table("icmp")) {
        const Section section{*table, "[icmp]", std::array{"errors_per_second"sv, "echoes_per_second"sv}};
        IcmpLimits& icmp = config.icmp;
        icmp.errors_per_second =
            section.number("errors_per_second", 0, 50'000).value_or(icmp.errors_per_second);
        icmp.echoes_per_second =
            section.number("echoes_per_second", 0, 50'000).value_or(icmp.echoes_per_second);
    }
    if (const toml::table* table = file.table("workers")) {
        const Section section{*table, "[workers]", std::array{"idle_sleep_us"sv}};
        if (const auto sleep = section.number("idle_sleep_us", 0, 10'000)) config.idle_sleep = *sleep * 1us;
    }
}

Config read_tables(const toml::table& root) {
    const Section file{
        root, "the file",
        std::array{"port"sv, "route"sv, "neighbor"sv, "control"sv, "metrics"sv, "icmp"sv, "workers"sv}};
    Config config;
    read_settings(file, config);
    for (const toml::table* table : file.tables("port"))
        config.ports.push_back(read_port(*table, config.ports));
    if (config.ports.empty()) file.refuse("port", "there are no ports", "add a [[port]] for each");
    read_routes(file, config);
    read_neighbors(file, config);
    return config;
}

}  // namespace

Config parse_config(std::string_view text, const std::string& path) {
    try {
        return read_tables(toml::parse(text, std::string_view{path}));
    } catch (const toml::parse_error& error) {
        throw ConfigError{error.source(),
                          fmt::format("{}; the file must be TOML, in UTF-8", error.description())};
    }
}

Config read_config(const std::string& path) {
    std::ifstream file{path, std::ios::binary};
    std::string text;
    std::array<char, 65536> block;
    while (file.read(block.data(), block.size()).gcount() > 0) text.append(block.data(), file.gcount());
    if (!file.eof()) throw SetupError::from_errno(errno, "read " + path);
    return parse_config(text, path);
}

}  // namespace ipath::router
