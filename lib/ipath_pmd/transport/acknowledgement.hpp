#pragma once

#include <algorithm>

#include "ipath/core/clock.hpp"
#include "ipath/ipath_pmd/wire/headers.hpp"

// The AETH's syndrome, IBA 9.7.5.2: a kind in the top three bits and a value in the rest.
namespace ipath::syndrome {

inline constexpr uint8_t kind_mask = 0xe0;
inline constexpr uint8_t value_mask = 0x1f;

inline constexpr uint8_t ack = 0x00;
inline constexpr uint8_t not_ready = 0x20;
inline constexpr uint8_t nak = 0x60;

inline constexpr uint8_t sequence_error = nak;
inline constexpr uint8_t invalid_request = nak | 1;
inline constexpr uint8_t access_error = nak | 2;
inline constexpr uint8_t operational_error = nak | 3;

inline constexpr uint8_t no_credit_count = 0x1f;

// Credits and RNR delays are both coded as 0, 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on.
constexpr uint32_t scale(uint32_t code) { return code < 2 ? code : (2 + code % 2) << (code / 2 - 1); }

constexpr uint8_t credit_code(uint32_t credits) {
    if (credits < 2) return uint8_t(credits);
    const int top = 31 - __builtin_clz(credits);
    return uint8_t(std::min<uint32_t>(2 * top + (credits >> (top - 1) & 1), no_credit_count - 1));
}

// Code 0 is the longest.
constexpr Duration not_ready_delay(uint8_t code) { return 10us * scale(code == 0 ? 32 : code); }

static_assert(scale(5) == 6 && scale(30) == 32768 && credit_code(95) == 12 && credit_code(96) == 13);
static_assert(not_ready_delay(0) == 655'360us && not_ready_delay(12) == 640us);

}  // namespace ipath::syndrome
