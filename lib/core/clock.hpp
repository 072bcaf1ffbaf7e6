#pragma once

#include <chrono>

namespace ipath {

using Duration = std::chrono::nanoseconds;
using Instant = std::chrono::steady_clock::time_point;
using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

}  // namespace ipath
