#pragma once

#include "ipath/ipath_pmd/wire/mad.hpp"

// The connection manager's messages, IBA 12.6 and 12.11. "Local" is the sender. The attribute numbers are in
// <infiniband/umad_cm.h>.
namespace ipath::cm {

inline constexpr uint8_t class_version = 2;

enum class CommId : uint32_t { none = 0 };

// Which message an MRA or a REJ answers.
enum class Answered : uint8_t { req, rep, other };

enum class RejectReason : uint16_t {
    no_qp = 1,
    no_resources = 3,
    timeout = 4,
    unsupported = 5,
    invalid_comm_id = 6,
    invalid_service_id = 8,
    invalid_transport_type = 9,
    stale_connection = 10,
    invalid_gid = 12,
    invalid_alternate_gid = 18,
    invalid_mtu = 26,
    consumer = 28,
};

enum class LookupStatus : uint8_t { success, unsupported, rejected, no_qp, redirect, unsupported_version };

// Every message but SIDR's starts like this; a REQ has only the first.
struct Ids {
    MadHeader header;
    BigEndian<CommId> local;
    BigEndian<CommId> remote;
};

struct ReqPath {
    BigEndian<Lid> local_lid;
    BigEndian<Lid> remote_lid;
    Gid local_gid;
    Gid remote_gid;
    BigEndian<uint32_t> flow_label_rate;  // 20 bits, 6 reserved, 6.
    uint8_t traffic_class;
    uint8_t hop_limit;
    uint8_t sl_subnet_local;  // 4, 1, 3 reserved.
    uint8_t ack_timeout;      // 5, 3 reserved.
};

struct Req {
    Ids ids;
    BigEndian<uint64_t> service_id;
    BigEndian<Guid> ca_guid;
    BigEndian<uint32_t> reserved;
    BigEndian<Qkey> qkey;
    BigEndian<Qpn, 3> qpn;
    uint8_t responder_resources;
    BigEndian<uint32_t, 3> local_eecn;
    uint8_t initiator_depth;
    BigEndian<uint32_t, 3> remote_eecn;
    uint8_t remote_timeout_transport_flow;  // 5, 2, 1.
    BigEndian<Psn, 3> starting_psn;
    uint8_t local_timeout_retries;  // 5, 3.
    BigEndian<Pkey> pkey;
    uint8_t mtu_rnr_retries;  // 4, 1 for RDC, 3.
    uint8_t cm_retries_srq;   // 4, 1, 3 for the extended transport.
    ReqPath primary;
    ReqPath alternate;
    std::array<uint8_t, 92> private_data;
};

struct Mra {
    Ids ids;
    uint8_t answered;         // 2, 6 reserved.
    uint8_t service_timeout;  // 5, 3 reserved.
    std::array<uint8_t, 222> private_data;
};

struct Rej {
    Ids ids;
    uint8_t answered;          // 2, 6 reserved.
    uint8_t information_size;  // 7, 1 reserved.
    BigEndian<RejectReason> reason;
    std::array<uint8_t, 72> information;
    std::array<uint8_t, 148> private_data;
};

struct Rep {
    Ids ids;
    BigEndian<Qkey> qkey;
    BigEndian<Qpn, 3> qpn;
    std::array<uint8_t, 5> reserved_and_eecn;
    BigEndian<Psn, 3> starting_psn;
    uint8_t reserved;
    uint8_t responder_resources;
    uint8_t initiator_depth;
    uint8_t ack_delay_failover_flow;  // 5, 2, 1.
    uint8_t rnr_retries_srq;          // 3, 1, 4 reserved.
    BigEndian<Guid> ca_guid;
    std::array<uint8_t, 196> private_data;
};

// And DREP.
struct Rtu {
    Ids ids;
    std::array<uint8_t, 224> private_data;
};

struct Dreq {
    Ids ids;
    BigEndian<Qpn, 3> remote_qpn;
    uint8_t reserved;
    std::array<uint8_t, 220> private_data;
};

struct SidrReq {
    MadHeader header;
    BigEndian<CommId> request;
    BigEndian<Pkey> pkey;
    BigEndian<uint16_t> reserved;
    BigEndian<uint64_t> service_id;
    std::array<uint8_t, 216> private_data;
};

struct SidrRep {
    MadHeader header;
    BigEndian<CommId> request;
    LookupStatus status;
    std::array<uint8_t, 3> information_size_and_reserved;
    BigEndian<Qpn, 3> qpn;
    uint8_t reserved;
    BigEndian<uint64_t> service_id;
    BigEndian<Qkey> qkey;
    std::array<uint8_t, 72> information;
    std::array<uint8_t, 136> private_data;
};

template <class... Messages>
inline constexpr bool fill_a_mad = ((sizeof(Messages) == sizeof(Mad)) && ...);
static_assert(fill_a_mad<Req, Mra, Rej, Rep, Rtu, Dreq, SidrReq, SidrRep>);

}  // namespace ipath::cm
