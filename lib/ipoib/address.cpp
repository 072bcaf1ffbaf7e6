#include "ipath/ipoib/address.hpp"

namespace ipoib {

Gid mgid_of(const IpAddress& group, Pkey partition) {
    constexpr uint8_t transient_link_local = 0x12;
    Gid mgid{{0xff, transient_link_local, uint8_t(group.is_v4() ? 0x40 : 0x60), 0x1b}};
    store(&mgid.bytes[4], BigEndian<Pkey>{as_full_member(partition)});
    const size_t kept = group.is_v4() ? 4 : 10;
    std::copy(group.bytes.end() - kept, group.bytes.end(), mgid.bytes.end() - kept);
    if (group.is_v4() && group != limited_broadcast) mgid.bytes[12] &= 0x0f;
    return mgid;
}

IpAddress link_local_address_of(Guid guid) {
    constexpr uint64_t universal_bit = uint64_t{0x02} << 56;
    return IpAddress{Gid::of(Guid(raw(guid) | universal_bit)).bytes};
}

}  // namespace ipoib
