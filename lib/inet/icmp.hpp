#pragma once

#include "ipath/inet/ip.hpp"

// ICMP and ICMPv6 answers, on any lcore. Each call reads the IP packet that lies `start` bytes into a chain,
// accepts any bytes, and leaves them alone. An answer starts at its IP header, with the usual headroom.
namespace ipath::inet {

struct IcmpError {
    enum class Kind : uint8_t {
        time_exceeded,
        no_route,
        host_unreachable,
        port_unreachable,
        protocol_unreachable,  // For IPv6, `value` is the offset of the next-header field at fault.
        prohibited,
        beyond_scope,
        too_big,            // `value` is the MTU.
        parameter_problem,  // `value` is the offset of the byte at fault.
    };
    Kind kind;
    uint32_t value = 0;
};

// RFC 1812, 4.3.2.7 and RFC 4443, 2.4 (e). Only the caller knows its subnets: `to_many` says that the packet
// came by link-layer multicast or broadcast, or was for a subnet's broadcast address.
bool may_send_error(const rte_mbuf* offender, IcmpError::Kind kind, bool to_many, size_t start = 0);

// Quotes as much of the offender as fits 576 or 1280 bytes. `source` is of the offender's family. Null if the
// pool is empty or the offender has no whole IP header.
Owned<rte_mbuf> make_icmp_error(rte_mempool* pool, const rte_mbuf* offender, const IpAddress& source,
                                IcmpError error, size_t start = 0);

// By its type alone. A fragment is not one.
bool is_echo_request(const rte_mbuf* packet, size_t start = 0);

// Null if the pool is empty, or the packet is not an intact echo request from a host. `source` is the
// request's destination, unless that was a group.
Owned<rte_mbuf> make_echo_reply(rte_mempool* pool, const rte_mbuf* request, const IpAddress& source,
                                size_t start = 0);

}  // namespace ipath::inet
