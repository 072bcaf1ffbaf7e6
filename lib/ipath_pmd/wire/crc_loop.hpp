#pragma once

#include "ipath/core/dpdk.hpp"
#include "ipath/ipath_pmd/wire/crc_multiplied.hpp"

// For loops over many packets. Multiplying has a unit to itself, so a CRC that is compiled into its loop is
// computed while the rest of the loop runs.
namespace ipath {

namespace multiplied {

template <class Work>
[[gnu::target("pclmul"), gnu::flatten, gnu::noinline]] auto run_sse(Work work) {
    return work(VectorCrcs<16>{});
}
template <class Work>
[[gnu::target("pclmul,bmi2,avx2,vpclmulqdq"), gnu::flatten, gnu::noinline]] auto run_avx2(Work work) {
    return work(VectorCrcs<32>{});
}
template <class Work>
[[gnu::target("pclmul,bmi2,avx512f,avx512vl,vpclmulqdq"), gnu::flatten, gnu::noinline]] auto run_avx512(
    Work work) {
    return work(VectorCrcs<64>{});
}

}  // namespace multiplied

struct UnpacedCrcs : PortableCrcs {
    static Crcs compute(Bytes packet, size_t /*lookahead*/ = 0) { return PortableCrcs::compute(packet); }
};

// Calls `work` with something that does as VectorCrcs does. All that `work` calls, unless it is marked
// noinline, is compiled once for each path.
template <class Work>
auto with_crcs(Work work, const CrcPath& path = chosen_crc_path()) {
    if (path.vector_bits == 256) return multiplied::run_avx2(work);
    if (path.vector_bits == 512) return multiplied::run_avx512(work);
    if (path.vector_bits == 128) return multiplied::run_sse(work);
    return work(UnpacedCrcs{});
}

// Calls `take(crcs, Burst rest)`, which says how many frames it took from the front, until it takes none or
// all are taken. Says how many are.
template <class Take>
size_t take_with_crcs(Burst frames, Take take) {
    return with_crcs([frames, take](auto crcs) {
        size_t count = 0;
        for (size_t taken = 1; taken > 0 && count < frames.size(); count += taken)
            taken = take(crcs, frames.subspan(count));
        return count;
    });
}

}  // namespace ipath
