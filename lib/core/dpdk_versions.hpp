#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

struct rte_tel_data;

// What DPDK has renamed between 22.11 and 24.11. Only memif_guard.cpp also asks for its version.
namespace ipath {

// The device argument that names a port of a bond.
extern const std::string_view bond_member_key;

// Runs `body` in a thread on EAL's control cores. The result joins it. Throws a SetupError.
std::function<void()> start_control_thread(const char* name, std::function<void()> body);

// Adds a counter to a telemetry reply. The result is DPDK's.
int add_counter(rte_tel_data* dictionary, const char* name, uint64_t value);

}  // namespace ipath
