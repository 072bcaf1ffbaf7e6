#pragma once

#include "ipath/ipoib/address.hpp"

// The Ethernet addresses that stand for InfiniBand's.
namespace ipoib::ethdev {

using Mac = inet::MacAddress;
using inet::EthernetHeader;

inline constexpr uint16_t frame_header = sizeof(EthernetHeader);

inline constexpr Mac broadcast_mac{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
// The source of frames from a LID that no ARP, ND or path record has put a name to.
inline constexpr Mac unknown_alias{0x06, 0, 0, 0, 0, 0};

// In the first six bytes of a word, which one store can publish.
inline uint64_t word_of(const Mac& mac) {
    uint64_t word = 0;
    store(&word, mac);
    return word;
}

constexpr bool is_group(const Mac& mac) { return (mac[0] & 1) != 0; }

// Depends on nothing but the QPN and the GID, so every host and every run agrees. Its first byte is 0x0e,
// which keeps it apart from testpmd's default peers, 02:00:00:00:00:NN.
Mac alias_of(const HardwareAddress& address);
constexpr bool is_alias(const Mac& mac) { return mac[0] == 0x0e; }

// An alias's adjacency is in ff00::/16, a multicast scope that is reserved (RFC 4291, 2.7).
inline IpAddress key_of(const Mac& alias) {
    IpAddress key{{0xff, 0x00}};
    store(&key.bytes[8], alias);
    return key;
}

// A port's own address where mac= gives none.
Mac default_mac(Guid guid, std::string_view device);

// The Ethernet destination of a packet that came by link-layer multicast.
inline Mac mac_for_many(const IpAddress& destination) {
    return destination.is_multicast() ? inet::group_mac(destination) : broadcast_mac;
}
// The groups that a multicast address may stand for: 32 of IPv4's, or one MGID's worth of IPv6's.
std::vector<IpAddress> groups_of(const Mac& mac);

}  // namespace ipoib::ethdev
