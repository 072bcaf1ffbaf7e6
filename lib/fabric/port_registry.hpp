#pragma once

#include <string_view>

#include "ipath/ipath_pmd/port/port.hpp"
#include "ipath/ipath_pmd/roce/options.hpp"

namespace ipath {

// How to reach a port, as device arguments, configuration files and command lines say it.
struct PortOptions {
    enum class LinkKind : uint8_t { shm, cable, verbs, roce };
    enum class SubnetManager : uint8_t { automatic, on, off };

    LinkKind kind = LinkKind::shm;
    std::string target;  // What follows the colon of link=.
    std::optional<Guid> guid;
    std::optional<bool> crc;
    std::optional<SubnetManager> sm;
    std::optional<std::string> capture;

    // Tells this user from others on the link and survives a restart. It goes into the default GUID.
    std::string identity;
    roce::Options roce;

    static constexpr std::array<std::string_view, 5> keys{"link", "guid", "crc", "sm", "capture"};
    // Takes one of `keys`, or of RoCE's. A SetupError names the cause and the valid choices; the caller adds
    // the place.
    void set(std::string_view key, std::string_view value);
    // Refuses a missing link, or options that its kind does not have. It touches no device.
    void validate() const;
    // The same, for a user of IPoIB.
    void validate_for_ipoib() const;
    [[nodiscard]] std::string link() const;
};

// The port that the options name, with the embedded subnet manager where they call for it. Users of one loop
// that give the same link and GUID share a port, and conflicting options are refused.
std::shared_ptr<Port> open_port(ControlLoop& loop, const PortOptions& options);

}  // namespace ipath
