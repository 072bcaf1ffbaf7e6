#pragma once

#include <rdma/rdma_cma.h>

#include "ipath/inet/address.hpp"
#include "ipath/rdmacm/ib_cm.hpp"

// The values that the RDMA CM's calls and events carry. Names and meanings are librdmacm's.
namespace rdmacm {

// Sockets Direct's port space, which librdmacm has dropped.
inline constexpr auto port_space_sdp = rdma_port_space(0x0001);

constexpr bool is_datagram(rdma_port_space space) { return space == RDMA_PS_UDP || space == RDMA_PS_IPOIB; }
constexpr uint64_t service_id(rdma_port_space space, uint16_t port) { return uint64_t{space} << 16 | port; }

struct Address {
    ipath::inet::IpAddress ip{};  // 0.0.0.0 and :: are wildcards.
    uint16_t port = 0;

    bool operator==(const Address&) const = default;
};
std::string to_string(const Address& address);

// As rdma_conn_param. In an event, the two resource counts are what this side would need to match the other.
struct ConnParam {
    std::vector<uint8_t> private_data;
    // By default, as many as the adapter has and, when accepting, as the request allows.
    uint8_t responder_resources = RDMA_MAX_RESP_RES;
    uint8_t initiator_depth = RDMA_MAX_INIT_DEPTH;
    bool flow_control = false;
    uint8_t retry_count = 7;  // Ignored when accepting.
    uint8_t rnr_retry_count = 7;
    // These two are ignored if the id has a QP.
    bool srq = false;
    uint32_t qp_num = 0;
};

// Replaces the two "as many as possible" values with these.
inline ConnParam with_resources(ConnParam parameters, uint8_t responder_resources, uint8_t initiator_depth) {
    if (parameters.responder_resources == RDMA_MAX_RESP_RES)
        parameters.responder_resources = responder_resources;
    if (parameters.initiator_depth == RDMA_MAX_INIT_DEPTH) parameters.initiator_depth = initiator_depth;
    return parameters;
}

// As rdma_ud_param: where to send, after a look-up or a join.
struct UdParam {
    ibv_ah_attr ah_attr{};
    uint32_t qp_num = 0;
    uint32_t qkey = 0;
};

// rdma_set_option's RDMA_OPTION_ID_* and their values.
enum class Option : uint8_t {
    tos = RDMA_OPTION_ID_TOS,
    reuseaddr = RDMA_OPTION_ID_REUSEADDR,
    afonly = RDMA_OPTION_ID_AFONLY,
    ack_timeout = RDMA_OPTION_ID_ACK_TIMEOUT,
};

// What an event says, whichever id it is for.
struct EventData {
    rdma_cm_event_type event{};
    int status = 0;  // A negative errno; for REJECTED the reason, and for a refused look-up its SIDR status.
    ConnParam conn;  // Its private data serves datagram events too.
    UdParam ud;
    ipath::inet::IpAddress group{};  // For the multicast events.

    [[nodiscard]] bool is_about_a_group() const {
        return event == RDMA_CM_EVENT_MULTICAST_JOIN || event == RDMA_CM_EVENT_MULTICAST_ERROR;
    }
};

using Transition = Connection::Transition;

// After Init, a UD QP needs nothing from the CM.
inline Transition datagram_step_to(ibv_qp_state state) {
    return {{.qp_state = state}, IBV_QP_STATE | (state == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0)};
}

}  // namespace rdmacm
