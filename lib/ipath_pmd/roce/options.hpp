#pragma once

#include <optional>
#include <vector>

#include "ipath/inet/address.hpp"

namespace ipath::roce {

// What a subnet manager would have told an InfiniBand port.
struct Options {
    static constexpr size_t max_addresses = 16;

    std::vector<inet::Prefix> addresses;
    std::vector<inet::IpAddress> gateways;  // At most one of each family.
    std::optional<uint16_t> vlan;
    // For packets whose path has none.
    uint8_t traffic_class = 0;
    // The Ethernet MTU. A port cannot see whether the network carries jumbo frames, so they are asked for.
    std::optional<uint16_t> mtu;

    static constexpr std::array<std::string_view, 5> keys{"ip", "gateway", "vlan", "tclass", "mtu"};
    // False if the key is none of `keys`. A SetupError names the cause and the valid choices.
    bool set(std::string_view key, std::string_view value);
    // Refuses options that do not go together. It touches no device.
    void validate() const;

    bool operator==(const Options&) const = default;
};

}  // namespace ipath::roce
