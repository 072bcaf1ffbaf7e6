#pragma once

#include "ipath/fabric/port_registry.hpp"
#include "ipath/ipoib/options.hpp"

#include "config/config.hpp"

namespace ipath::router {

// An InfiniBand port's keys, as the libraries take them.
struct InfinibandOptions {
    InfinibandOptions() = default;
    explicit InfinibandOptions(const PortConfig& config);

    // Returns the value in its one spelling. A SetupError names the cause and the valid choices.
    std::string set(std::string_view key, std::string_view value);

    PortOptions port;
    ipoib::Options interface;
};

}  // namespace ipath::router
