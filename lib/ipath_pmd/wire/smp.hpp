#pragma once

#include <infiniband/umad_sm.h>

#include "ipath/ipath_pmd/wire/mad.hpp"

// Subnet management packets and their attributes, IBA 14.2. Each attribute's `id` is its AttributeID.
namespace ipath {

using SmpData = std::array<uint8_t, UMAD_LEN_SMP_DATA>;

// Both kinds of SMP, 14.2.1. A LID-routed one leaves the directed route's fields zero.
struct Smp {
    static constexpr uint8_t class_version = 1;

    MadHeader header;
    BigEndian<uint64_t> mkey;
    BigEndian<Lid> directed_slid;
    BigEndian<Lid> directed_dlid;
    std::array<uint8_t, 28> reserved;
    SmpData data;
    std::array<uint8_t, UMAD_SMP_MAX_HOPS> initial_path;  // Exit ports, from index 1.
    std::array<uint8_t, UMAD_SMP_MAX_HOPS> return_path;

    [[nodiscard]] constexpr bool is_set() const { return header.method == UMAD_METHOD_SET; }
    [[nodiscard]] constexpr bool is_returning() const {
        return (header.status.get() & UMAD_SMP_DIRECTION) != 0;
    }
    [[nodiscard]] constexpr uint8_t hop_pointer() const { return header.class_specific.get() >> 8; }
    [[nodiscard]] constexpr uint8_t hop_count() const { return uint8_t(header.class_specific.get()); }
    constexpr void set_hops(unsigned pointer, unsigned count) {
        header.class_specific = uint16_t(pointer << 8 | count);
    }

    template <class Attribute>
    [[nodiscard]] Attribute get() const {
        static_assert(sizeof(Attribute) <= sizeof data);
        return load<Attribute>(data.data());
    }
    template <class Attribute>
    void put(const Attribute& value) {
        static_assert(sizeof(Attribute) <= sizeof data);
        data = {};
        store(data.data(), value);
    }
};
static_assert(sizeof(Smp) == sizeof(umad_smp) && offsetof(Smp, data) == offsetof(umad_smp, data));

Mad make_smp(uint8_t method, uint16_t attribute, uint32_t modifier = 0);
// `exits` are the ports that it leaves by; with none, it is for the local node.
Mad make_directed_smp(uint8_t method, uint16_t attribute, uint32_t modifier, Bytes exits);

struct NodeDescription {  // 14.2.5.2
    static constexpr uint16_t id = UMAD_SM_ATTR_NODE_DESC;
    std::array<char, 64> text;
};

enum class NodeType : uint8_t { adapter = 1, ib_switch, router };

struct NodeInfo {  // 14.2.5.3
    static constexpr uint16_t id = UMAD_SM_ATTR_NODE_INFO;

    uint8_t base_version;
    uint8_t class_version;
    NodeType type;
    uint8_t port_count;
    BigEndian<Guid> system_guid;
    BigEndian<Guid> node_guid;
    BigEndian<Guid> port_guid;
    BigEndian<uint16_t> partition_capacity;
    BigEndian<uint16_t> device_id;
    BigEndian<uint32_t> revision;
    uint8_t local_port;
    BigEndian<uint32_t, 3> vendor_id;
};

struct SwitchInfo {  // 14.2.5.4
    static constexpr uint16_t id = UMAD_SM_ATTR_SWITCH_INFO;
    static constexpr uint8_t life_time_shift = 3;
    static constexpr uint8_t port_state_change_bit = 0x04;  // Writing 1 clears it.
    // In capabilities.
    static constexpr uint8_t enforces_inbound_bit = 0x80;
    static constexpr uint8_t enforces_outbound_bit = 0x40;
    static constexpr uint8_t enhanced_port0_bit = 0x08;

    BigEndian<uint16_t> linear_capacity;
    BigEndian<uint16_t> random_capacity;
    BigEndian<uint16_t> multicast_capacity;
    BigEndian<Lid> linear_top;
    uint8_t default_port;
    uint8_t default_multicast_primary_port;
    uint8_t default_multicast_other_port;
    uint8_t life_time_state_change;
    BigEndian<uint16_t> lids_per_port;
    BigEndian<uint16_t> partition_enforcement_capacity;
    uint8_t capabilities;
    uint8_t reserved;
    BigEndian<Lid> multicast_top;
};

struct GuidInfo {  // 14.2.5.5
    static constexpr uint16_t id = UMAD_SM_ATTR_GUID_INFO;
    std::array<BigEndian<Guid>, 8> guids;
};

enum class PhysicalState : uint8_t { no_change, sleep, polling, disabled, training, link_up };

struct PortInfo {  // 14.2.5.6. The capability bits are ibv_port_cap_flags.
    static constexpr uint16_t id = UMAD_SM_ATTR_PORT_INFO;
    static constexpr uint8_t client_reregister_bit = 0x80;
    // In the low half of vls_enforcement.
    static constexpr uint8_t enforce_inbound_bit = 0x8;
    static constexpr uint8_t enforce_outbound_bit = 0x4;

    BigEndian<uint64_t> mkey;
    BigEndian<uint64_t> gid_prefix;
    BigEndian<Lid> lid;
    BigEndian<Lid> sm_lid;
    BigEndian<uint32_t> capabilities;
    BigEndian<uint16_t> diagnostic_code;
    BigEndian<uint16_t> mkey_lease_seconds;
    uint8_t local_port;
    uint8_t width_enabled;
    uint8_t width_supported;
    uint8_t width_active;
    Nibbles speed_supported_state;
    Nibbles physical_state_down_default;
    uint8_t mkey_protection_lmc;
    Nibbles speed_active_enabled;
    Nibbles neighbor_mtu_sm_sl;
    Nibbles vl_capacity_init_type;
    uint8_t vl_high_limit;
    uint8_t vl_arbitration_high_capacity;
    uint8_t vl_arbitration_low_capacity;
    Nibbles init_reply_mtu_capacity;
    uint8_t stall_count_head_life;
    Nibbles vls_enforcement;
    BigEndian<uint16_t> mkey_violations;
    BigEndian<uint16_t> pkey_violations;
    BigEndian<uint16_t> qkey_violations;
    uint8_t guid_capacity;
    uint8_t reregister_subnet_timeout;
    uint8_t response_time;
    Nibbles error_thresholds;
    BigEndian<uint16_t> max_credit_hint;
    BigEndian<uint32_t> round_trip_latency;
    BigEndian<uint16_t> capabilities2;
    Nibbles extended_speed_active_supported;
    uint8_t extended_speed_enabled;

    [[nodiscard]] constexpr ibv_port_state state() const {
        return ibv_port_state(speed_supported_state.low() & 7);
    }
    [[nodiscard]] constexpr PhysicalState physical_state() const {
        return PhysicalState(physical_state_down_default.high());
    }
    [[nodiscard]] constexpr uint8_t mkey_protection() const { return mkey_protection_lmc >> 6; }
    [[nodiscard]] constexpr uint8_t lmc() const { return mkey_protection_lmc & 7; }
    [[nodiscard]] constexpr ibv_mtu neighbor_mtu() const { return ibv_mtu(neighbor_mtu_sm_sl.high() & 7); }
    [[nodiscard]] constexpr ibv_mtu mtu_capacity() const {
        return ibv_mtu(init_reply_mtu_capacity.low() & 7);
    }
    [[nodiscard]] constexpr uint8_t sm_sl() const { return neighbor_mtu_sm_sl.low(); }
    [[nodiscard]] constexpr uint8_t subnet_timeout() const { return reregister_subnet_timeout & 0x1f; }
    // 4.096 us * 2^this, or no limit above 19.
    [[nodiscard]] constexpr uint8_t head_of_queue_life() const { return stall_count_head_life & 0x1f; }
    [[nodiscard]] constexpr bool has(ibv_port_cap_flags flag) const {
        return (capabilities.get() & flag) != 0;
    }
    // From the active width and speed. Extended speeds count as QDR.
    [[nodiscard]] ibv_rate rate() const;

    bool operator==(const PortInfo&) const = default;
};

struct PkeyBlock {  // 14.2.5.7. The modifier is the block, with a switch's port in its top half.
    static constexpr uint16_t id = UMAD_SM_ATTR_PKEY_TABLE;
    static constexpr size_t size = 32;
    std::array<BigEndian<Pkey>, size> pkeys;
};

struct SlToVlTable {  // 14.2.5.8. A switch's modifier is input port << 8 | output port.
    static constexpr uint16_t id = UMAD_SM_ATTR_SLVL_TABLE;
    std::array<Nibbles, 8> lanes;
};

struct VlArbitrationBlock {  // 14.2.5.9. The modifier is block (1 to 4) << 16 | port.
    static constexpr uint16_t id = UMAD_SM_ATTR_VL_ARB_TABLE;
    struct Entry {
        uint8_t lane;
        uint8_t weight;
    };
    std::array<Entry, 32> entries;
};

struct LinearForwardingBlock {  // 14.2.5.10. The modifier is the block.
    static constexpr uint16_t id = UMAD_SM_ATTR_LINEAR_FT;
    static constexpr size_t size = 64;
    static constexpr uint8_t no_port = 0xff;
    std::array<uint8_t, size> ports;
};

struct MulticastForwardingBlock {  // 14.2.5.12. The modifier is position << 28 | block.
    static constexpr uint16_t id = UMAD_SM_ATTR_MCAST_FT;
    static constexpr size_t size = 32;
    static constexpr unsigned position_shift = 28;
    static constexpr unsigned ports_per_position = 16;
    std::array<BigEndian<uint16_t>, size> port_masks;
};

enum class SmState : uint8_t { not_active, discovering, standby, master };

struct SmInfo {  // 14.2.5.13
    static constexpr uint16_t id = UMAD_SM_ATTR_SM_INFO;

    BigEndian<Guid> guid;
    BigEndian<uint64_t> key;
    BigEndian<uint32_t> activity;
    Nibbles priority_state;
};

struct Notice {  // 13.4.8.2, as much of it as fits an SMP.
    static constexpr uint16_t id = UMAD_ATTR_NOTICE;
    static constexpr uint8_t generic_bit = 0x80;
    enum Type : uint8_t { fatal, urgent, security, subnet_management, informational };

    uint8_t generic_type;
    BigEndian<NodeType, 3> producer;
    BigEndian<uint16_t> trap_number;
    BigEndian<Lid> issuer;
    BigEndian<uint16_t> toggle_count;
    std::array<uint8_t, 54> details;
};

// Details of traps 128, 144 and 256, 14.2.5.1.
struct LinkStateTrap {
    BigEndian<Lid> lid;
};
struct LocalChangeTrap {
    BigEndian<uint16_t> reserved;
    BigEndian<Lid> lid;
    BigEndian<uint16_t> other_changes;
    BigEndian<uint32_t> capabilities;
};
struct BadMkeyTrap {
    BigEndian<uint16_t> reserved;
    BigEndian<Lid> lid;
    BigEndian<Lid> directed_slid;
    uint8_t method;
    uint8_t reserved2;
    BigEndian<uint16_t> attribute;
    BigEndian<uint32_t> modifier;
    BigEndian<uint64_t> mkey;
};

static_assert(sizeof(NodeInfo) == 40 && sizeof(SwitchInfo) == 20 && sizeof(PortInfo) == 64);
static_assert(sizeof(SmInfo) == 21 && sizeof(Notice) == 64);

}  // namespace ipath
