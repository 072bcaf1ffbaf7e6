#pragma once

#include <infiniband/umad_sa_mcm.h>

#include "ipath/ipath_pmd/wire/mad.hpp"

// Subnet administration MADs and their records, IBA 15.2. Each record's `id` is its AttributeID.
namespace ipath {

struct RmppHeader {  // 13.6.2.1
    enum class Type : uint8_t { none, data, ack, stop, abort };
    static constexpr uint8_t active_bit = UMAD_RMPP_FLAG_ACTIVE;
    static constexpr uint8_t first_bit = 2;
    static constexpr uint8_t last_bit = 4;
    static constexpr uint8_t no_response_time = 0x1f << 3;

    uint8_t version;
    Type type;
    uint8_t time_flags;
    uint8_t status;
    BigEndian<uint32_t> segment;
    BigEndian<uint32_t> length_or_window;

    [[nodiscard]] constexpr bool is_active() const { return (time_flags & active_bit) != 0; }
};

struct SaMad {  // 15.2.1.1
    // From SM_Key through ComponentMask, which RMPP counts as payload.
    static constexpr uint32_t class_header_size = 20;
    // In ClassPortInfo's second mask. rdma-core has no name for it.
    static constexpr uint32_t send_only_full_member_capability = 1U << 12;

    MadHeader header;
    RmppHeader rmpp;
    BigEndian<uint64_t> sm_key;
    BigEndian<uint16_t> record_stride;  // In units of 8 bytes.
    BigEndian<uint16_t> reserved;
    BigEndian<uint64_t> components;
    std::array<uint8_t, UMAD_LEN_SA_DATA> data;

    template <class Record>
    [[nodiscard]] Record get() const {
        return load<Record>(data.data());
    }
};
static_assert(sizeof(SaMad) == sizeof(umad_sa_packet) &&
              offsetof(SaMad, data) == offsetof(umad_sa_packet, data));

// The MAD status for one of UMAD_SA_STATUS_*.
constexpr uint16_t sa_status(unsigned code) { return uint16_t(code << 8); }

template <class Record>
Mad make_sa_request(uint8_t method, uint64_t components, const Record& record) {
    Mad mad{.header = {.base_version = UMAD_BASE_VERSION,
                       .management_class = UMAD_CLASS_SUBN_ADM,
                       .class_version = UMAD_SA_CLASS_VERSION,
                       .method = method,
                       .attribute = Record::id}};
    mad.as<SaMad>().components = components;
    store(mad.as<SaMad>().data.data(), record);
    return mad;
}

constexpr bool is_mtu(unsigned code) { return code >= IBV_MTU_256 && code <= IBV_MTU_4096; }

// An MTU, a rate or a packet lifetime, under one of UMAD_SA_SELECTOR_*.
struct Selected {
    static constexpr Selected exactly(unsigned value) {
        return {uint8_t(UMAD_SA_SELECTOR_EXACTLY << UMAD_SA_SELECTOR_SHIFT | value)};
    }
    [[nodiscard]] constexpr uint8_t selector() const { return byte >> UMAD_SA_SELECTOR_SHIFT; }
    [[nodiscard]] constexpr uint8_t value() const { return byte & UMAD_SA_RATE_MTU_PKT_LIFE_MASK; }

    uint8_t byte;
};

struct PathRecord {  // 15.2.5.16
    static constexpr uint16_t id = UMAD_SA_ATTR_PATH_REC;
    static constexpr uint8_t reversible_bit = 0x80;
    enum Component : uint64_t {
        has_service_id = 3,
        has_dgid = 1 << 2,
        has_sgid = 1 << 3,
        has_dlid = 1 << 4,
        has_slid = 1 << 5,
        has_traffic_class = 1 << 10,
        has_reversible = 1 << 11,
        has_path_count = 1 << 12,
        has_pkey = 1 << 13,
        has_qos_class = 1 << 14,
        has_sl = 1 << 15,
        has_mtu_selector = 1 << 16,
        has_mtu = 1 << 17,
        has_rate_selector = 1 << 18,
        has_rate = 1 << 19,
    };

    BigEndian<uint64_t> service_id;
    Gid dgid;
    Gid sgid;
    BigEndian<Lid> dlid;
    BigEndian<Lid> slid;
    BigEndian<uint32_t, 3> raw_flow_label;
    uint8_t hop_limit;
    uint8_t traffic_class;
    uint8_t reversible_path_count;
    BigEndian<Pkey> pkey;
    BigEndian<uint16_t> qos_class_sl;
    Selected mtu;
    Selected rate;
    Selected packet_lifetime;
    uint8_t preference;
    std::array<uint8_t, 6> reserved;

    [[nodiscard]] constexpr uint32_t flow_label() const { return raw_flow_label.get() & 0xf'ffff; }
    [[nodiscard]] constexpr uint8_t sl() const { return qos_class_sl.get() & 0xf; }
};
static_assert(sizeof(PathRecord) == 64);

struct McMemberRecord {  // 15.2.5.17. Its components are UMAD_SA_MCM_COMP_MASK_*.
    static constexpr uint16_t id = UMAD_SA_ATTR_MCMEMBER_REC;

    Gid mgid;
    Gid port_gid;
    BigEndian<Qkey> qkey;
    BigEndian<Lid> mlid;
    Selected mtu;
    uint8_t traffic_class;
    BigEndian<Pkey> pkey;
    Selected rate;
    Selected packet_lifetime;
    BigEndian<uint32_t, 3> sl_flow_label;
    uint8_t hop_limit;
    Nibbles scope_join_state;
    uint8_t proxy_join;
    std::array<uint8_t, 6> reserved;

    [[nodiscard]] constexpr uint8_t sl() const { return sl_flow_label.get() >> 20; }
    [[nodiscard]] constexpr uint32_t flow_label() const { return sl_flow_label.get() & 0xf'ffff; }
    [[nodiscard]] constexpr uint8_t join_state() const { return scope_join_state.low(); }
};
static_assert(sizeof(McMemberRecord) == sizeof(umad_sa_mcmember_record));

}  // namespace ipath
