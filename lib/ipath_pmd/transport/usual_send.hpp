#pragma once

#include <bit>

#include "ipath/ipath_pmd/wire/packet.hpp"

namespace ipath {

// A packet's length, and the pad count for a payload, as they lie in the first eight bytes of their headers.
inline uint64_t length_in_lrh(uint32_t packet_size) {
    return uint64_t{__builtin_bswap16((packet_size + icrc_size) / 4)} << 8 * offsetof(Lrh, words);
}
inline uint64_t pad_in_bth(uint32_t payload) {
    return (-payload & 3) << (8 * offsetof(Bth, flags) + Bth::pad_shift);
}

// Writes the headers of one-packet RC sends with no GRH, from registers. Engine::match_usual() reads them.
class UsualSendWriter {
public:
    explicit UsualSendWriter(const HeaderTemplate& headers) : lrh_{std::bit_cast<uint64_t>(headers.lrh())} {
        Bth bth = headers.bth();
        bth.opcode = opcode_of(Service::rc, Operation::send_only);
        bth.flags = Bth::migrated_bit;
        bth_ = load<uint64_t>(&bth);
    }

    static constexpr uint32_t packet_size(uint32_t payload) { return headers_size + round_up(payload, 4); }

    // Returns where the payload goes, and leaves the padding to the caller.
    uint8_t* write(uint8_t* packet, uint32_t payload, uint32_t psn) const {
        const uint32_t size = packet_size(payload);
        store(packet, lrh_ | length_in_lrh(size));
        store(packet + sizeof(Lrh), bth_ | pad_in_bth(payload));
        store(packet + sizeof(Lrh) + offsetof(Bth, ack_request),
              __builtin_bswap32(1U << 31 | Psn{psn}.value()));
        return packet + headers_size;
    }

private:
    static constexpr uint32_t headers_size = sizeof(Lrh) + sizeof(Bth);

    uint64_t lrh_;
    uint64_t bth_;
};

}  // namespace ipath
