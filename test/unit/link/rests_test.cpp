#include "ipath/ipath_pmd/link/rests.hpp"

#include <gtest/gtest.h>

namespace ipath {
namespace {

constexpr unsigned looks = 100'000;

// How many looks are followed by a rest, when a look finds `rested` bytes after one and `unrested` otherwise.
unsigned count_rests(Rests& rests, uint32_t unrested, uint32_t rested) {
    unsigned count = 0;
    for (unsigned look = 0; look < looks; ++look)
        count += rests.follow(rests.is_resting() ? rested : unrested);
    return count;
}

TEST(Rests, AreAllButNeverTakenFromAWriterThatWaitsForAnswers) {
    for (const uint32_t exchange : {96, 1536, 4128}) {
        Rests rests;
        EXPECT_LT(count_rests(rests, exchange, exchange), looks / 1000) << exchange;
    }
}

TEST(Rests, AreTakenFromAStreamEvenAfterALongConversation) {
    Rests rests;
    count_rests(rests, 1536, 1536);
    EXPECT_GT(count_rests(rests, 3072, 24'576), looks * 9 / 10);
    EXPECT_EQ(count_rests(rests, 3072, 24'576), looks);
}

TEST(Rests, AreNotTakenWithABacklog) {
    Rests rests;
    EXPECT_EQ(count_rests(rests, 500'000, 500'000), 0U);
}

}  // namespace
}  // namespace ipath
