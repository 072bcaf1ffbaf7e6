#include "ipath/ipoib/ethdev/mac.hpp"

#include <rte_jhash.h>

namespace ipoib::ethdev {
namespace {

Mac hashed(uint8_t first, Bytes key) {
    // rte_jhash reads whole words.
    std::vector<uint32_t> words(key.size() / 4 + 1);
    std::memcpy(words.data(), key.data(), key.size());
    uint32_t high = 0;
    uint32_t low = 0;
    rte_jhash_32b_2hashes(words.data(), words.size(), &high, &low);
    Mac mac{first, uint8_t(high)};
    store(&mac[2], BigEndian<uint32_t>{low});
    return mac;
}

}  // namespace

Mac alias_of(const HardwareAddress& address) {
    return hashed(0x0e, bytes_of(address).subspan(offsetof(HardwareAddress, qpn)));
}

Mac default_mac(Guid guid, std::string_view device) {
    const std::string key = to_string(guid).append(device);
    return hashed(0x0a, {reinterpret_cast<const uint8_t*>(key.data()), key.size()});
}

std::vector<IpAddress> groups_of(const Mac& mac) {
    std::vector<IpAddress> groups;
    if (mac[0] == 0x33 && mac[1] == 0x33) {
        const uint8_t solicited_node = mac[2] == 0xff ? 1 : 0;
        groups.push_back(
            {{0xff, 0x02, 0, 0, 0, 0, 0, 0, 0, 0, 0, solicited_node, mac[2], mac[3], mac[4], mac[5]}});
    } else if (mac[0] == 0x01 && mac[1] == 0x00 && mac[2] == 0x5e && mac[3] < 0x80) {
        for (unsigned lost_bits = 0; lost_bits < 32; ++lost_bits) {
            const std::array<uint8_t, 4> group{uint8_t(0xe0 | lost_bits >> 1),
                                               uint8_t(mac[3] | lost_bits << 7), mac[4], mac[5]};
            groups.push_back(IpAddress::from_v4(group.data()));
        }
    }
    return groups;
}

}  // namespace ipoib::ethdev
