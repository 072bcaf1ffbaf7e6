#pragma once

#include "ipath/ipath_pmd/wire/crc_paths.hpp"
#include "ipath/ipath_pmd/wire/headers.hpp"

// The invariant and variant CRCs, IBA 7.8. A `frame` runs from the LRH through the VCRC, and has room at
// least for an LRH, a BTH and the CRCs.
namespace ipath {

inline Bytes packet_in(Bytes frame) { return frame.first(frame.size() - crcs_size); }

inline Crcs crcs_in(Bytes frame) { return Crcs{load<uint64_t>(frame.last(8).data()) >> 8 * (8 - crcs_size)}; }

inline void put_crcs(MutableBytes frame, Crcs crcs) {
    store(frame.last(crcs_size).data(), icrc_in(crcs));
    store(frame.last(vcrc_size).data(), vcrc_in(crcs));
}

// Fills in the last six bytes.
void add_crcs(MutableBytes frame);

enum class CrcCheck : uint8_t { good, bad_icrc, bad_vcrc };
CrcCheck check_crcs(Bytes frame);

}  // namespace ipath
