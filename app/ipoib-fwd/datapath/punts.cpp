#include "datapath/punts.hpp"

namespace ipath::router {
namespace {

constexpr inet::Protocol ospf{89};
constexpr inet::Protocol vrrp{112};
constexpr uint16_t bgp_port = 179;
constexpr uint16_t bfd_port = 3784;

Punt::Kind kind_of(const rte_mbuf* packet) {
    const auto upper = inet::find_upper_layer(packet);
    if (!upper) return Punt::Kind::local;
    if (upper->protocol == ospf || upper->protocol == vrrp) return Punt::Kind::routing;
    std::array<uint8_t, 4> ports{};
    if (!upper->later_fragment && gather(packet, upper->offset, ports)) {
        const uint16_t from = load<BigEndian<uint16_t>>(ports.data()).get();
        const uint16_t to = load<BigEndian<uint16_t>>(&ports[2]).get();
        if ((upper->protocol == inet::Protocol::tcp && (from == bgp_port || to == bgp_port)) ||
            (upper->protocol == inet::Protocol::udp && to == bfd_port))
            return Punt::Kind::routing;
    }
    return inet::is_echo_request(packet) ? Punt::Kind::echo : Punt::Kind::local;
}

}  // namespace

bool Punts::deliver(rte_mbuf* packet, PortId port) {
    return (*this)[kind_of(packet)].push(Punt{.packet = packet, .port = port});
}

bool Punts::complain(rte_mbuf* packet, PortId port, inet::IcmpError error) {
    const auto kind = error.kind == inet::IcmpError::Kind::too_big ? Punt::Kind::too_big : Punt::Kind::error;
    return (*this)[kind].push(Punt{packet, error.value, error.kind, port});
}

}  // namespace ipath::router
