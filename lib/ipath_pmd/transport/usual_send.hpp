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

// The same, for a packet with a GRH.
inline uint64_t length_in_grh(uint32_t packet_size) {
    const uint16_t size = packet_size + icrc_size - sizeof(Lrh) - sizeof(Grh);
    return uint64_t{__builtin_bswap16(size)} << 8 * offsetof(Grh, payload_size);
}

// Writes the headers of one-packet RC sends, from registers. Engine::match_usual() reads them.
template <bool global>
class SendWriter {
public:
    explicit SendWriter(const HeaderTemplate& headers) : lrh_{std::bit_cast<uint64_t>(headers.lrh())} {
        Bth bth = headers.bth();
        bth.opcode = opcode_of(Service::rc, Operation::send_only);
        bth.flags = Bth::migrated_bit;
        bth_ = load<uint64_t>(&bth);
        if constexpr (global) {
            std::array<uint8_t, HeaderTemplate::max_size> empty;
            headers.stamp(empty.data(), bth.opcode, Psn{}, 0);
            grh_ = load<uint64_t>(&empty[sizeof(Lrh)]) ^ length_in_grh(empty.size());
            gids_ = load<Gids>(&empty[gids_at]);
        }
    }

    static constexpr uint32_t packet_size(uint32_t payload) { return headers_size + round_up(payload, 4); }

    // Returns where the payload goes, and leaves the padding to the caller.
    uint8_t* write(uint8_t* packet, uint32_t payload, uint32_t psn) const {
        const uint32_t size = packet_size(payload);
        store(packet, lrh_ | length_in_lrh(size));
        if constexpr (global) {
            store(packet + sizeof(Lrh), grh_ | length_in_grh(size));
            store(packet + gids_at, gids_);
        }
        store(packet + bth_at, bth_ | pad_in_bth(payload));
        store(packet + bth_at + offsetof(Bth, ack_request), __builtin_bswap32(1U << 31 | Psn{psn}.value()));
        return packet + headers_size;
    }

private:
    using Gids = std::array<Gid, global ? 2 : 0>;
    static constexpr uint32_t gids_at = sizeof(Lrh) + offsetof(Grh, sgid);
    static constexpr uint32_t bth_at = sizeof(Lrh) + (global ? sizeof(Grh) : 0);
    static constexpr uint32_t headers_size = bth_at + sizeof(Bth);

    uint64_t lrh_;
    uint64_t bth_;
    uint64_t grh_ = 0;
    Gids gids_{};
};

using UsualSendWriter = SendWriter<false>;

}  // namespace ipath
