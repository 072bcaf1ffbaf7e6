#pragma once

#include <optional>
#include <string_view>

#include "ipath/ipath_pmd/wire/types.hpp"

namespace ipoib {

enum class Mode : uint8_t { datagram, connected };

// What users choose for an interface, as device arguments and configuration files say it.
struct Options {
    static constexpr uint32_t min_mtu = 68;  // RFC 791.
    static constexpr uint32_t max_datagram_mtu = 4092;

    std::optional<ipath::Pkey> pkey;  // Without one, it follows whatever is at index 0.
    Mode mode = Mode::datagram;
    std::optional<uint32_t> mtu;    // An upper limit: the broadcast group's applies too.
    std::optional<ipath::Gid> gid;  // One of the port's. Without one, it follows the first.
    bool router = false;            // The application's to set: neighbour advertisements then say so.

    static constexpr std::array<std::string_view, 4> keys{"pkey", "mode", "mtu", "gid"};
    // Takes one of `keys`. A SetupError names the cause and the valid choices; the caller adds the place.
    void set(std::string_view key, std::string_view value);
    // Refuses options that do not go together. It touches no device.
    void validate() const;
};

std::string_view to_string(Mode mode);

}  // namespace ipoib
