#pragma once

#include "ipath/fabric/port_registry.hpp"
#include "ipath/ipoib/ethdev/mac.hpp"
#include "ipath/ipoib/options.hpp"

namespace ipoib::ethdev {

// What follows the name in --vdev.
struct Arguments {
    // A SetupError names the argument, the cause and the valid choices.
    static Arguments parse(std::string_view device, const std::string& text);

    PortOptions port;
    Options interface;
    std::vector<inet::Prefix> addresses;
    std::vector<IpAddress> gateways;  // At most one of each family.
    std::optional<Mac> mac;
};

}  // namespace ipoib::ethdev
