#pragma once

#include <string_view>

#include "ipath/ipath_pmd/port/port.hpp"

namespace ipath::verbs {

// What follows "verbs:" in link=.
struct PortName {
    // Takes DEVICE/PORT. It touches no device. Throws a SetupError.
    static PortName parse(std::string_view text);

    std::string device;
    uint8_t number;
};

// A port of a real adapter, which need not be up yet. Throws a SetupError. One in Ethernet mode (RoCE or
// iWARP) has classic verbs, and refuses MAD agents and datagram channels.
std::unique_ptr<Port> open_port(ControlLoop& loop, const PortName& name);

}  // namespace ipath::verbs
