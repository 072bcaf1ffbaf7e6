#include "support/vector_widths.hpp"

extern "C" {  // DPDK 22.11 leaves this out of the header.
#include <generic/rte_vect.h>
}
#include <gtest/gtest.h>

namespace ipath::test {

void for_each_vector_width(const std::function<void()>& check) {
    const uint16_t widest = rte_vect_get_max_simd_bitwidth();
    for (const uint16_t bits : {uint16_t{RTE_VECT_SIMD_128}, widest}) {
        SCOPED_TRACE(testing::Message{} << bits << "-bit vectors");
        ASSERT_EQ(rte_vect_set_max_simd_bitwidth(bits), 0);
        check();
    }
}

}  // namespace ipath::test
