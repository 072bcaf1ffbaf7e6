#pragma once

#include <algorithm>
#include <bit>

#include <immintrin.h>
#include <rte_prefetch.h>

#include "ipath/ipath_pmd/wire/crc_paths.hpp"
#include "ipath/ipath_pmd/wire/headers.hpp"

// Both CRCs from one pass of carry-less multiplication.
//
// Read little-endian, n bytes are a polynomial M in y, and their bit-reflected CRC is M / y^8n modulo the
// reflected polynomial. We work modulo the product of the two polynomials, whose 48 bits still fit a
// multiplier's operand, so one sum and one reduction serve both. Each 8-byte word is multiplied by a factor
// for its distance from the end, so that no product waits for another.
//
// The two CRCs read different bytes, because of their seeds and the variant fields. By the Chinese remainder
// theorem there is one change to the first 16 bytes that looks to each polynomial like the change it needs.
namespace ipath::multiplied {

constexpr uint64_t product(uint64_t a, uint64_t b) {
    uint64_t sum = 0;
    for (; b != 0; b &= b - 1) sum ^= a << std::countr_zero(b);
    return sum;
}

constexpr uint64_t modulo(uint64_t value, uint64_t polynomial) {
    for (int shift = std::countl_zero(polynomial); shift >= 0; --shift)
        value = std::min(value, value ^ polynomial << shift);
    return value;
}

// value * y^exponent, modulo `polynomial`.
constexpr uint64_t scaled(uint64_t value, int exponent, uint64_t polynomial) {
    for (; exponent < 0; ++exponent) value = (value ^ (value & 1) * polynomial) >> 1;
    for (; exponent > 0; --exponent) value = std::min(value << 1, value << 1 ^ polynomial);
    return value;
}

// 1 / polynomial, modulo y^64.
constexpr uint64_t reciprocal(uint64_t polynomial) {
    uint64_t result = 0;
    for (uint64_t bit = 1; bit != 0; bit <<= 1) result |= (product(result, polynomial) ^ 1) & bit;
    return result;
}

inline constexpr uint64_t both_polynomials = product(icrc_polynomial, vcrc_polynomial);

// What is value * y^exponent to the ICRC's polynomial, and 0 to the VCRC's.
constexpr uint64_t for_icrc_alone(uint64_t value, int exponent = 0) {
    // The ICRC's polynomial is irreducible, so dividing is multiplying by the power 2 + 4 + ... + 2^31.
    uint64_t quotient = scaled(modulo(value, icrc_polynomial), exponent, icrc_polynomial);
    uint64_t power = vcrc_polynomial;
    for (int bit = 1; bit < 32; ++bit) {
        power = modulo(product(power, power), icrc_polynomial);
        quotient = modulo(product(quotient, power), icrc_polynomial);
    }
    return product(quotient, vcrc_polynomial);
}

inline constexpr size_t longest = round_up(max_packet_size, 8);
inline constexpr size_t widest = sizeof(__m512i);

// Each has an extra y^64, which the reduction divides out.
class Factors {
public:
    constexpr explicit Factors(uint64_t polynomial) {
        uint64_t factor = scaled(1, 64, polynomial);
        for (size_t distance = 0; distance <= longest;
             distance += 4, factor = scaled(factor, -32, polynomial))
            rows_[distance / 4 % 2][longest / 8 - distance / 8] = factor;
    }

    // That of the word that starts `distance` bytes before the end, followed by those of the words after it.
    [[nodiscard]] const uint64_t* from(size_t distance) const {
        return &rows_[distance / 4 % 2][longest / 8 - distance / 8];
    }

private:
    // Packets are whole 4-byte words, so there are two rows: for distances of 8k, and of 8k + 4.
    std::array<std::array<uint64_t, longest / 8 + 1>, 2> rows_{};
};

struct alignas(widest) Tables {
    Factors for_both{both_polynomials};
    Factors for_icrc{icrc_polynomial};
    // What the top two bytes of a remainder add to the CRCs. The other four go into the ICRC as they are.
    std::array<std::array<uint64_t, 256>, 2> top_bytes;
    std::array<uint8_t, 2 * widest> zeros_then_ones;
};
extern const Tables tables;

inline __m128i pair(uint64_t low, uint64_t high = 0) { return _mm_set_epi64x(int64_t(high), int64_t(low)); }

// Wide vectors go by reference, since by value their ABI would depend on each function's target.
[[gnu::target("pclmul")]] inline void add_products(__m128i& sum, const __m128i& words, const void* factors) {
    const __m128i by = _mm_loadu_si128(static_cast<const __m128i_u*>(factors));
    sum ^= _mm_clmulepi64_si128(words, by, 0x00) ^ _mm_clmulepi64_si128(words, by, 0x11);
}
[[gnu::target("avx2,vpclmulqdq")]] inline void add_products(__m256i& sum, const __m256i& words,
                                                            const void* factors) {
    const __m256i by = _mm256_loadu_si256(static_cast<const __m256i_u*>(factors));
    sum ^= _mm256_clmulepi64_epi128(words, by, 0x00) ^ _mm256_clmulepi64_epi128(words, by, 0x11);
}
[[gnu::target("avx512f,vpclmulqdq")]] inline void add_products(__m512i& sum, const __m512i& words,
                                                               const void* factors) {
    const __m512i by = _mm512_loadu_si512(factors);
    sum ^= _mm512_clmulepi64_epi128(words, by, 0x00) ^ _mm512_clmulepi64_epi128(words, by, 0x11);
}

template <size_t width>
struct VectorOf {
    using Type [[gnu::vector_size(width)]] = long long;
};

// At least 16 bytes, with `change` added to the first 16, reduced to at most 111 bits.
template <size_t width>
__m128i sum_of_products(Bytes bytes, __m128i change, const Factors& table, size_t lookahead = 0) {
    if constexpr (width > sizeof(__m128i))
        if (bytes.size() <= width) [[unlikely]]
            return sum_of_products<width / 2>(bytes, change, table, lookahead);

    using Vector = typename VectorOf<width>::Type;
    const uint64_t* factors = table.from(bytes.size());
    Vector sum{};
    Vector words;
    std::memcpy(&words, bytes.data(), width);
    add_products(sum, words ^ Vector{change[0], change[1]}, factors);
    size_t done = width;
    for (; done + width < bytes.size(); done += width) {
        if (lookahead != 0) rte_prefetch0(&bytes[done] + lookahead);
        std::memcpy(&words, &bytes[done], width);
        add_products(sum, words, factors + done / 8);
    }
    // The last vector ends with the bytes; the part of it that has been counted is masked off.
    Vector uncounted;
    std::memcpy(&uncounted, &tables.zeros_then_ones[widest - width + bytes.size() - done], width);
    std::memcpy(&words, bytes.last(width).data(), width);
    add_products(sum, words & uncounted, table.from(width));

    if constexpr (width == 64) sum ^= __builtin_shufflevector(sum, sum, 4, 5, 6, 7, 0, 1, 2, 3);
    __m128i total = __builtin_shufflevector(sum, sum, 0, 1);
    if constexpr (width >= 32) total ^= __builtin_shufflevector(sum, sum, 2, 3);
    return total;
}

// sum / y^64 modulo the polynomial whose factors made it, exactly: Montgomery's reduction.
template <uint64_t polynomial>
[[gnu::target("pclmul")]] uint64_t reduced(__m128i sum) {
    constexpr uint64_t inverse = reciprocal(polynomial);
    const __m128i by = pair(inverse, polynomial);
    return (sum ^ _mm_clmulepi64_si128(_mm_clmulepi64_si128(sum, by, 0x00), by, 0x10))[1];
}

// Both CRCs, not yet inverted, from the remainder modulo both polynomials.
inline uint64_t separated(uint64_t remainder) {
    return uint32_t(remainder) ^ tables.top_bytes[0][uint8_t(remainder >> 32)] ^
           tables.top_bytes[1][remainder >> 40];
}

inline constexpr uint64_t vcrc_seed = 0xffff;
inline constexpr uint64_t icrc_seed = 0xffff'ffff;
inline constexpr uint64_t seeds = vcrc_seed ^ for_icrc_alone(icrc_seed ^ vcrc_seed);

// The change that seeds both CRCs of a packet, and sets its variant bits for the ICRC.
inline __m128i change_for(Bytes packet) {
    constexpr uint64_t grh_bit = uint64_t{raw(NextHeader::grh) ^ raw(NextHeader::bth)} << 8;
    const auto lrh = load<uint64_t>(packet.data());
    const auto next = load<uint64_t>(&packet[sizeof(Lrh)]);
    if (((lrh & (lrh_variant_bits | grh_bit)) | (next & bth_variant_bits)) == 0) [[likely]] {
        constexpr uint64_t usual =
            seeds ^ for_icrc_alone(lrh_variant_bits) ^ for_icrc_alone(bth_variant_bits, 64);
        return pair(usual);
    }

    constexpr size_t global_bth = sizeof(Lrh) + sizeof(Grh);
    static constexpr std::array<uint64_t, 4> factors{for_icrc_alone(1), for_icrc_alone(1, 64),
                                                     for_icrc_alone(1, 8 * global_bth)};
    __m128i change = pair(seeds);
    if (load<Lrh>(packet.data()).next() != NextHeader::grh) {
        add_products(change, pair(~lrh & lrh_variant_bits, ~next & bth_variant_bits), factors.data());
        return change;
    }
    add_products(change, pair(~lrh, ~next & grh_variant_bits), factors.data());
    if (packet.size() >= global_bth + 8)
        add_products(change, pair(~load<uint64_t>(&packet[global_bth]) & bth_variant_bits), &factors[2]);
    return change;
}

// As PortableCrcs, `width` bytes at a time.
template <size_t width>
struct VectorCrcs {
    static constexpr size_t copy_width = std::min<size_t>(width, 32);

    // With a `lookahead`, it prefetches that far from each vector but the first and the last. Paced by the
    // multiplications, the prefetches are not dropped, as many in a row would be.
    static Crcs compute(Bytes packet, size_t lookahead = 0) {
        if (!fits(packet)) [[unlikely]]
            return PortableCrcs::compute(packet);
        // The VCRC reads the ICRC once that has been inverted.
        constexpr Crcs inversion = crcs_of(icrc_seed, vcrc_seed ^ scaled(icrc_seed, -32, vcrc_polynomial));
        const __m128i sum = sum_of_products<width>(packet, change_for(packet), tables.for_both, lookahead);
        return Crcs{separated(reduced<both_polynomials>(sum)) ^ raw(inversion)};
    }

    static uint32_t continue_icrc(uint32_t so_far, Bytes part) {
        if (!fits(part)) [[unlikely]]
            return PortableCrcs::continue_icrc(so_far, part);
        const uint64_t change = ~so_far | (~load<uint64_t>(part.data()) & bth_variant_bits);
        return ~uint32_t(
            reduced<icrc_polynomial>(sum_of_products<width>(part, pair(change), tables.for_icrc)));
    }

private:
    // A size that is no multiple of 4 is rotated out of range.
    static bool fits(Bytes bytes) {
        return std::rotr(bytes.size() - sizeof(__m128i), 2) <= (longest - sizeof(__m128i)) / 4;
    }
};

}  // namespace ipath::multiplied
