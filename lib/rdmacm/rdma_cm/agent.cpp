#include "ipath/rdmacm/rdma_cm/agent.hpp"

namespace rdmacm::rdma_cm {

using ipath::SetupError;

Agent::Agent(Crossing& crossing, uint64_t number, rdma_port_space space, std::unique_ptr<ProviderId> id)
    : crossing_{crossing}, number_{number}, space_{space}, id_{std::move(id)} {
    if (id_) listen_to_provider();
}

void Agent::listen_to_provider() {
    id_->on_event([this](EventData data, std::unique_ptr<ProviderId> request) {
        hear(std::move(data), std::move(request));
    });
}

void Agent::create(Provider& provider) try {
    id_ = provider.create_id(space_);
    listen_to_provider();
} catch (const SetupError& error) {
    fail("create_id", RDMA_CM_EVENT_ADDR_ERROR, error);
}

void Agent::carry_out(const Command& command) try {
    if (command.failures_read != failures_) return;
    if (!id_) throw SetupError{"the id was never created"};
    command.action(*this);
} catch (const SetupError& error) {
    fail(command.name, command.error, error);
}

void Agent::fail(const char* call, rdma_cm_event_type error, const SetupError& cause) {
    ++failures_;
    Letter news = letter(EventData{.event = error, .status = -cause.code()});
    news.event->failed_call = call;
    news.event->why = cause.what();
    crossing_.post(std::move(news));
}

Letter Agent::letter(std::optional<EventData> data) const {
    Letter news{.id = number_, .qp = qp_.get(), .qp_serial = qp_serial_};
    if (data) news.event = Event{std::move(*data)};
    if (!id_) return news;
    const ProviderId::Binding binding = id_->binding();
    news.binding = {binding.local, binding.peer, binding.port.get()};
    if (qp_ || !binding.port) return news;
    news.transitions.reserve(3);
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS})
        if (const auto step = id_->init_qp_attr(state)) news.transitions.push_back(*step);
    return news;
}

void Agent::bind_addr(const Address& address) {
    id_->bind_addr(address);
    crossing_.post(letter());
}

void Agent::listen(int backlog) {
    backlog_ = backlog <= 0 ? Id::max_backlog : std::min(backlog, Id::max_backlog);
    if (!unread_requests_) unread_requests_ = std::make_shared<std::atomic<int>>();
    id_->listen(backlog_);
    crossing_.post(letter());
}

Transition Agent::step_to(ibv_qp_state state) const {
    if (const auto step = id_->init_qp_attr(state)) return *step;
    throw SetupError{"the id has no device or peer for its QP yet", "wait for the event that gives it one"};
}

void Agent::create_qp(ipath::VerbsQueue& queue, ipath::ProtectionDomain& domain,
                      ipath::QueuePairOptions options, uint32_t serial) {
    if (qp_) throw SetupError{"the id has a QP already"};
    options.type = is_datagram(space_) ? IBV_QPT_UD : IBV_QPT_RC;
    options.reports_first_packet = true;
    const Transition init = step_to(IBV_QPS_INIT);
    auto qp = queue.create_qp(domain, options);
    qp->modify(init.attributes, init.mask);
    if (is_datagram(space_))
        for (const Transition& step : {step_to(IBV_QPS_RTR), step_to(IBV_QPS_RTS)})
            qp->modify(step.attributes, step.mask);
    qp_ = std::move(qp);
    qp_serial_ = serial;
    has_srq_ = options.srq != nullptr;
    max_rd_atomic_ = queue.limits().rd_atomic;
    crossing_.post(letter());
}

void Agent::destroy_qp() {
    for (auto& [group, membership] : groups_) membership.attached.reset();
    first_data_.reset();
    qp_.reset();
}

void Agent::describe_qp(ConnParam& parameters) const {
    if (qp_) {
        parameters.qp_num = raw(qp_->qpn());
        parameters.srq = has_srq_;
    }
}

void Agent::start_qp(const ConnParam& wanted) {
    // A call that is being repeated after a refusal has been here before.
    if (!qp_ || is_datagram(space_) || qp_->state() == IBV_QPS_RTS) return;
    Transition receive = step_to(IBV_QPS_RTR);
    Transition send = step_to(IBV_QPS_RTS);
    // Only now is it known whether the peer may read.
    receive.attributes.qp_access_flags = step_to(IBV_QPS_INIT).attributes.qp_access_flags;
    receive.mask |= IBV_QP_ACCESS_FLAGS;
    const ConnParam agreed =
        with_resources(wanted, std::min(receive.attributes.max_dest_rd_atomic, max_rd_atomic_),
                       std::min(send.attributes.max_rd_atomic, max_rd_atomic_));
    receive.attributes.max_dest_rd_atomic = agreed.responder_resources;
    send.attributes.max_rd_atomic = agreed.initiator_depth;
    qp_->modify(receive.attributes, receive.mask);
    if (!id_->moves_qp()) qp_->modify(send.attributes, send.mask);
}

void Agent::stop_qp() {
    if (qp_ && !is_datagram(space_)) qp_->modify({.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
}

void Agent::connect(ConnParam parameters) {
    describe_qp(parameters);
    id_->connect(parameters);
}

void Agent::accept(ConnParam parameters) {
    describe_qp(parameters);
    start_qp(parameters);
    id_->accept(parameters);
    if (!qp_ || is_datagram(space_)) return;
    first_data_ = qp_->on_event([this](ibv_event_type event) {
        try {
            if (event == IBV_EVENT_COMM_EST) id_->notify();
        } catch (const SetupError&) {  // NOLINT(bugprone-empty-catch): the RTU, or the end, came first.
        }
    });
}

void Agent::establish() {
    start_qp({});
    id_->establish();
}

void Agent::disconnect() {
    id_->disconnect();
    if (!id_->moves_qp()) stop_qp();
}

void Agent::join_multicast(const ipath::inet::IpAddress& group, JoinRequest::Role role) {
    id_->join_multicast(group, role);
    groups_[group].role = role;
}

void Agent::leave_multicast(const ipath::inet::IpAddress& group) {
    id_->leave_multicast(group);
    groups_.erase(group);
}

void Agent::hear(EventData data, std::unique_ptr<ProviderId> request) {
    if (request) return hear_request(std::move(data), std::move(request));
    try {
        follow(data);
    } catch (const SetupError& error) {
        if (data.event == RDMA_CM_EVENT_MULTICAST_JOIN) data.event = RDMA_CM_EVENT_MULTICAST_ERROR;
        if (data.event == RDMA_CM_EVENT_CONNECT_RESPONSE) {
            data.event = RDMA_CM_EVENT_CONNECT_ERROR;
            abandon_connection();
        }
        if (data.status == 0) data.status = -error.code();
    }
    crossing_.post(letter(std::move(data)));
}

void Agent::abandon_connection() try {
    id_->reject({});
    stop_qp();
} catch (const SetupError&) {  // NOLINT(bugprone-empty-catch): ending the id does both.
}

// Does to the QP what the event calls for, before its user hears of it.
void Agent::follow(EventData& data) {
    if (!qp_) return;
    if (data.event == RDMA_CM_EVENT_CONNECT_RESPONSE && space_ != port_space_sdp) {
        establish();
        data.event = RDMA_CM_EVENT_ESTABLISHED;
    } else if (data.event == RDMA_CM_EVENT_REJECTED) {
        stop_qp();
    } else if (data.event == RDMA_CM_EVENT_MULTICAST_JOIN) {
        Membership& membership = groups_[data.group];
        if (membership.role == JoinRequest::Role::full)
            membership.attached = qp_->attach(ipath::load<ipath::Gid>(&data.ud.ah_attr.grh.dgid),
                                              ipath::Lid(data.ud.ah_attr.dlid));
    }
}

void Agent::hear_request(EventData data, std::unique_ptr<ProviderId> request) {
    if (*unread_requests_ >= backlog_) return;
    ++*unread_requests_;
    Letter news = crossing_.adopt(std::move(request), space_).letter(std::move(data));
    news.listener = number_;
    news.unread_requests = unread_requests_;
    crossing_.post(std::move(news));
}

}  // namespace rdmacm::rdma_cm
