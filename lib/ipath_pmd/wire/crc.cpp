#include "ipath/ipath_pmd/wire/crc.hpp"

#include <algorithm>

#include <isa-l/crc.h>

namespace ipath {
namespace {

uint32_t icrc(Bytes packet) {
    // Fields that may change on the way count as ones: without a GRH only the VL, with one the whole LRH too.
    std::array<uint8_t, sizeof(Lrh) + sizeof(Grh) + sizeof(Bth)> masked{};
    const size_t size = std::min(packet.size(), masked.size());
    std::copy_n(packet.begin(), size, masked.begin());
    size_t bth = sizeof(Lrh);
    masked[0] |= 0xf0;
    if (load<Lrh>(masked.data()).next() == NextHeader::grh) {
        std::fill_n(masked.begin(), sizeof(Lrh), 0xff);
        store(&masked[sizeof(Lrh)], load<uint64_t>(&masked[sizeof(Lrh)]) | 0xff00'0000'ffff'ff0f);
        bth += sizeof(Grh);
    }
    masked[bth + offsetof(Bth, congestion)] = 0xff;
    return crc32_gzip_refl(crc32_gzip_refl(0, masked.data(), size), packet.data() + size,
                           packet.size() - size);
}

uint16_t vcrc(Bytes covered) {
    static constexpr auto table = [] {
        std::array<uint16_t, 256> entries{};
        for (unsigned byte = 0; byte < entries.size(); ++byte) {
            unsigned crc = byte;
            for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ ((crc & 1) != 0 ? 0xd008 : 0);
            entries[byte] = uint16_t(crc);
        }
        return entries;
    }();
    uint16_t crc = 0xffff;
    for (const uint8_t byte : covered) crc = crc >> 8 ^ table[uint8_t(crc ^ byte)];
    return ~crc;
}

}  // namespace

void add_crcs(MutableBytes frame) {
    store(frame.last(crcs_size).data(), icrc(frame.first(frame.size() - crcs_size)));
    store(frame.last(vcrc_size).data(), vcrc(frame.first(frame.size() - vcrc_size)));
}

CrcCheck check_crcs(Bytes frame) {
    if (load<uint16_t>(frame.last(vcrc_size).data()) != vcrc(frame.first(frame.size() - vcrc_size)))
        return CrcCheck::bad_vcrc;
    return load<uint32_t>(frame.last(crcs_size).data()) == icrc(frame.first(frame.size() - crcs_size))
               ? CrcCheck::good
               : CrcCheck::bad_icrc;
}

}  // namespace ipath
