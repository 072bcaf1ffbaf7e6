extern "C" {  // First, because DPDK 22.11 leaves this out of the header.
#include <generic/rte_vect.h>
}

#include <random>

#include "ipath/ipath_pmd/transport/long_copy.hpp"

#include "support/pool.hpp"

namespace ipath::test {
namespace {

TEST(LongCopy, EveryVectorWidthCopiesExactlyItsBytesFromAnyChain) {
    std::mt19937 random{1};
    std::vector<uint8_t> message(20'000);
    for (uint8_t& byte : message) byte = uint8_t(random());
    const uint16_t widest = rte_vect_get_max_simd_bitwidth();
    for (const uint16_t bits : {uint16_t{RTE_VECT_SIMD_128}, widest}) {
        ASSERT_EQ(rte_vect_set_max_simd_bitwidth(bits), 0);
        for (const uint16_t room : {50, 2048, 9000}) {
            const Pool pool{511, room};
            const Owned<rte_mbuf> packet{pool.packet(message)};
            for (int round = 0; round < 100; ++round) {
                const size_t size = 900 + random() % 3200;
                const size_t offset = round == 0 ? message.size() - size : random() % (message.size() - size);
                const size_t start = random() % 64;
                std::vector<uint8_t> expected(5000);
                auto gathered = expected;
                auto copied = expected;
                std::copy_n(&message[offset], size, &expected[start]);
                gather_long(packet.get(), offset, {&gathered[start], size}, 0);
                copy_long({&copied[start], size}, &message[offset], 0);
                ASSERT_EQ(gathered, expected);
                ASSERT_EQ(copied, expected);
            }
        }
    }
}

}  // namespace
}  // namespace ipath::test
