#include "ipath/ipath_pmd/wire/crc_paths.hpp"

#include <algorithm>
#include <bit>

#include "ipath/ipath_pmd/wire/headers.hpp"

#ifdef __x86_64__
#include <immintrin.h>

// Both CRCs from one pass of carry-less multiplication.
//
// Read little-endian, n bytes are a polynomial M in y, and their bit-reflected CRC is M / y^8n modulo the
// reflected polynomial. We work modulo the product of the two polynomials, whose 48 bits still fit a
// multiplier's operand, so one sum serves both. Each 8-byte word is multiplied by a factor for its distance
// from the end, so that no product waits for another. The ICRC's sum is then corrected for the variant
// fields.
namespace ipath {
namespace {

constexpr uint64_t product(uint64_t a, uint64_t b) {
    uint64_t sum = 0;
    for (; b != 0; b &= b - 1) sum ^= a << std::countr_zero(b);
    return sum;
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

// Sums carry a factor of y^96, which the reduction divides out.
constexpr int excess_bits = 96;
constexpr size_t longest = round_up(max_packet_size, 8);

// Packets are whole 4-byte words, so there are two rows: for distances of 8k, and of 8k + 4.
alignas(64) constexpr auto factor_rows = [] {
    constexpr uint64_t both = product(icrc_polynomial, vcrc_polynomial);
    std::array<std::array<uint64_t, longest / 8 + 1>, 2> rows{};
    uint64_t factor = scaled(1, excess_bits, both);
    for (size_t distance = 0; distance <= longest; distance += 4, factor = scaled(factor, -32, both))
        rows[distance / 4 % 2][longest / 8 - distance / 8] = factor;
    return rows;
}();

// The factors of the word that starts `distance` bytes before the end, and of those after it.
const uint64_t* factors_from(size_t distance) {
    return &factor_rows[distance / 4 % 2][longest / 8 - distance / 8];
}

constexpr std::array<int64_t, 16> zeros_then_ones{0, 0, 0, 0, 0, 0, 0, 0, -1, -1, -1, -1, -1, -1, -1, -1};

__m128i load_vector(const void* from) { return _mm_loadu_si128(static_cast<const __m128i_u*>(from)); }

// Wide vectors go by reference, since by value their ABI would depend on each function's target.
[[gnu::target("pclmul")]] void add_products(__m128i& sum, const __m128i& words, const void* factors) {
    const auto by = load_vector(factors);
    sum ^= _mm_clmulepi64_si128(words, by, 0x00) ^ _mm_clmulepi64_si128(words, by, 0x11);
}
[[gnu::target("avx2,vpclmulqdq")]] void add_products(__m256i& sum, const __m256i& words,
                                                     const void* factors) {
    const __m256i by = _mm256_loadu_si256(static_cast<const __m256i_u*>(factors));
    sum ^= _mm256_clmulepi64_epi128(words, by, 0x00) ^ _mm256_clmulepi64_epi128(words, by, 0x11);
}
[[gnu::target("avx512f,vpclmulqdq")]] void add_products(__m512i& sum, const __m512i& words,
                                                        const void* factors) {
    const __m512i by = _mm512_loadu_si512(factors);
    sum ^= _mm512_clmulepi64_epi128(words, by, 0x00) ^ _mm512_clmulepi64_epi128(words, by, 0x11);
}

template <size_t width>
struct VectorOf {
    using Type [[gnu::vector_size(width)]] = long long;
};

constexpr long long vcrc_seed = 0xffff;
constexpr long long icrc_seed = 0xffff'ffff;

// The packet, seeded as for the VCRC, reduced to 111 bits.
template <size_t width>
__m128i sum_of_products(Bytes packet) {
    if constexpr (width > sizeof(__m128i))
        if (packet.size() <= width) return sum_of_products<width / 2>(packet);

    using Vector = typename VectorOf<width>::Type;
    const uint64_t* factors = factors_from(packet.size());
    Vector sum{};
    Vector words;
    std::memcpy(&words, packet.data(), width);
    add_products(sum, words ^ Vector{vcrc_seed}, factors);
    size_t done = width;
    for (; done + width < packet.size(); done += width) {
        std::memcpy(&words, &packet[done], width);
        add_products(sum, words, factors + done / 8);
    }
    // The last vector ends with the packet; the part of it that has been counted is masked off.
    Vector uncounted;
    std::memcpy(&uncounted, &bytes_of(zeros_then_ones)[64 - width + packet.size() - done], width);
    std::memcpy(&words, packet.last(width).data(), width);
    add_products(sum, words & uncounted, factors_from(width));

    if constexpr (width == 64) sum ^= __builtin_shufflevector(sum, sum, 4, 5, 6, 7, 0, 1, 2, 3);
    __m128i total = __builtin_shufflevector(sum, sum, 0, 1);
    if constexpr (width >= 32) total ^= __builtin_shufflevector(sum, sum, 2, 3);
    return total;
}

__m128i pair(uint64_t low, uint64_t high = 0) { return _mm_set_epi64x(int64_t(high), int64_t(low)); }

// Turns the VCRC's sum into the ICRC's, by adding the bits in which their inputs differ.
__m128i with_variant_bits_set(__m128i sum, Bytes packet) {
    constexpr size_t global_bth = sizeof(Lrh) + sizeof(Grh);
    const uint64_t* factors = factors_from(packet.size());
    __m128i variant = pair(lrh_variant_bits, bth_variant_bits);
    if (load<Lrh>(packet.data()).next() == NextHeader::grh) [[unlikely]] {
        variant = pair(~uint64_t{0}, grh_variant_bits);
        if (packet.size() >= global_bth + 8)
            add_products(sum, pair(~load<uint64_t>(&packet[global_bth]) & bth_variant_bits),
                         factors + global_bth / 8);
    }
    add_products(sum, (~load_vector(packet.data()) & variant) ^ pair(icrc_seed ^ vcrc_seed), factors);
    return sum;
}

[[gnu::target("pclmul")]] __m128i low_times(__m128i value, uint64_t factor) {
    return _mm_clmulepi64_si128(value, pair(factor), 0x00);
}

// value / y^bits modulo the polynomial, in at most 79 bits.
template <uint64_t polynomial, int bits>
__m128i shorten(__m128i value) {
    constexpr uint64_t factor = scaled(1, -bits, polynomial);
    return _mm_srli_si128(value, bits / 8) ^
           low_times(value & pair(~uint64_t{0} >> (64 - bits), ~uint64_t{0}), factor);
}

// value / y^64 modulo the polynomial, exactly: Montgomery's reduction.
template <uint64_t polynomial>
uint32_t remainder(__m128i value) {
    constexpr uint64_t inverse = reciprocal(polynomial);
    return uint32_t((value ^ low_times(low_times(value, inverse), polynomial))[1]);
}

template <size_t width>
Crcs multiplied_crcs(Bytes packet) {
    if (packet.size() % 4 != 0 || packet.size() > longest) [[unlikely]]
        return portable_crcs(packet);
    const __m128i sum = sum_of_products<width>(packet);
    const uint32_t icrc =
        ~remainder<icrc_polynomial>(shorten<icrc_polynomial, 32>(with_variant_bits_set(sum, packet)));
    // The VCRC goes on for the ICRC's 32 bits.
    const __m128i with_icrc = shorten<vcrc_polynomial, 64>(sum) ^ pair(uint64_t{icrc} << 32);
    return {icrc, uint16_t(~remainder<vcrc_polynomial>(with_icrc))};
}

template <size_t width>
uint32_t multiplied_icrc(Bytes bytes) {
    if (bytes.size() % 4 != 0 || bytes.size() > longest) [[unlikely]]
        return portable_masked_icrc(bytes);
    __m128i sum = sum_of_products<width>(bytes);
    add_products(sum, pair(icrc_seed ^ vcrc_seed), factors_from(bytes.size()));
    return ~remainder<icrc_polynomial>(shorten<icrc_polynomial, 32>(sum));
}

[[gnu::target("pclmul"), gnu::flatten]] uint32_t sse_icrc(Bytes bytes) { return multiplied_icrc<16>(bytes); }
[[gnu::target("pclmul,avx2,vpclmulqdq"), gnu::flatten]] uint32_t avx2_icrc(Bytes bytes) {
    return multiplied_icrc<32>(bytes);
}
[[gnu::target("pclmul,avx512f,avx512vl,vpclmulqdq"), gnu::flatten]] uint32_t avx512_icrc(Bytes bytes) {
    return multiplied_icrc<64>(bytes);
}

[[gnu::target("pclmul"), gnu::flatten]] Crcs sse_crcs(Bytes packet) { return multiplied_crcs<16>(packet); }
[[gnu::target("pclmul,avx2,vpclmulqdq"), gnu::flatten]] Crcs avx2_crcs(Bytes packet) {
    return multiplied_crcs<32>(packet);
}
[[gnu::target("pclmul,avx512f,avx512vl,vpclmulqdq"), gnu::flatten]] Crcs avx512_crcs(Bytes packet) {
    return multiplied_crcs<64>(packet);
}

}  // namespace
}  // namespace ipath
#endif

std::vector<ipath::CrcPath> ipath::crc_paths() {
    std::vector<CrcPath> paths{{"portable", 0, portable_crcs, portable_masked_icrc}};
#ifdef __x86_64__
    if (__builtin_cpu_supports("pclmul")) paths.push_back({"sse", 128, sse_crcs, sse_icrc});
    if (__builtin_cpu_supports("vpclmulqdq")) {
        if (__builtin_cpu_supports("avx2")) paths.push_back({"avx2", 256, avx2_crcs, avx2_icrc});
        if (__builtin_cpu_supports("avx512vl")) paths.push_back({"avx512", 512, avx512_crcs, avx512_icrc});
    }
#endif
    return paths;
}
