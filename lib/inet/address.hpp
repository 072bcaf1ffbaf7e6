#pragma once

#include <array>
#include <bit>
#include <compare>
#include <string>
#include <string_view>

#include "ipath/core/bytes.hpp"

namespace ipath::inet {

enum class Family : uint8_t { v4, v6 };
enum class EtherType : uint16_t { ipv4 = 0x0800, arp = 0x0806, vlan = 0x8100, ipv6 = 0x86dd };

// An IPv6 address, or an IPv4 address in its mapped form, ::ffff:a.b.c.d.
struct IpAddress {
    static IpAddress from_v4(const void* network_order) {
        const uint64_t word = load<uint32_t>(network_order);
        constexpr bool little = std::endian::native == std::endian::little;
        return from_halves(0, little ? word << 32 | 0xffff'0000 : word | 0xffff'0000'0000);
    }
    static IpAddress from_v6(const void* network_order) {
        const auto* wire = static_cast<const uint8_t*>(network_order);
        return from_halves(load<uint64_t>(wire), load<uint64_t>(wire + 8));
    }
    // Built from whole words, so that a look-up keeps it in two registers.
    static IpAddress from_halves(uint64_t first, uint64_t second) {
        IpAddress address;
        store(address.bytes.data(), first);
        store(&address.bytes[8], second);
        return address;
    }
    // Throws a SetupError that shows the valid forms.
    static IpAddress parse(std::string_view text);

    [[nodiscard]] bool is_v4() const {
        return half(0) == 0 && load<BigEndian<uint32_t>>(&bytes[8]).get() == 0xffff;
    }
    [[nodiscard]] Family family() const { return is_v4() ? Family::v4 : Family::v6; }
    // Four bytes or sixteen, as on the wire.
    [[nodiscard]] Bytes wire() const { return Bytes{bytes}.subspan(is_v4() ? 12 : 0); }
    [[nodiscard]] bool is_multicast() const { return is_v4() ? bytes[12] >> 4 == 0xe : bytes[0] == 0xff; }
    [[nodiscard]] bool is_unspecified() const {
        return half(0) == 0 && (is_v4() ? load<uint32_t>(&bytes[12]) : half(1)) == 0;
    }
    // IPv6's fe80::/10.
    [[nodiscard]] bool is_link_local() const { return bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80; }
    [[nodiscard]] uint64_t half(size_t which) const { return load<uint64_t>(&bytes[8 * which]); }

    bool operator==(const IpAddress& other) const {
        return half(0) == other.half(0) && half(1) == other.half(1);
    }
    auto operator<=>(const IpAddress&) const = default;

    std::array<uint8_t, 16> bytes;
};

// An address and a prefix length in its own family's bits: an interface's address, or a route's prefix.
struct Prefix {
    // Throws a SetupError that shows the valid forms.
    static Prefix parse(std::string_view text);

    [[nodiscard]] bool contains(const IpAddress& other) const;
    // With the host bits cleared.
    [[nodiscard]] Prefix network() const;
    auto operator<=>(const Prefix&) const = default;

    IpAddress address;
    uint8_t length;
};

// A link-layer address: Ethernet's 6 bytes or IPoIB's 20.
struct LinkAddress {
    static LinkAddress of(Bytes wire);
    // Colon-separated hex of `size` bytes. Throws a SetupError that shows the valid form.
    static LinkAddress parse(std::string_view text, size_t size);

    [[nodiscard]] Bytes wire() const { return Bytes{bytes}.first(size); }
    auto operator<=>(const LinkAddress&) const = default;

    std::array<uint8_t, 20> bytes;
    uint8_t size;
};

std::string to_string(const IpAddress& address);
std::string to_string(const Prefix& prefix);
std::string to_string(const LinkAddress& address);

}  // namespace ipath::inet
