#include "ipath/rdmacm/rdma_cm.hpp"

#include <algorithm>
#include <system_error>

#include <fmt/core.h>

#include "ipath/rdmacm/rdma_cm/agent.hpp"

namespace rdmacm {

using rdma_cm::Agent;
using rdma_cm::Command;

bool Event::is_error() const {
    return event == RDMA_CM_EVENT_DEVICE_REMOVAL || (status != 0 && event != RDMA_CM_EVENT_DISCONNECTED);
}

std::string to_string(const Event& event) {
    std::string name = fmt::format("{}, status {}", rdma_event_str(event.event), event.status);
    if (event.failed_call != nullptr) return fmt::format("{}: {}: {}", name, event.failed_call, event.why);
    if (event.status < 0) return name + ": " + std::generic_category().message(-event.status);
    if (event.event != RDMA_CM_EVENT_REJECTED) return name;
    if (event.status == ipath::raw(RejectReason::invalid_service_id))
        return name + ": nothing listens on that port";
    return event.status == ipath::raw(RejectReason::consumer) ? name + ": the peer refused" : name;
}

Id::Id(EventChannel& channel, uint64_t number) : channel_{channel}, number_{number} {
    channel.ids_[number] = this;
}

Id::~Id() {
    channel_.ids_.erase(number_);
    channel_.crossing_->send({Command::Kind::destroy, number_});
}

void Id::call(const char* name, rdma_cm_event_type error, Action action) {
    Command command{Command::Kind::call, number_, {}, failures_read_, name, error, std::move(action)};
    if (early_receives_.empty()) return channel_.crossing_->send(std::move(command));
    held_calls_.emplace_back([this, command = std::move(command)] { channel_.crossing_->send(command); });
}

void Id::set_option(Option option, uint8_t value) {
    call("set_option", RDMA_CM_EVENT_ADDR_ERROR, [=](Agent& agent) { agent.id().set_option(option, value); });
}

void Id::bind_addr(const Address& address) {
    call("bind_addr", RDMA_CM_EVENT_ADDR_ERROR, [=](Agent& agent) { agent.bind_addr(address); });
}

void Id::listen(int backlog) {
    call("listen", RDMA_CM_EVENT_ADDR_ERROR, [=](Agent& agent) { agent.listen(backlog); });
}

void Id::resolve_addr(const std::optional<Address>& source, const Address& destination,
                      ipath::Duration timeout) {
    call("resolve_addr", RDMA_CM_EVENT_ADDR_ERROR,
         [=](Agent& agent) { agent.id().resolve_addr(source, destination, timeout); });
}

void Id::resolve_route(ipath::Duration timeout) {
    call("resolve_route", RDMA_CM_EVENT_ROUTE_ERROR,
         [=](Agent& agent) { agent.id().resolve_route(timeout); });
}

void Id::set_paths(const Path& primary, const std::optional<Path>& alternate) {
    call("set_paths", RDMA_CM_EVENT_ROUTE_ERROR,
         [=](Agent& agent) { agent.id().set_paths(primary, alternate); });
}

void Id::create_qp(ipath::VerbsQueue& queue, ipath::ProtectionDomain& domain,
                   ipath::QueuePairOptions options) {
    // With a QP already, control refuses, and that one stays.
    if (qp_ == nullptr && !std::exchange(awaits_qp_, true)) ++qps_asked_for_;
    call("create_qp", RDMA_CM_EVENT_CONNECT_ERROR,
         [&queue, &domain, options, serial = qps_asked_for_](Agent& agent) {
             agent.create_qp(queue, domain, options, serial);
         });
}

void Id::destroy_qp() {
    take_qp(nullptr);
    // Not through call(): the user has let go of the QP, so no failure may leave this undone.
    channel_.crossing_->send({.kind = Command::Kind::destroy_qp, .id = number_});
}

int Id::post_recv(uint64_t wr_id, const ibv_sge& buffer) {
    if (awaits_qp_) return early_receives_.emplace_back(wr_id, buffer), 0;
    ibv_sge piece = buffer;
    ibv_recv_wr request{.wr_id = wr_id, .sg_list = &piece, .num_sge = 1};
    ibv_recv_wr* bad = nullptr;
    return qp_ != nullptr ? qp_->post_recv(&request, &bad) : EINVAL;
}

void Id::take_qp(ipath::QueuePair* qp) {
    qp_ = qp;
    awaits_qp_ = false;
    int error = 0;
    for (const auto& [wr_id, buffer] : std::exchange(early_receives_, {}))
        if (qp != nullptr && error == 0) error = post_recv(wr_id, buffer);
    if (error != 0)
        call("post_recv", RDMA_CM_EVENT_CONNECT_ERROR, [error](Agent&) {
            throw ipath::SetupError::from_errno(error, "post a receive", "check the QP's max_recv_wr");
        });
    for (const auto& send : std::exchange(held_calls_, {})) send();
}

void Id::connect(ConnParam parameters) {
    call("connect", RDMA_CM_EVENT_CONNECT_ERROR,
         [parameters = std::move(parameters)](Agent& agent) { agent.connect(parameters); });
}

void Id::accept(ConnParam parameters) {
    call("accept", RDMA_CM_EVENT_CONNECT_ERROR,
         [parameters = std::move(parameters)](Agent& agent) { agent.accept(parameters); });
}

void Id::reject(std::vector<uint8_t> private_data) {
    call("reject", RDMA_CM_EVENT_CONNECT_ERROR,
         [data = std::move(private_data)](Agent& agent) { agent.id().reject(data); });
}

void Id::establish() { call("establish", RDMA_CM_EVENT_CONNECT_ERROR, &Agent::establish); }

void Id::notify() {
    call("notify", RDMA_CM_EVENT_CONNECT_ERROR, [](Agent& agent) { agent.id().notify(); });
}

void Id::disconnect() { call("disconnect", RDMA_CM_EVENT_CONNECT_ERROR, &Agent::disconnect); }

void Id::join_multicast(const ipath::inet::IpAddress& group, JoinRequest::Role role) {
    call("join_multicast", RDMA_CM_EVENT_MULTICAST_ERROR,
         [=](Agent& agent) { agent.join_multicast(group, role); });
}

void Id::leave_multicast(const ipath::inet::IpAddress& group) {
    call("leave_multicast", RDMA_CM_EVENT_MULTICAST_ERROR,
         [=](Agent& agent) { agent.leave_multicast(group); });
}

std::optional<Transition> Id::init_qp_attr(ibv_qp_state state) const {
    const auto step =
        std::ranges::find(transitions_, state, [](const auto& it) { return it.attributes.qp_state; });
    return step == transitions_.end() ? std::nullopt : std::optional{*step};
}

EventChannel::EventChannel(Provider& provider) : crossing_{std::make_unique<rdma_cm::Crossing>(provider)} {}

EventChannel::~EventChannel() = default;

std::unique_ptr<Id> EventChannel::create_id(rdma_port_space space) {
    crossing_->send({Command::Kind::create, ++next_number_, space});
    return std::unique_ptr<Id>{new Id{*this, next_number_}};
}

std::optional<Event> EventChannel::poll() {
    while (const auto letter = crossing_->receive())
        if (auto event = read(*letter)) return event;
    return std::nullopt;
}

std::optional<Event> EventChannel::read(rdma_cm::Letter& letter) {
    std::optional<Event> event = std::move(letter.event);
    if (letter.unread_requests) {
        --*letter.unread_requests;
        event->request.reset(new Id{*this, letter.id});
    }
    const auto addressee = ids_.find(letter.unread_requests ? letter.listener : letter.id);
    if (addressee == ids_.end()) return std::nullopt;

    Id& id = event && event->request ? *event->request : *addressee->second;
    id.context = addressee->second->context;
    id.binding_ = letter.binding;
    id.transitions_ = std::move(letter.transitions);
    if (id.awaits_qp_ && letter.qp != nullptr && letter.qp_serial == id.qps_asked_for_) id.take_qp(letter.qp);
    if (!event) return event;
    event->id = addressee->second;
    if (event->failed_call != nullptr) {
        // Any create_qp() that is outstanding has failed or been left undone.
        if (id.awaits_qp_) id.take_qp(nullptr);
        ++id.failures_read_;
    }
    return event;
}

bool EventChannel::settled() const { return crossing_->settled(); }

void EventChannel::sync() { crossing_->sync(); }

}  // namespace rdmacm
