#include "ipath/inet/arp.hpp"

#include <net/if_arp.h>

namespace ipath::inet {
namespace {

constexpr uint8_t ipv4_size = 4;

struct ArpHeader {
    BigEndian<uint16_t> hardware;
    BigEndian<EtherType> protocol;
    uint8_t link_size;
    uint8_t protocol_size;
    BigEndian<ArpMessage::Operation> operation;
};

uint16_t hardware_type(size_t link_size) { return link_size == 6 ? ARPHRD_ETHER : ARPHRD_INFINIBAND; }

}  // namespace

std::optional<ArpMessage> ArpMessage::parse(Bytes packet, size_t link_size) {
    const size_t party_size = link_size + ipv4_size;
    if (packet.size() < sizeof(ArpHeader) + 2 * party_size) return std::nullopt;
    const auto header = load<ArpHeader>(packet.data());
    // RFC 1042's hardware type means the same on Ethernet.
    const bool our_hardware = header.hardware.get() == hardware_type(link_size) ||
                              (link_size == 6 && header.hardware.get() == ARPHRD_IEEE802);
    const Operation operation = header.operation.get();
    if (!our_hardware || header.protocol.get() != EtherType::ipv4 || header.link_size != link_size ||
        header.protocol_size != ipv4_size ||
        (operation != Operation::request && operation != Operation::reply))
        return std::nullopt;
    const Bytes sender = packet.subspan(sizeof header);
    const Bytes target = sender.subspan(party_size);
    return ArpMessage{operation, LinkAddress::of(sender.first(link_size)),
                      IpAddress::from_v4(&sender[link_size]), LinkAddress::of(target.first(link_size)),
                      IpAddress::from_v4(&target[link_size])};
}

std::vector<uint8_t> ArpMessage::build() const {
    const uint8_t size = sender_link.size;
    const ArpHeader header{hardware_type(size), EtherType::ipv4, size, ipv4_size, operation};
    std::vector<uint8_t> packet;
    for (const Bytes part : {bytes_of(header), sender_link.wire(), sender.wire(),
                             Bytes{target_link.bytes}.first(size), target.wire()})
        packet.insert(packet.end(), part.begin(), part.end());
    return packet;
}

}  // namespace ipath::inet
