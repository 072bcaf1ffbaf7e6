#include "ipath/core/error.hpp"
#include "ipath/ipath_pmd/port/verbs.hpp"
#include "ipath/ipath_pmd/transport/qp_attributes.hpp"
#include "ipath/rdmacm/rdma_cm/soft_id.hpp"

namespace rdmacm::rdma_cm {
namespace {

using ipath::max_rd_atomic;
using ipath::SetupError;

Offer offer_of(const ConnParam& parameters, ipath::Psn starting_psn, ipath::Bytes private_data) {
    if (parameters.qp_num == 0) throw SetupError{"the id has no QP", "call create_qp(), or give a qp_num"};
    if (std::max(parameters.responder_resources, parameters.initiator_depth) > max_rd_atomic)
        throw SetupError{"too many reads and atomics at once",
                         "ask for " + std::to_string(max_rd_atomic) + " at most"};
    return {.qpn = ipath::Qpn(parameters.qp_num),
            .starting_psn = starting_psn,
            .responder_resources = parameters.responder_resources,
            .initiator_depth = parameters.initiator_depth,
            .rnr_retries = parameters.rnr_retry_count,
            .flow_control = parameters.flow_control,
            .srq = parameters.srq,
            .private_data = private_data};
}

ConnParam parameters_from(const Offer& theirs, ipath::Bytes private_data) {
    return {.private_data = {private_data.begin(), private_data.end()},
            .responder_resources = theirs.initiator_depth,
            .initiator_depth = theirs.responder_resources,
            .flow_control = theirs.flow_control,
            .rnr_retry_count = theirs.rnr_retries,
            .srq = theirs.srq,
            .qp_num = raw(theirs.qpn)};
}

}  // namespace

Connection& SoftId::connection() const {
    expect({State::connecting});
    if (!connection_) throw SetupError{"a datagram id has no connection"};
    return *connection_;
}

std::optional<Transition> SoftId::init_qp_attr(ibv_qp_state state) const {
    if (!device_ || device_->removed) return std::nullopt;
    if (connection_ && (state == IBV_QPS_INIT || connection_->knows_peer())) {
        Transition step = connection_->transition_to(state);
        // A peer may ask for more than there is.
        for (uint8_t* count : {&step.attributes.max_dest_rd_atomic, &step.attributes.max_rd_atomic})
            *count = std::min(*count, max_rd_atomic);
        step.attributes.timeout = ack_timeout_.value_or(step.attributes.timeout);
        return step;
    }
    const bool datagram = is_datagram(claim_.space);
    if (state != IBV_QPS_INIT) return datagram ? std::optional{datagram_step_to(state)} : std::nullopt;
    const auto index = port_->attributes().index_of(network().pkey());
    const auto key = datagram ? qkey() : ipath::Qkey{};
    if (!index || !key) return std::nullopt;
    return Transition{
        {.qp_state = state, .qkey = raw(*key), .pkey_index = *index, .port_num = 1},
        IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)};
}

void SoftId::connect(const ConnParam& parameters) {
    expect({State::route_resolved});
    const bool datagram = is_datagram(claim_.space);
    const uint64_t service = service_id(claim_.space, peer_.port);
    const size_t room =
        datagram ? sizeof(ipath::cm::SidrReq::private_data) : sizeof(ipath::cm::Req::private_data);
    const auto data = add_ip_header(claim_.space, claim_.address, peer_, parameters.private_data, room);
    if (datagram) {
        query_ = device_->cm->look_up({.service_id = service, .path = path_, .private_data = data},
                                      [this](const std::optional<LookupReply>& reply) { hear(reply); });
    } else {
        const Offer offer = offer_of(with_resources(parameters, max_rd_atomic, max_rd_atomic),
                                     device_->cm->random_psn(), data);
        connection_ = device_->cm->connect({.service_id = service,
                                            .path = path_,
                                            .alternate = alternate_,
                                            .retries = parameters.retry_count,
                                            .offer = offer},
                                           [this](const CmEvent& event) { hear(event); });
    }
    state_ = State::connecting;
}

std::unique_ptr<SoftId> SoftId::spawn(const std::shared_ptr<Device>& device, const IpHeader& header,
                                      const Path& path) const {
    auto child = std::make_unique<SoftId>(devices_, claim_.space);
    child->state_ = State::connecting;
    child->claim_.address = {header.destination, claim_.address.port};
    child->peer_ = header.source;
    child->ack_timeout_ = ack_timeout_;
    child->path_ = path;
    child->attach(device);
    child->own_gid_ = device->network->gid_of(header.destination);
    return child;
}

void SoftId::on_request(const std::shared_ptr<Device>& device, const IpHeader& header,
                        const ConnectRequest& request, std::unique_ptr<Connection> connection) {
    auto child = spawn(device, header, request.path);
    connection->on_event([&id = *child](const CmEvent& event) { id.hear(event); });
    child->connection_ = std::move(connection);
    EventData data{.event = RDMA_CM_EVENT_CONNECT_REQUEST,
                   .conn = parameters_from(request.offer, header.user_data)};
    data.conn.retry_count = request.retries;
    child->asked_responder_resources_ = std::min(data.conn.responder_resources, max_rd_atomic);
    child->asked_initiator_depth_ = std::min(data.conn.initiator_depth, max_rd_atomic);
    raise(std::move(data), std::move(child));
}

void SoftId::on_request(const std::shared_ptr<Device>& device, const IpHeader& header, const Path& path,
                        std::unique_ptr<PendingLookup> lookup) {
    auto child = spawn(device, header, path);
    child->lookup_ = std::move(lookup);
    raise({.event = RDMA_CM_EVENT_CONNECT_REQUEST, .conn = parameters_from({}, header.user_data)},
          std::move(child));
}

void SoftId::accept(const ConnParam& parameters) {
    if (lookup_)
        return lookup_->reply({LookupStatus::success, ipath::Qpn(parameters.qp_num),
                               qkey().value_or(ipath::Qkey{}), parameters.private_data});
    const ConnParam agreed = with_resources(parameters, asked_responder_resources_, asked_initiator_depth_);
    connection().accept(offer_of(agreed, connection().starting_psn(), agreed.private_data));
}

void SoftId::reject(ipath::Bytes private_data) {
    if (!lookup_) return connection().reject(RejectReason::consumer, private_data);
    lookup_->reply({.status = LookupStatus::rejected, .private_data = private_data});
}

void SoftId::establish() { connection().confirm(); }

void SoftId::notify() {
    if (!connection().establish_by_data())
        throw SetupError{"the connection is not waiting for an RTU", {}, EISCONN};
    raise_later({RDMA_CM_EVENT_ESTABLISHED});
}

void SoftId::disconnect() { connection().disconnect(); }

void SoftId::hear(const CmEvent& event) {
    EventData data{.conn = parameters_from(event.offer, event.offer.private_data)};
    switch (event.kind) {
    case CmEvent::Kind::replied:
        data.event = RDMA_CM_EVENT_CONNECT_RESPONSE;
        if (claim_.space == port_space_sdp && !is_known_sdp(event.offer.private_data)) {
            connection_->reject();
            data = {RDMA_CM_EVENT_CONNECT_ERROR, -EINVAL};
        }
        break;
    case CmEvent::Kind::established:
        data = {RDMA_CM_EVENT_ESTABLISHED};
        break;
    case CmEvent::Kind::rejected:
        data.event = RDMA_CM_EVENT_REJECTED;
        data.status = ipath::raw(event.reason);
        break;
    case CmEvent::Kind::unreachable:
        data = {RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT};
        break;
    case CmEvent::Kind::disconnect_requested:
    case CmEvent::Kind::disconnected:
        disconnected_ = true;
        data = {RDMA_CM_EVENT_DISCONNECTED, event.timed_out ? -ETIMEDOUT : 0};
        break;
    case CmEvent::Kind::timewait_exit:
        if (!disconnected_) return;
        data = {RDMA_CM_EVENT_TIMEWAIT_EXIT};
        break;
    }
    raise_in_order(std::move(data));
}

void SoftId::hear(const std::optional<LookupReply>& reply) {
    if (!reply) return raise({RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT});
    EventData data{.conn = parameters_from({}, reply->private_data)};
    if (reply->status != LookupStatus::success) {
        data.event = RDMA_CM_EVENT_UNREACHABLE;
        data.status = ipath::raw(reply->status);
    } else if (reply->qkey != qkey()) {
        data = {RDMA_CM_EVENT_ADDR_ERROR, -EINVAL};
    } else {
        data.event = RDMA_CM_EVENT_ESTABLISHED;
        data.ud = {to_ah_attr(path_.address, port_->attributes()), raw(reply->qpn), raw(reply->qkey)};
    }
    raise(std::move(data));
}

}  // namespace rdmacm::rdma_cm
