#pragma once

#include <vector>

#include "ipath/ipoib/address.hpp"

// What IGMP (RFC 2236, RFC 3376) and MLD (RFC 2710, RFC 3810) say of their sender. The calls take the IP
// packet that lies `start` bytes into a chain, and accept any bytes.
namespace ipoib::ethdev {

struct Membership {
    IpAddress group;
    bool joined;
};

// A report or a leave, of any version.
bool is_membership_report(const rte_mbuf* packet, size_t start);
// InfiniBand cannot filter by source, so wanting any source is joining.
std::vector<Membership> memberships_in(const rte_mbuf* packet, size_t start);

}  // namespace ipoib::ethdev
