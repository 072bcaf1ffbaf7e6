#include <array>

#include <gtest/gtest.h>

#include "ipath/core/dpdk.hpp"

int main(int argc, char** argv) {
    testing::InitGoogleTest(&argc, argv);
    // EAL pins its main thread. Leave it free, so that test programs can run side by side.
    const std::string lcores = "--lcores=0@(0-" + std::to_string(sysconf(_SC_NPROCESSORS_ONLN) - 1) + ")";
    std::array<const char*, 9> options{
        argv[0],    lcores.c_str(), "--no-huge",      "-m1024",
        "--no-pci", "--no-shconf",  "--no-telemetry", "--log-level=lib.eal:warning"};
    int count = options.size() - 1;
    auto* arguments = const_cast<char**>(options.data());
    const ipath::Eal eal{count, arguments};
    return RUN_ALL_TESTS();
}
