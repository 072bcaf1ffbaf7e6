#pragma once

namespace ipath {

// Whether the CPU has AVX2, and --force-max-simd-bitwidth allows it.
bool may_use_avx2();

}  // namespace ipath
