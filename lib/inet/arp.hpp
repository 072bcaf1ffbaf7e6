#pragma once

#include <optional>
#include <vector>

#include "ipath/inet/address.hpp"

namespace ipath::inet {

// ARP for IPv4 (RFC 826), over Ethernet or IPoIB (RFC 4391, 9.2): the size of the link addresses says which.
struct ArpMessage {
    enum class Operation : uint16_t { request = 1, reply = 2 };

    // Empty unless it is a request or reply for a link whose addresses have `link_size` bytes.
    static std::optional<ArpMessage> parse(Bytes packet, size_t link_size);
    // The sender's link address decides the hardware type; a target link address left empty is sent as zeros.
    [[nodiscard]] std::vector<uint8_t> build() const;

    bool operator==(const ArpMessage&) const = default;

    Operation operation;
    LinkAddress sender_link;
    IpAddress sender;
    LinkAddress target_link;
    IpAddress target;
};

}  // namespace ipath::inet
