#pragma once

#include <array>

#include "ipath/core/dpdk.hpp"

namespace ipath::test {

// With no hugepages, devices or files.
inline std::unique_ptr<Eal> start_eal(const char* program) {
    // EAL pins its main thread. Leave it free, so that test programs can run side by side.
    const std::string lcores = "--lcores=0@(0-" + std::to_string(sysconf(_SC_NPROCESSORS_ONLN) - 1) + ")";
    std::array<const char*, 9> options{
        program,    lcores.c_str(), "--no-huge",      "-m1024",
        "--no-pci", "--no-shconf",  "--no-telemetry", "--log-level=lib.eal:warning"};
    int count = options.size() - 1;
    auto* arguments = const_cast<char**>(options.data());
    return std::make_unique<Eal>(count, arguments);
}

}  // namespace ipath::test
