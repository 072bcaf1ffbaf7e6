#include "telemetry.hpp"

#include <charconv>

#include <rte_telemetry.h>

#include "ipath/core/dpdk_versions.hpp"

namespace ipath {
namespace {

// Telemetry's callbacks take no argument of ours, cannot be unregistered, and run in threads of its own.
struct Source {
    std::mutex mutex;
    Switch* fabric = nullptr;
    const PatchPanel* panel = nullptr;
} source;

template <int (*answer)(std::string_view parameter, rte_tel_data* reply)>
int locked(const char* /*command*/, const char* parameter, rte_tel_data* reply) {
    const std::scoped_lock alive{source.mutex};
    if (source.fabric == nullptr) return -ENODEV;
    const std::scoped_lock control{source.fabric->own_port().loop()};
    return answer(parameter != nullptr ? parameter : "", reply);
}

int list_ports(std::string_view /*parameter*/, rte_tel_data* reply) {
    rte_tel_data_start_array(reply, RTE_TEL_INT_VAL);
    for (PortNumber number = 0; number <= last_switch_port; ++number)
        if (number == 0 || !source.panel->label(number).empty()) rte_tel_data_add_array_int(reply, number);
    return 0;
}

int show_port(std::string_view parameter, rte_tel_data* reply) {
    PortNumber number = 0;
    const auto [end, error] = std::from_chars(parameter.begin(), parameter.end(), number);
    if (error != std::errc{} || end != parameter.end() || number > last_switch_port) return -EINVAL;

    rte_tel_data_start_dict(reply);
    rte_tel_data_add_dict_string(reply, "peer", source.panel->label(number).c_str());
    const PortInfo& info = source.fabric->info(number);
    rte_tel_data_add_dict_string(reply, "state", ibv_port_state_str(info.state()));
    add_counter(reply, "mtu", mtu_bytes(info.neighbor_mtu()));
    Tally tally;
    source.fabric->report(number, tally);
    for (const auto& [name, count] : tally) add_counter(reply, name.c_str(), count);
    return 0;
}

void set_source(Switch* fabric, const PatchPanel* panel) {
    const std::scoped_lock lock{source.mutex};
    source.fabric = fabric;
    source.panel = panel;
}

}  // namespace

Subscription serve_telemetry(Switch& fabric, const PatchPanel& panel) {
    set_source(&fabric, &panel);
    rte_telemetry_register_cmd("/ipath/switch/ports", locked<list_ports>,
                               "Returns the switch ports that have been used. Takes no parameters");
    rte_telemetry_register_cmd("/ipath/switch/port", locked<show_port>,
                               "Returns a switch port's peer, state and counters. Parameters: int port");
    return Subscription{[] { set_source(nullptr, nullptr); }};
}

}  // namespace ipath
