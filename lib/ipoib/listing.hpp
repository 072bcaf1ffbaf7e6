#pragma once

#include "ipath/inet/address.hpp"
#include "ipath/ipath_pmd/port/port.hpp"

// What an interface knows of the subnet, for display. A path is empty until the SA has given one.
namespace ipoib {

struct PathEntry {
    ipath::Gid gid;
    ipath::Qpn qpn;
    std::optional<ipath::AddressVector> path;
};

struct GroupEntry {
    ipath::inet::IpAddress address;
    ipath::Gid mgid;
    bool receives;  // Or it only sends.
    std::optional<ipath::AddressVector> path;
};

// One connection. Each carries packets one way.
struct ConnectionEntry {
    enum class Direction : uint8_t { send, receive };

    ipath::Gid peer;
    ipath::Qpn peer_qpn;  // Of its link address.
    Direction direction;
    size_t queue;
    ipath::Qpn qpn;          // Ours.
    std::string_view state;  // connecting, established or closing.
    uint32_t mtu;            // Zero until it is known.
};

}  // namespace ipoib
