#include "ipath/inet/steering.hpp"

#include <netinet/in.h>

namespace ipath::inet {
namespace {

constexpr uint64_t mix(uint64_t state, uint64_t word) {
    const uint64_t product = (state ^ word) * 0x9e37'79b9'7f4a'7c15;
    return product ^ product >> 29;
}

uint64_t ports(uint8_t protocol, Bytes packet, size_t offset) {
    const bool has_ports =
        (protocol == IPPROTO_TCP || protocol == IPPROTO_UDP) && packet.size() >= offset + 4;
    return has_ports ? load<uint32_t>(&packet[offset]) : 0;
}

}  // namespace

uint32_t flow_hash(EtherType type, Bytes packet) {
    uint64_t state = 0;
    if (type == EtherType::ipv4 && packet.size() >= 20) {
        const bool fragment = (load<BigEndian<uint16_t>>(&packet[6]).get() & 0x3fff) != 0;
        state = mix(state, load<uint64_t>(&packet[12]));
        state = mix(state, fragment ? 0 : ports(packet[9], packet, size_t{packet[0] & 0xfU} * 4));
    } else if (type == EtherType::ipv6 && packet.size() >= 40) {
        for (size_t offset = 8; offset < 40; offset += 8) state = mix(state, load<uint64_t>(&packet[offset]));
        state = mix(state, ports(packet[6], packet, 40));
    }
    return uint32_t(state >> 32);
}

}  // namespace ipath::inet
