#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string>

#include <infiniband/verbs.h>

#include "ipath/core/bytes.hpp"

namespace ipath {

enum class Lid : uint16_t { none = 0, first_multicast = 0xc000, permissive = 0xffff };
enum class Qpn : uint32_t { smi = 0, gsi = 1, multicast = 0xff'ffff };
enum class Pkey : uint16_t { none = 0, default_limited = 0x7fff, default_full = 0xffff };
enum class Qkey : uint32_t { gsi = 0x8001'0000 };
enum class Guid : uint64_t { none = 0 };

constexpr bool is_multicast(Lid lid) { return lid >= Lid::first_multicast && lid != Lid::permissive; }

inline constexpr uint16_t full_member_bit = 0x8000;
constexpr bool is_full_member(Pkey pkey) { return (raw(pkey) & full_member_bit) != 0; }
constexpr Pkey as_full_member(Pkey pkey) { return Pkey(raw(pkey) | full_member_bit); }
constexpr bool is_valid(Pkey pkey) { return (raw(pkey) & ~full_member_bit) != 0; }
constexpr bool same_partition(Pkey a, Pkey b) {
    return is_valid(a) && as_full_member(a) == as_full_member(b);
}
// IBA 10.9.3: two limited members do not talk.
constexpr bool may_talk(Pkey a, Pkey b) {
    return same_partition(a, b) && (is_full_member(a) || is_full_member(b));
}

struct Gid {
    static constexpr uint64_t default_prefix = 0xfe80'0000'0000'0000;

    static Gid of(Guid guid, uint64_t prefix = default_prefix);
    [[nodiscard]] uint64_t prefix() const { return load<BigEndian<uint64_t>>(bytes.data()).get(); }
    [[nodiscard]] Guid guid() const { return load<BigEndian<Guid>>(&bytes[8]).get(); }
    [[nodiscard]] constexpr bool is_multicast() const { return bytes[0] == 0xff; }
    constexpr auto operator<=>(const Gid&) const = default;

    std::array<uint8_t, 16> bytes;
};

// Wraps at 2^24, so it has a signed distance but no operator<.
class Psn {
public:
    constexpr Psn() = default;
    constexpr explicit Psn(uint32_t value) : value_{value & 0xff'ffff} {}
    constexpr explicit operator uint64_t() const { return value_; }
    [[nodiscard]] constexpr uint32_t value() const { return value_; }
    constexpr Psn operator+(uint32_t packets) const { return Psn{value_ + packets}; }
    constexpr int32_t operator-(Psn from) const { return int32_t((value_ - from.value_) << 8) >> 8; }
    constexpr bool operator==(const Psn&) const = default;

private:
    uint32_t value_ = 0;
};

constexpr uint32_t mtu_bytes(ibv_mtu mtu) { return 128U << mtu; }

std::string to_string(Guid guid);
std::string to_string(Pkey pkey);
std::string to_string(const Gid& gid);

}  // namespace ipath
