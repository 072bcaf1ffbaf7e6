#pragma once

#include <bit>

#include "ipath/ipath_pmd/wire/packet.hpp"

namespace ipath {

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

    // Zeroes the padding too, and returns where the payload goes.
    uint8_t* write(uint8_t* packet, uint32_t payload, uint32_t psn) const {
        const uint32_t size = packet_size(payload);
        const uint64_t words = __builtin_bswap16((size + icrc_size) / 4);
        store(packet + size - 4, uint32_t{0});
        store(packet, lrh_ | words << 8 * offsetof(Lrh, words));
        store(packet + sizeof(Lrh), bth_ | (-payload & 3) << (8 * offsetof(Bth, flags) + Bth::pad_shift));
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
