#include "ipath/ipath_pmd/roce/options.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "ipath/core/error.hpp"
#include "ipath/core/number.hpp"
#include "ipath/inet/ethernet_trunk.hpp"
#include "ipath/ipath_pmd/roce/headers.hpp"

namespace ipath::roce {
namespace {

constexpr uint16_t least_mtu = 576;
constexpr uint16_t largest_mtu = 9216;

uint16_t parse_within(std::string_view what, std::string_view text, uint16_t least, uint16_t most) {
    const auto value = parse_number<uint16_t>(text);
    if (!value || *value < least || *value > most)
        throw SetupError{fmt::format("\"{}\" is not {}", text, what),
                         fmt::format("use {} to {}", least, most)};
    return *value;
}

}  // namespace

bool Options::set(std::string_view key, std::string_view value) {
    if (key == "ip") {
        addresses.push_back(inet::Prefix::parse(value));
    } else if (key == "gateway") {
        gateways.push_back(inet::IpAddress::parse(value));
    } else if (key == "vlan") {
        vlan = parse_within("a VLAN", value, 1, inet::EthernetTrunk::largest_vlan);
    } else if (key == "tclass") {
        traffic_class = uint8_t(parse_within("a traffic class", value, 0, UINT8_MAX));
    } else if (key == "mtu") {
        mtu = parse_within("an Ethernet MTU", value, least_mtu, largest_mtu);
    } else {
        return false;
    }
    return true;
}

void Options::validate() const {
    if (addresses.empty())
        throw SetupError{"a RoCE port has no IP address", "give it one, such as 198.18.0.1/24"};
    if (addresses.size() > max_addresses)
        throw SetupError{fmt::format("a RoCE port has {} addresses", addresses.size()),
                         fmt::format("the limit is {}", max_addresses)};
    for (const inet::Prefix& own : addresses)
        if (!is_host_address(own.address) || directed_broadcast(own) == own.address)
            throw SetupError{to_string(own) + " cannot be a host's address", "use one such as 198.18.0.1/24"};
    if ((traffic_class & ecn_bits) != 0)
        throw SetupError{
            fmt::format("tclass {} has ECN bits, and this port has no rate control", traffic_class),
            "use 4 times the DSCP"};

    for (const inet::IpAddress& gateway : gateways) {
        const auto is_neighbor = [&](const inet::Prefix& own) {
            return own.contains(gateway) && own.address != gateway && directed_broadcast(own) != gateway;
        };
        if (!gateway.is_link_local() && std::ranges::none_of(addresses, is_neighbor))
            throw SetupError{"the gateway " + to_string(gateway) + " is not a neighbour",
                             "use another host's address in one of this port's subnets"};
        if (std::ranges::count(gateways, gateway.family(), &inet::IpAddress::family) > 1)
            throw SetupError{"two gateways are of one family", "give at most one for IPv4 and one for IPv6"};
    }
}

}  // namespace ipath::roce
