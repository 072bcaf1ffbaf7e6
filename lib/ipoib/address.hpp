#pragma once

#include "ipath/inet/ip.hpp"
#include "ipath/ipath_pmd/port/datagram_channel.hpp"

// RFC 4391's addresses and encapsulation.
namespace ipoib {

using namespace ipath;  // NOLINT(google-build-using-namespace): IPoIB is written in InfiniBand's terms.
using inet::EtherType;
using inet::IpAddress;
using inet::limited_broadcast;

// The header before every packet (section 6).
constexpr PayloadTag tag_of(EtherType type) { return {uint8_t(raw(type) >> 8), uint8_t(raw(type)), 0, 0}; }
constexpr EtherType type_of(PayloadTag tag) { return EtherType(tag[0] << 8 | tag[1]); }

// The link-layer address (section 9.1.1).
struct HardwareAddress {
    static constexpr uint8_t reliable_connected = 0x80;  // RFC 4755, section 3.1.

    static HardwareAddress of(const inet::LinkAddress& address) {
        return load<HardwareAddress>(address.bytes.data());
    }
    [[nodiscard]] inet::LinkAddress link_address() const { return inet::LinkAddress::of(bytes_of(*this)); }
    // Whether it can be one interface's. QP0 and QP1 are management's.
    [[nodiscard]] bool is_unicast() const {
        return qpn.get() > Qpn::gsi && qpn.get() != Qpn::multicast && !gid.is_multicast() &&
               gid.guid() != Guid::none;
    }
    bool operator==(const HardwareAddress&) const = default;

    uint8_t flags;
    BigEndian<Qpn, 3> qpn;
    Gid gid;
};
static_assert(sizeof(HardwareAddress) == 20);

// The MGID of an IP multicast group, or of limited_broadcast, with link-local scope (section 4).
Gid mgid_of(const IpAddress& group, Pkey partition);

// Section 8, as Linux reads it: the "u" bit is set, not inverted.
IpAddress link_local_address_of(Guid guid);

}  // namespace ipoib
