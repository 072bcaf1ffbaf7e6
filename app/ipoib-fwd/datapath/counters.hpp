#pragma once

#include "ipath/core/counters.hpp"

namespace ipath::router {

// Once nothing is under way, received = forwarded + local + every Drop, summed over all ports.
IPATH_COUNTER_NAMES(Flow, received, forwarded, local, fragmented, mss_clamped, originated, originated_lost)

// Those from packet_too_big on are counted on the egress port, and the others on the ingress port.
IPATH_COUNTER_NAMES(Drop, truncated, bad_version, bad_header_length, bad_checksum, bad_length, bad_options,
                    source_route, martian_source, martian_destination, multicast, link_broadcast, link_local,
                    directed_broadcast, no_route, blackhole, ttl_expired, local_queue_full, packet_too_big,
                    cannot_fragment, egress_full, egress_down, handoff_full, port_closed)

}  // namespace ipath::router
