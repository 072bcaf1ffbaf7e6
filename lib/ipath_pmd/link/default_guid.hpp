#pragma once

#include <string_view>

#include <unistd.h>

#include "ipath/ipath_pmd/wire/types.hpp"

namespace ipath {

// FNV-1a, because GUIDs must not change with the standard library.
constexpr uint64_t stable_hash(std::string_view text) {
    uint64_t hash = 0xcbf2'9ce4'8422'2325;
    for (const char letter : text) hash = (hash ^ uint8_t(letter)) * 0x100'0000'01b3;
    return hash;
}

// A locally administered EUI-64 that is always the same for this name on this host.
inline Guid guid_named(const std::string& name) {
    std::array<char, 256> host{};
    gethostname(host.data(), host.size() - 1);
    return Guid(uint64_t{0x02} << 56 | stable_hash(name + " on " + host.data()) >> 8);
}

}  // namespace ipath
