#pragma once

#include <functional>

namespace ipath::test {

// Runs `check` as under --force-max-simd-bitwidth=128, and then with the limit as it was.
void for_each_vector_width(const std::function<void()>& check);

}  // namespace ipath::test
