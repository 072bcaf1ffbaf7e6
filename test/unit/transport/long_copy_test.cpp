#include "ipath/ipath_pmd/transport/long_copy.hpp"

#include <random>

#include "support/pool.hpp"
#include "support/vector_widths.hpp"

namespace ipath::test {
namespace {

TEST(LongCopy, EveryVectorWidthCopiesExactlyItsBytesFromAnyChain) {
    std::mt19937 random{1};
    std::vector<uint8_t> message(20'000);
    for (uint8_t& byte : message) byte = uint8_t(random());
    for_each_vector_width([&] {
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
    });
}

}  // namespace
}  // namespace ipath::test
