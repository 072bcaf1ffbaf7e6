#pragma once

#include <string_view>
#include <vector>

#include "ipath/core/bytes.hpp"

// The ways to compute the CRCs. The stack uses the widest that EAL allows; tests and benchmarks see them all.
namespace ipath {

// Bit-reflected, as the wire sends the lowest bit first, and with the x^32 and x^16 terms in bit 0.
inline constexpr uint64_t icrc_polynomial = 0x1'db71'0641;
inline constexpr uint64_t vcrc_polynomial = 0x1'a011;

// The fields that may change on the way count as ones in the ICRC, IBA 7.8.1. These are little-endian masks.
inline constexpr uint64_t lrh_variant_bits = 0xf0;                   // VL; before a GRH, the whole LRH is.
inline constexpr uint64_t grh_variant_bits = 0xff00'0000'ffff'ff0f;  // TClass, FlowLabel and HopLmt.
inline constexpr uint64_t bth_variant_bits = 0xff'0000'0000;         // The byte after the P_Key.

// The last six bytes of a frame, read little-endian: the ICRC, and the VCRC of the packet and that ICRC.
enum class Crcs : uint64_t {};

constexpr Crcs crcs_of(uint32_t icrc, uint16_t vcrc) { return Crcs{icrc | uint64_t{vcrc} << 32}; }
constexpr uint32_t icrc_in(Crcs crcs) { return uint32_t(raw(crcs)); }
constexpr uint16_t vcrc_in(Crcs crcs) { return uint16_t(raw(crcs) >> 32); }

// What every path computes, with no instruction that a CPU might lack.
struct PortableCrcs {
    // The vectors with which the loop around it may copy.
    static constexpr size_t copy_width = 16;

    // `packet` runs from the LRH through the padding, and holds at least an LRH and a BTH.
    static Crcs compute(Bytes packet);
    // RoCE's ICRC comes in parts of at least 8 bytes; `so_far` is 0 for the first. In each, the byte that is
    // variant in a BTH counts as ones.
    static uint32_t continue_icrc(uint32_t so_far, Bytes part);
};

// One packet at a time. Loops use with_crcs(), in crc_loop.hpp.
struct CrcPath {
    [[nodiscard]] Crcs compute(Bytes packet) const;
    [[nodiscard]] uint32_t continue_icrc(uint32_t so_far, Bytes part) const;

    std::string_view name;
    unsigned vector_bits;
};

// Those that this CPU can run, from the portable one to the widest.
std::vector<CrcPath> crc_paths();

// Chosen on first use, when EAL has read --force-max-simd-bitwidth.
const CrcPath& chosen_crc_path();

}  // namespace ipath
