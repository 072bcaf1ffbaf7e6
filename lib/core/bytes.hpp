#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

namespace ipath {

using Bytes = std::span<const uint8_t>;
using MutableBytes = std::span<uint8_t>;

// The number behind a strong type.
template <class Enum>
    requires std::is_enum_v<Enum>
constexpr auto raw(Enum value) {
    return static_cast<std::underlying_type_t<Enum>>(value);
}

template <class T>
T load(const void* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <class T>
void store(void* to, const T& value) {
    std::memcpy(to, &value, sizeof value);
}

template <class T>
Bytes bytes_of(const T& value) {
    return {reinterpret_cast<const uint8_t*>(&value), sizeof value};
}

// The header at the front of `bytes`, or null if they are too few.
template <class Header>
const Header* view_as(Bytes bytes) {
    static_assert(alignof(Header) == 1);
    return bytes.size() < sizeof(Header) ? nullptr : reinterpret_cast<const Header*>(bytes.data());
}

template <class T>
constexpr T round_up(T value, std::type_identity_t<T> power_of_two) {
    return (value + power_of_two - 1) & ~(power_of_two - 1);
}

// A field of N bytes in network order, with no alignment. T is an integer or a strong type over one.
template <class T, size_t N = sizeof(T)>
class BigEndian {
public:
    constexpr BigEndian() = default;
    constexpr BigEndian(T value) {  // NOLINT(google-explicit-constructor): assigned like the value itself.
#pragma GCC unroll 8
        for (size_t i = 0; i < N; ++i) bytes_[i] = uint8_t(static_cast<uint64_t>(value) >> (8 * (N - 1 - i)));
    }

    [[nodiscard]] constexpr T get() const {
        Word value = 0;
#pragma GCC unroll 8
        for (size_t i = 0; i < N; ++i) value = Word(value << 8 | bytes_[i]);
        return static_cast<T>(value);
    }

    constexpr bool operator==(const BigEndian&) const = default;

private:
    using Word = std::conditional_t<N <= 2, uint16_t, std::conditional_t<N <= 4, uint32_t, uint64_t>>;
    std::array<uint8_t, N> bytes_;
};

}  // namespace ipath
