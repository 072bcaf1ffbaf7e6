#include "ipath/ipath_pmd/wire/crc.hpp"

#include <algorithm>

#include <isa-l/crc.h>

namespace ipath {
namespace {

uint32_t portable_icrc(Bytes packet) {
    std::array<uint64_t, 7> head{};  // Reaches the BTH's variant byte, even behind a GRH.
    const size_t size = std::min(packet.size(), sizeof head);
    std::memcpy(head.data(), packet.data(), size);
    if (load<Lrh>(head.data()).next() == NextHeader::grh) {
        head[0] = ~uint64_t{0};
        head[1] |= grh_variant_bits;
        head[6] |= bth_variant_bits;
    } else {
        head[0] |= lrh_variant_bits;
        head[1] |= bth_variant_bits;
    }
    const uint32_t crc = crc32_gzip_refl(0, bytes_of(head).data(), size);
    return crc32_gzip_refl(crc, packet.data() + size, packet.size() - size);
}

uint16_t continue_vcrc(uint16_t crc, Bytes bytes) {
    static constexpr auto table = [] {
        std::array<uint16_t, 256> entries{};
        for (unsigned byte = 0; byte < entries.size(); ++byte) {
            uint64_t entry = byte;
            for (int bit = 0; bit < 8; ++bit) entry = (entry ^ (entry & 1) * vcrc_polynomial) >> 1;
            entries[byte] = uint16_t(entry);
        }
        return entries;
    }();
    for (const uint8_t byte : bytes) crc = crc >> 8 ^ table[uint8_t(crc ^ byte)];
    return crc;
}

// CRCs are linear, so a wrong ICRC under a right VCRC shows as a VCRC that is off by the CRC of the error.
[[gnu::cold]] CrcCheck blame(Crcs error) {
    return vcrc_in(error) == continue_vcrc(0, bytes_of(icrc_in(error))) ? CrcCheck::bad_icrc
                                                                        : CrcCheck::bad_vcrc;
}

}  // namespace

Crcs PortableCrcs::compute(Bytes packet) {
    const uint32_t icrc = portable_icrc(packet);
    return crcs_of(icrc, ~continue_vcrc(continue_vcrc(0xffff, packet), bytes_of(icrc)));
}

uint32_t PortableCrcs::continue_icrc(uint32_t so_far, Bytes part) {
    const uint64_t head = load<uint64_t>(part.data()) | bth_variant_bits;
    const uint32_t crc = crc32_gzip_refl(so_far, bytes_of(head).data(), sizeof head);
    return crc32_gzip_refl(crc, part.data() + sizeof head, part.size() - sizeof head);
}

void add_crcs(MutableBytes frame) { put_crcs(frame, chosen_crc_path().compute(packet_in(frame))); }

CrcCheck check_crcs(Bytes frame) {
    const Crcs error{raw(crcs_in(frame)) ^ raw(chosen_crc_path().compute(packet_in(frame)))};
    return error == Crcs{} ? CrcCheck::good : blame(error);
}

}  // namespace ipath
