#pragma once

#include "ipath/ipoib/address.hpp"
#include "ipath/ipoib/options.hpp"
#include "ipath/rdmacm/ib_cm.hpp"

// What IPoIB says through the connection manager (RFC 4755).
namespace ipoib::connected {

// Linux, and so everybody, has section 3.5's first byte the other way round.
constexpr uint64_t service_of(Qpn qpn) { return 0x1000'0000'0000'0000 | raw(qpn); }
constexpr uint64_t rfc_service_of(Qpn qpn) { return 0x0100'0000'0000'0000 | raw(qpn); }

// The private data of a REQ or a REP (section 6).
struct Greeting {
    static Greeting in(const rdmacm::Offer& offer) { return load<Greeting>(offer.private_data.data()); }

    // Zero if that leaves no room for an IP packet.
    [[nodiscard]] uint32_t mtu() const {
        const uint32_t size = receive_size.get();
        return size < Options::min_mtu + sizeof(PayloadTag) ? 0 : size - sizeof(PayloadTag);
    }
    [[nodiscard]] bool has_restarted_since(uint64_t earlier) const {
        return incarnation.get() != 0 && earlier != 0 && incarnation.get() != earlier;
    }

    uint8_t reserved = 0;
    BigEndian<Qpn, 3> qpn;
    BigEndian<uint32_t> receive_size;
    // Our own, in bytes that others ignore and leave zero. It is another after each restart, which otherwise
    // shows only when packets have been lost.
    BigEndian<uint64_t> incarnation;
};
static_assert(sizeof(Greeting) == 16);

// An interface on the link: its GID and its UD QP.
using PeerId = std::pair<Gid, Qpn>;

// About a second, as an exponent. Nothing is sent twice, so one late ACK ends a connection: this is the time
// that we ask of our peers, and the time that we give them.
inline constexpr uint8_t ack_patience = 18;

}  // namespace ipoib::connected
