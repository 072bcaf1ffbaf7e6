#include <algorithm>

#include "ipath/core/error.hpp"
#include "ipath/ipath_pmd/port/verbs.hpp"
#include "ipath/rdmacm/ib_cm/connection_table.hpp"

// The QP attributes that follow from a connection's messages, IBA 12.7.
namespace rdmacm::ib_cm {
namespace {

constexpr uint8_t port_number = 1;

}  // namespace

Connection::Transition ConnectionState::transition_to(ibv_qp_state state) const {
    const bool reliable = type_ == IBV_QPT_RC;
    const ipath::PortAttributes& port = table_.post().port->attributes();
    Connection::Transition step{{.qp_state = state}, IBV_QP_STATE};
    ibv_qp_attr& qp = step.attributes;

    if (state == IBV_QPS_INIT) {
        step.mask |= IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
        qp.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
        if (reliable && ours_.responder_resources > 0)
            qp.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
        qp.pkey_index = repeater_.pkey_index();
        qp.port_num = port_number;
    } else if (!knows_peer() || (state != IBV_QPS_RTR && state != IBV_QPS_RTS)) {
        throw ipath::SetupError{"the connection has no attributes for that QP state yet"};
    } else if (state == IBV_QPS_RTR) {
        step.mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        if (reliable) step.mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        qp.ah_attr = to_ah_attr(path_.address, port);
        qp.path_mtu = path_.mtu;
        qp.dest_qp_num = raw(theirs_.qpn);
        qp.rq_psn = ours_.starting_psn.value();
        qp.max_dest_rd_atomic = ours_.responder_resources;
        if (alternate_) {
            step.mask |= IBV_QP_ALT_PATH;
            qp.alt_ah_attr = to_ah_attr(alternate_->address, port);
            qp.alt_pkey_index = repeater_.pkey_index();
            qp.alt_port_num = port_number;
            qp.alt_timeout = ack_timeout(alternate_->packet_lifetime, theirs_.ack_delay);
        }
    } else {
        step.mask |= IBV_QP_SQ_PSN;
        if (reliable)
            step.mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
        qp.sq_psn = theirs_.starting_psn.value();
        qp.timeout = ack_timeout(path_.packet_lifetime, theirs_.ack_delay);
        qp.retry_cnt = std::min<uint8_t>(retries_, 7);
        qp.rnr_retry = theirs_.rnr_retries;
        qp.max_rd_atomic = ours_.initiator_depth;
    }
    return step;
}

}  // namespace rdmacm::ib_cm
