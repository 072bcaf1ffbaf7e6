#pragma once

#include <functional>
#include <vector>

#include "ipath/inet/ip.hpp"

// IPv6 neighbour discovery (RFC 4861), over Ethernet or IPoIB (RFC 4391, 9.3). Packets start at the IPv6
// header, and `link_size` is the size of the link's addresses.
namespace ipath::inet {

enum class NdType : uint8_t {
    router_solicitation = 133,
    router_advertisement = 134,
    neighbor_solicitation = 135,
    neighbor_advertisement = 136,
    redirect = 137,
};

// Any of the five messages, as far as resolving addresses goes.
struct NdMessage {
    static constexpr uint8_t router_flag = 0x80;
    static constexpr uint8_t solicited_flag = 0x40;
    static constexpr uint8_t override_flag = 0x20;

    // Empty unless it passes the checks of RFC 4861, 6.1, 7.1 and 8.1 that need no state.
    static std::optional<NdMessage> parse(Bytes packet, size_t link_size);
    // For a neighbour solicitation or advertisement.
    [[nodiscard]] std::vector<uint8_t> build() const;

    bool operator==(const NdMessage&) const = default;

    NdType type;
    IpAddress source;
    IpAddress destination;
    IpAddress target;  // Not in router messages.
    uint8_t flags;     // A neighbour advertisement's.
    // The target's in a neighbour advertisement or redirect, and otherwise the source's.
    std::optional<LinkAddress> link_address;
};

// The same message for another kind of link: each link-address option is replaced by what `translate` makes
// of it, and the length and checksum are put right. Empty if the message is not valid or `translate` gives
// nothing.
using LinkAddressMap = std::function<std::optional<LinkAddress>(const LinkAddress&)>;
std::optional<std::vector<uint8_t>> translate_nd(Bytes packet, size_t link_size,
                                                 const LinkAddressMap& translate);

}  // namespace ipath::inet
