#include <cstdio>

#include <benchmark/benchmark.h>

#include "ipath/core/dpdk.hpp"

// Google Benchmark takes its options, and the rest are EAL's: -l 0 --no-pci --no-huge -m 2048
int main(int argc, char** argv) try {
    benchmark::Initialize(&argc, argv);
    const ipath::Eal eal{argc, argv};
    benchmark::RunSpecifiedBenchmarks();
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
