#include "ipath/ipoib/ethdev/arguments.hpp"

#include <set>

#include <fmt/core.h>
#include <rte_kvargs.h>

#include "ipath/core/error.hpp"

namespace ipoib::ethdev {
namespace {

constexpr const char* valid_keys =
    "use link, ip, gateway, mode, pkey, mtu, gid, mac, guid, crc, sm or capture";

Mac parse_mac(std::string_view text) {
    const auto mac = load<Mac>(inet::LinkAddress::parse(text, sizeof(Mac)).bytes.data());
    if (is_group(mac) || mac == Mac{})
        throw SetupError{"it is a multicast or zero address", "use a unicast one, such as 02:00:00:00:01:01"};
    return mac;
}

inet::Prefix parse_address(std::string_view text) {
    const auto prefix = inet::Prefix::parse(text);
    if (!is_host_address(prefix.address))
        throw SetupError{"it is not a host's address", "use a unicast one, such as 198.18.0.1/24"};
    return prefix;
}

void add_gateway(std::vector<IpAddress>& gateways, std::string_view text) {
    const auto gateway = IpAddress::parse(text);
    if (std::ranges::count(gateways, gateway.family(), &IpAddress::family) != 0)
        throw SetupError{"its address family has a gateway already",
                         "give at most one for IPv4 and one for IPv6"};
    gateways.push_back(gateway);
}

void set(Arguments& arguments, std::string_view key, std::string_view value) {
    if (key == "ip")
        arguments.addresses.push_back(parse_address(value));
    else if (key == "gateway")
        add_gateway(arguments.gateways, value);
    else if (key == "mac")
        arguments.mac = parse_mac(value);
    else if (std::ranges::count(Options::keys, key) != 0)
        arguments.interface.set(key, value);
    else if (std::ranges::count(PortOptions::keys, key) != 0)
        arguments.port.set(key, value);
    else
        throw SetupError{"there is no such argument", valid_keys};
}

void check_gateway(const IpAddress& gateway, const std::vector<inet::Prefix>& addresses) {
    const auto reaches = [&](const inet::Prefix& own) {
        return own.contains(gateway) || (!own.address.is_v4() && gateway.is_link_local());
    };
    if (std::ranges::none_of(addresses, reaches))
        throw SetupError{fmt::format("gateway={}: it is in no subnet of this port", to_string(gateway)),
                         "add an ip= whose prefix contains it"};
    const auto is_ours = [&](const inet::Prefix& own) {
        return gateway == own.address || gateway == directed_broadcast(own);
    };
    if (!is_host_address(gateway) || std::ranges::any_of(addresses, is_ours))
        throw SetupError{fmt::format("gateway={}: it is not another host's address", to_string(gateway)),
                         "name a router on the link"};
}

}  // namespace

Arguments Arguments::parse(std::string_view device, const std::string& text) {
    const std::unique_ptr<rte_kvargs, decltype(&rte_kvargs_free)> list{
        rte_kvargs_parse(text.c_str(), nullptr), rte_kvargs_free};
    if (!list)
        throw SetupError{fmt::format("\"{}\" is not a list of arguments", text),
                         fmt::format("write up to {} of KEY=VALUE with commas between them", RTE_KVARGS_MAX)};

    Arguments arguments;
    std::set<std::string_view> seen;
    for (const rte_kvargs_pair& pair : std::span{list->pairs, list->count}) {
        const std::string_view key = pair.key;
        const std::string_view value = pair.value != nullptr ? pair.value : "";
        try {
            if (!seen.insert(key).second && key != "ip" && key != "gateway")
                throw SetupError{"it is given twice", "only ip and gateway may be repeated"};
            set(arguments, key, value);
        } catch (const SetupError& error) {
            throw SetupError{fmt::format("{}={}: {}", key, value, error.what()), {}, error.code()};
        }
    }
    arguments.port.validate_for_ipoib();
    arguments.interface.validate();
    // Whoever asks for the mode asks for its MTU, and so for chains.
    if (arguments.interface.mode == Mode::connected) arguments.interface.mtu = arguments.interface.max_mtu();
    for (const IpAddress& gateway : arguments.gateways) check_gateway(gateway, arguments.addresses);

    arguments.port.identity = !arguments.addresses.empty() ? to_string(arguments.addresses.front().address)
                              : arguments.mac              ? to_string(inet::LinkAddress::of(*arguments.mac))
                                                           : std::string{device};
    return arguments;
}

}  // namespace ipoib::ethdev
