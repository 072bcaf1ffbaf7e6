#pragma once

#include "ipath/inet/address.hpp"

// What an adapter works out about a packet to choose its receive queue. Both calls take the packet from its
// network header on, and accept any bytes.
namespace ipath::inet {

// The same for every packet of a flow: addresses, and the ports of unfragmented TCP and UDP.
uint32_t flow_hash(EtherType type, Bytes packet);

// Which of `queues` a hash selects.
constexpr uint32_t queue_for(uint32_t hash, uint32_t queues) {
    return uint32_t(uint64_t{hash} * queues >> 32);
}

// ARP, or one of ICMPv6's neighbour discovery messages (133 to 137).
inline bool is_address_resolution(EtherType type, Bytes packet) {
    constexpr uint8_t icmpv6 = 58;
    if (type != EtherType::ipv6) return type == EtherType::arp;
    return packet.size() > 40 && packet[6] == icmpv6 && packet[40] >= 133 && packet[40] <= 137;
}

}  // namespace ipath::inet
