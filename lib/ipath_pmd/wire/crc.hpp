#pragma once

#include "ipath/ipath_pmd/wire/headers.hpp"

// The invariant and variant CRCs, IBA 7.8. A `frame` runs from the LRH through the VCRC, and has room at
// least for an LRH, a BTH and the CRCs.
namespace ipath {

// Fills in the last six bytes.
void add_crcs(MutableBytes frame);

enum class CrcCheck : uint8_t { good, bad_icrc, bad_vcrc };
CrcCheck check_crcs(Bytes frame);

// The ICRC of at least 20 bytes in which the caller has set every variant bit, as RoCE needs.
uint32_t masked_icrc(Bytes bytes);

}  // namespace ipath
