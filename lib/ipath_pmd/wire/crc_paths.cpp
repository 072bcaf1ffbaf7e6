#include "ipath/ipath_pmd/wire/crc_paths.hpp"

extern "C" {  // DPDK 22.11 leaves this out of the header.
#include <generic/rte_vect.h>
}

#include "ipath/ipath_pmd/wire/crc_loop.hpp"

namespace ipath {
namespace multiplied {

constinit const Tables tables = [] {
    Tables made{};
    for (size_t byte = 0; byte < made.top_bytes.size(); ++byte)
        for (uint64_t value = 0; value < 256; ++value) {
            const uint64_t remainder = value << (32 + 8 * byte);
            const uint64_t icrc = modulo(remainder, icrc_polynomial);
            made.top_bytes[byte][value] =
                icrc | scaled(modulo(remainder ^ icrc, vcrc_polynomial), -32, vcrc_polynomial) << 32;
        }
    std::ranges::fill(std::span{made.zeros_then_ones}.last(widest), 0xff);
    return made;
}();

}  // namespace multiplied

namespace {

[[gnu::cold, gnu::noinline]] CrcPath widest_allowed() {
    CrcPath widest{};
    for (const CrcPath& path : crc_paths())
        if (path.vector_bits <= rte_vect_get_max_simd_bitwidth()) widest = path;
    return widest;
}

}  // namespace

Crcs CrcPath::compute(Bytes packet) const {
    return with_crcs([packet](auto crcs) { return crcs.compute(packet); }, *this);
}

uint32_t CrcPath::continue_icrc(uint32_t so_far, Bytes part) const {
    return with_crcs([so_far, part](auto crcs) { return crcs.continue_icrc(so_far, part); }, *this);
}

std::vector<CrcPath> crc_paths() {
    std::vector<CrcPath> paths{{"portable", 0}};
    if (__builtin_cpu_supports("pclmul")) paths.push_back({"sse", 128});
    if (__builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("bmi2") &&
        __builtin_cpu_supports("avx2")) {
        paths.push_back({"avx2", 256});
        if (__builtin_cpu_supports("avx512vl")) paths.push_back({"avx512", 512});
    }
    return paths;
}

const CrcPath& chosen_crc_path() {
    static const CrcPath chosen = widest_allowed();
    return chosen;
}

}  // namespace ipath
