#pragma once

#include "ipath/ipath_pmd/wire/mad.hpp"

// Performance management MADs, IBA 16.1. Counters stick at their largest value, and data is counted in words.
namespace ipath {

struct PmaMad {
    static constexpr uint8_t class_version = 1;
    // In ClassPortInfo: PortCountersExtended, without its unicast and multicast counters.
    static constexpr uint16_t extended_width_capability = 1 << 10;

    MadHeader header;
    std::array<uint8_t, 40> reserved;
    std::array<uint8_t, UMAD_LEN_DM_DATA> data;
};
static_assert(sizeof(PmaMad) == sizeof(Mad));

struct PortCounters {  // 16.1.3.5. A Set clears the counters in `selected`, where bit 0 is the first.
    static constexpr uint16_t id = 0x12;

    uint8_t reserved;
    uint8_t port;
    BigEndian<uint16_t> selected;
    BigEndian<uint16_t> symbol_errors;
    uint8_t link_recoveries;
    uint8_t link_downs;
    BigEndian<uint16_t> receive_errors;
    BigEndian<uint16_t> remote_physical_errors;
    BigEndian<uint16_t> relay_errors;
    BigEndian<uint16_t> transmit_discards;
    uint8_t transmit_constraint_errors;
    uint8_t receive_constraint_errors;
    uint8_t selected2;
    Nibbles integrity_overrun_errors;
    BigEndian<uint16_t> reserved2;
    BigEndian<uint16_t> vl15_dropped;
    BigEndian<uint32_t> transmit_words;
    BigEndian<uint32_t> receive_words;
    BigEndian<uint32_t> transmit_packets;
    BigEndian<uint32_t> receive_packets;
    BigEndian<uint32_t> transmit_wait;
};

struct PortCountersExtended {  // 16.1.4.11
    static constexpr uint16_t id = 0x1d;

    uint8_t reserved;
    uint8_t port;
    BigEndian<uint16_t> selected;
    BigEndian<uint32_t> reserved2;
    BigEndian<uint64_t> transmit_words;
    BigEndian<uint64_t> receive_words;
    BigEndian<uint64_t> transmit_packets;
    BigEndian<uint64_t> receive_packets;
};
static_assert(sizeof(PortCounters) == 44 && sizeof(PortCountersExtended) == 40);

}  // namespace ipath
