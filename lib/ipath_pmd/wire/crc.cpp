#include "ipath/ipath_pmd/wire/crc.hpp"

#include <algorithm>

#include <isa-l/crc.h>
extern "C" {  // DPDK 22.11 leaves this out of the header.
#include <generic/rte_vect.h>
}

#include "ipath/ipath_pmd/wire/crc_paths.hpp"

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

[[gnu::cold, gnu::noinline]] CrcPath widest_allowed() {
    CrcPath widest{};
    for (const CrcPath& path : crc_paths())
        if (path.vector_bits <= rte_vect_get_max_simd_bitwidth()) widest = path;
    return widest;
}

Crcs crcs_for(Bytes frame) {
    // Chosen on first use, when EAL has read --force-max-simd-bitwidth.
    static const auto compute = widest_allowed().compute;
    return compute(frame.first(frame.size() - crcs_size));
}

// CRCs are linear, so a wrong ICRC under a right VCRC shows as a VCRC that is off by the CRC of the error.
[[gnu::cold]] CrcCheck blame(Crcs found, Crcs due) {
    const uint32_t error = found.icrc ^ due.icrc;
    return (found.vcrc ^ due.vcrc) == continue_vcrc(0, bytes_of(error)) ? CrcCheck::bad_icrc
                                                                        : CrcCheck::bad_vcrc;
}

}  // namespace

Crcs portable_crcs(Bytes packet) {
    const uint32_t icrc = portable_icrc(packet);
    return {icrc, uint16_t(~continue_vcrc(continue_vcrc(0xffff, packet), bytes_of(icrc)))};
}

uint32_t portable_masked_icrc(Bytes bytes) { return crc32_gzip_refl(0, bytes.data(), bytes.size()); }

uint32_t masked_icrc(Bytes bytes) {
    static const auto compute = widest_allowed().compute_masked;
    return compute(bytes);
}

void add_crcs(MutableBytes frame) {
    const Crcs crcs = crcs_for(frame);
    store(frame.last(crcs_size).data(), crcs.icrc);
    store(frame.last(vcrc_size).data(), crcs.vcrc);
}

CrcCheck check_crcs(Bytes frame) {
    const Crcs due = crcs_for(frame);
    const Crcs found{load<uint32_t>(frame.last(crcs_size).data()),
                     load<uint16_t>(frame.last(vcrc_size).data())};
    return found == due ? CrcCheck::good : blame(found, due);
}

}  // namespace ipath
