#pragma once

#include <string_view>
#include <vector>

#include "ipath/core/bytes.hpp"

// The ways to compute the CRCs. crc.hpp uses the widest that EAL allows; tests and benchmarks see them all.
namespace ipath {

// Bit-reflected, as the wire sends the lowest bit first, and with the x^32 and x^16 terms in bit 0.
inline constexpr uint64_t icrc_polynomial = 0x1'db71'0641;
inline constexpr uint64_t vcrc_polynomial = 0x1'a011;

// The fields that may change on the way count as ones in the ICRC, IBA 7.8.1. These are little-endian masks.
inline constexpr uint64_t lrh_variant_bits = 0xf0;                   // VL; before a GRH, the whole LRH is.
inline constexpr uint64_t grh_variant_bits = 0xff00'0000'ffff'ff0f;  // TClass, FlowLabel and HopLmt.
inline constexpr uint64_t bth_variant_bits = 0xff'0000'0000;         // The byte after the P_Key.

struct Crcs {
    uint32_t icrc;
    uint16_t vcrc;  // Of the packet followed by `icrc`.

    bool operator==(const Crcs&) const = default;
};

struct CrcPath {
    std::string_view name;
    unsigned vector_bits;
    // `packet` runs from the LRH through the padding, and holds at least an LRH and a BTH.
    Crcs (*compute)(Bytes packet);
    // As masked_icrc().
    uint32_t (*compute_masked)(Bytes bytes);
};

Crcs portable_crcs(Bytes packet);
uint32_t portable_masked_icrc(Bytes bytes);

// Those that this CPU can run, from the portable one to the widest.
std::vector<CrcPath> crc_paths();

}  // namespace ipath
