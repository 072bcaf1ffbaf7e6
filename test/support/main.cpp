#include <gtest/gtest.h>

#include "support/eal.hpp"

int main(int argc, char** argv) {
    testing::InitGoogleTest(&argc, argv);
    const auto eal = ipath::test::start_eal(argv[0]);
    return RUN_ALL_TESTS();
}
