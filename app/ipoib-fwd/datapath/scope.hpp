#pragma once

#include "ipath/inet/address.hpp"

namespace ipath::router {

// How far a packet to or from an address may travel (RFC 1812, 5.3.7; RFC 3927, 7; RFC 4291, 2.5).
enum class Scope : uint8_t {
    global,
    link_local,
    link_group,  // 255.255.255.255, 224.0.0.0/24 and ff02::/16.
    multicast,
    martian,  // Unspecified, loopback or reserved.
};

constexpr Scope scope_of_v4(const uint8_t* address) {
    const uint8_t first = address[0];
    if (first == 169 && address[1] == 254) return Scope::link_local;
    if (first == 0 || first == 127) return Scope::martian;
    if (first < 224) return Scope::global;
    if (first >= 240)
        return (first & address[1] & address[2] & address[3]) == 255 ? Scope::link_group : Scope::martian;
    return first == 224 && address[1] == 0 && address[2] == 0 ? Scope::link_group : Scope::multicast;
}

inline Scope scope_of_v6(const uint8_t* address) {
    if (address[0] == 0xff) return (address[1] & 0xf) == 2 ? Scope::link_group : Scope::multicast;
    if (address[0] == 0xfe && (address[1] & 0xc0) == 0x80) return Scope::link_local;
    // ::/64 has the unspecified, loopback and IPv4-mapped addresses.
    return load<uint64_t>(address) == 0 ? Scope::martian : Scope::global;
}

inline Scope scope_of(const inet::IpAddress& address) {
    return address.is_v4() ? scope_of_v4(address.wire().data()) : scope_of_v6(address.bytes.data());
}

}  // namespace ipath::router
