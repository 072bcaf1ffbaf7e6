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

}  // namespace ipoib
