#include "ipath/core/simd.hpp"

extern "C" {  // DPDK 22.11 leaves this out of the header.
#include <generic/rte_vect.h>
}
#include <rte_cpuflags.h>

namespace ipath {

bool may_use_avx2() {
    static const bool present = rte_cpu_get_flag_enabled(RTE_CPUFLAG_AVX2) == 1;
    return present && rte_vect_get_max_simd_bitwidth() >= RTE_VECT_SIMD_256;
}

}  // namespace ipath
