#include <numeric>
#include <string>

#include <benchmark/benchmark.h>

#include "ipath/ipath_pmd/wire/crc_paths.hpp"

namespace {

void both_crcs(benchmark::State& state, const ipath::CrcPath& path) {
    std::vector<uint8_t> packet(state.range());
    std::iota(packet.begin(), packet.end(), 1);  // Byte 1 says that there is no GRH.
    for ([[maybe_unused]] auto turn : state) benchmark::DoNotOptimize(path.compute(packet));
    state.SetBytesProcessed(state.iterations() * state.range());
}

}  // namespace

int main(int argc, char** argv) {
    // An ACK, the datagrams of a 64- and a 1500-byte Ethernet frame, and a full RC Send.
    for (const ipath::CrcPath& path : ipath::crc_paths())
        benchmark::RegisterBenchmark(("crcs/" + std::string{path.name}).c_str(), both_crcs, path)
            ->Arg(24)
            ->Arg(84)
            ->Arg(1520)
            ->Arg(4116);
    benchmark::Initialize(&argc, argv);
    benchmark::RunSpecifiedBenchmarks();
}
