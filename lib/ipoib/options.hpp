#pragma once

#include <optional>
#include <string_view>

#include "ipath/core/clock.hpp"
#include "ipath/ipath_pmd/wire/types.hpp"

namespace ipoib {

enum class Mode : uint8_t { datagram, connected };

// Of one interface in connected mode. Beyond them, peers are served by datagram.
struct ConnectionLimits {
    size_t sending = 16384;
    size_t receiving = 16384;
    // A connection that sends nothing for one or two of these is closed.
    ipath::Duration idle = std::chrono::minutes{5};
};

// What users choose for an interface, as device arguments and configuration files say it.
struct Options {
    static constexpr uint32_t min_mtu = 68;  // RFC 791.
    static constexpr uint32_t max_datagram_mtu = 4092;
    static constexpr uint32_t max_connected_mtu = 65520;

    std::optional<ipath::Pkey> pkey;  // Without one, it follows whatever is at index 0.
    Mode mode = Mode::datagram;
    std::optional<uint32_t> mtu;    // An upper limit: the broadcast group's, or a connection's, applies too.
    std::optional<ipath::Gid> gid;  // One of the port's. Without one, it follows the first.
    bool router = false;            // The application's to set: neighbour advertisements then say so.
    ConnectionLimits connections;

    static constexpr std::array<std::string_view, 4> keys{"pkey", "mode", "mtu", "gid"};
    // Takes one of `keys`. A SetupError names the cause and the valid choices; the caller adds the place.
    void set(std::string_view key, std::string_view value);
    // Refuses options that do not go together. It touches no device.
    void validate() const;
    // The longest packet that any destination could take.
    [[nodiscard]] uint32_t max_mtu() const {
        return mtu.value_or(mode == Mode::connected ? max_connected_mtu : max_datagram_mtu);
    }
};

std::string_view to_string(Mode mode);

}  // namespace ipoib
