#pragma once

#include "ipath/ipath_pmd/link/record_ring.hpp"
#include "ipath/ipath_pmd/wire/packet.hpp"

namespace ipath::test {

// A datagram whose payload starts with `number`, and whose size and bytes follow from it.
inline std::vector<uint8_t> numbered_packet(uint32_t number) {
    std::vector<uint8_t> payload(4 + number * 37 % (number % 8 == 0 ? 4093 : 100), uint8_t(number));
    store(payload.data(), number);
    const HeaderTemplate headers{
        {.slid = Lid{1}, .dlid = Lid{2}, .pkey = Pkey::default_full, .dest_qp = Qpn{7}}};
    return make_datagram(headers, Qkey{1}, Qpn{8}, payload);
}

inline bool push(RingWriter& ring, Bytes packet) {
    uint8_t* room = ring.push(packet.size());
    if (room != nullptr) std::memcpy(room, packet.data(), packet.size());
    return room != nullptr;
}

}  // namespace ipath::test
