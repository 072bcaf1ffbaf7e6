#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <immintrin.h>

#include "ipath/core/simd.hpp"

// Lets a loop be written once and compiled for each width of vector. Nothing wider than the build's own
// target crosses a call: a kernel and all that it uses are inlined into the function of their width.
namespace ipath {

template <size_t bytes>
using Width = std::integral_constant<size_t, bytes>;

// The widest vectors that could be used when it was made.
class Vectors {
public:
    // Calls kernel(Width<16>{}) or kernel(Width<32>{}).
    template <class Kernel>
    auto run(const Kernel& kernel) const {
        return avx2_ ? run_avx2(kernel) : run_baseline(kernel);
    }

private:
    template <class Kernel>
    [[gnu::flatten, gnu::noinline]] static auto run_baseline(const Kernel& kernel) {
        return kernel(Width<16>{});
    }
    template <class Kernel>
    [[gnu::target("avx2"), gnu::flatten]] static auto run_avx2(const Kernel& kernel) {
        return kernel(Width<32>{});
    }

    bool avx2_ = may_use_avx2();
};

template <size_t width>
struct VectorOf {
    // An alias would lose the attributes.
    typedef uint64_t Aligned [[gnu::vector_size(width)]];
    typedef uint64_t Unaligned [[gnu::vector_size(width), gnu::aligned(1)]];
};

// 32 bytes in registers: a packet's headers, or the fields of an mbuf.
template <size_t width>
class Block {
public:
    static constexpr size_t size = 32;

    [[gnu::always_inline]] explicit Block(const void* bytes) {
        for (size_t i = 0; i < count; ++i) parts_[i] = static_cast<const Unaligned*>(bytes)[i];
    }
    [[gnu::always_inline]] Block(uint64_t a, uint64_t b, uint64_t c, uint64_t d) {
        if constexpr (count == 1) {
            parts_[0] = Part{a, b, c, d};
        } else {
            parts_[0] = Part{a, b};
            parts_[1] = Part{c, d};
        }
    }

    [[gnu::always_inline]] void store(void* bytes) const {
        for (size_t i = 0; i < count; ++i) static_cast<Unaligned*>(bytes)[i] = parts_[i];
    }
    // Past the caches, to an address that is a multiple of 32.
    [[gnu::always_inline]] void stream(void* bytes) const {
        for (size_t i = 0; i < count; ++i) stream_part(static_cast<Part*>(bytes)[i], parts_[i]);
    }
    [[nodiscard, gnu::always_inline]] uint64_t word(size_t index) const {
        return parts_[index / (width / 8)][index % (width / 8)];
    }

    [[gnu::always_inline]] Block& operator|=(const Block& other) {
        for (size_t i = 0; i < count; ++i) parts_[i] |= other.parts_[i];
        return *this;
    }

    // Whether the two agree in the bits of `mask`.
    [[nodiscard, gnu::always_inline]] bool matches(const Block& other, const Block& mask) const {
        if constexpr (count == 1) {
            return are_disjoint(parts_[0] ^ other.parts_[0], mask.parts_[0]);
        } else {
            const auto differs = __m128i(((parts_[0] ^ other.parts_[0]) & mask.parts_[0]) |
                                         ((parts_[1] ^ other.parts_[1]) & mask.parts_[1]));
            return _mm_testz_si128(differs, differs) != 0;
        }
    }

private:
    static constexpr size_t count = size / width;
    using Part = typename VectorOf<width>::Aligned;
    using Unaligned = typename VectorOf<width>::Unaligned;

    [[gnu::target("avx2")]] static bool are_disjoint(const Part& one, const Part& other) {
        return _mm256_testz_si256(__m256i(one), __m256i(other)) != 0;
    }

    static void stream_part(VectorOf<16>::Aligned& to, const VectorOf<16>::Aligned& from) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(&to), __m128i(from));
    }
    [[gnu::target("avx2")]] static void stream_part(VectorOf<32>::Aligned& to,
                                                    const VectorOf<32>::Aligned& from) {
        _mm256_stream_si256(reinterpret_cast<__m256i*>(&to), __m256i(from));
    }

    Part parts_[count];
};

// Copies `size` bytes, a multiple of 32.
template <size_t width, size_t size>
[[gnu::always_inline]] inline void copy_blocks(uint8_t* to, const uint8_t* from) {
#pragma GCC unroll 4
    for (size_t at = 0; at < size; at += Block<width>::size) Block<width>{from + at}.store(to + at);
}

}  // namespace ipath
