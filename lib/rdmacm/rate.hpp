#pragma once

#include <infiniband/verbs.h>

namespace rdmacm {

// A MAD has six bits for a rate, and an ibv_rate holds five. No higher code has a meaning yet, so it sets no
// limit.
constexpr ibv_rate rate_of(unsigned code) { return code < 32 ? ibv_rate(code) : IBV_RATE_MAX; }

}  // namespace rdmacm
