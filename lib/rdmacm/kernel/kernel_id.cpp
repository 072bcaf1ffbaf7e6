#include "ipath/rdmacm/kernel/kernel_id.hpp"

#include "ipath/core/error.hpp"

namespace rdmacm::kernel {
namespace {

using ipath::SetupError;

constexpr const char* call_order = "keep to librdmacm's order of calls";

void check(int result, const char* action, const char* remedy = call_order) {
    if (result != 0) throw SetupError::from_errno(errno, action, remedy);
}

int milliseconds(ipath::Duration timeout) {
    return int(
        std::clamp<int64_t>(std::chrono::ceil<std::chrono::milliseconds>(timeout).count(), 1, INT32_MAX));
}

}  // namespace

KernelId::KernelId(Channel& channel, rdma_cm_id* id)
    : channel_{channel},
      removal_notice_{channel.loop(), [this] { raise({RDMA_CM_EVENT_DEVICE_REMOVAL}); }},
      id_{id, rdma_destroy_id},
      enlisted_{channel.enlist(*this)} {
    id->context = this;
}

rdma_cm_id* KernelId::live() const {
    if (removed_)
        throw SetupError{"the id's device has been removed, or was never added", "end the id", ENODEV};
    return id_.get();
}

// Without a device, some of librdmacm's calls follow a null pointer.
rdma_cm_id* KernelId::on_device() const {
    if (live()->verbs == nullptr) throw SetupError{"the id has no device yet", call_order};
    return id_.get();
}

bool KernelId::follow_device() {
    if (id_->verbs == nullptr) return true;
    port_ = channel_.port_of(*id_);
    removed_ = !port_;
    return !removed_;
}

ProviderId::Binding KernelId::binding() const {
    return {read_address(*rdma_get_local_addr(id_.get())), read_address(*rdma_get_peer_addr(id_.get())),
            port_};
}

bool KernelId::moves_qp() const {
    return id_->verbs != nullptr && id_->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
}

std::optional<Transition> KernelId::init_qp_attr(ibv_qp_state state) const {
    if (!port_ || removed_) return std::nullopt;
    // Where it does not know yet, the kernel answers with Init's attributes whatever was asked.
    if (state != IBV_QPS_INIT && !knows_peer_)
        return is_datagram(id_->ps) ? std::optional{datagram_step_to(state)} : std::nullopt;
    Transition step{{.qp_state = state}, 0};
    if (rdma_init_qp_attr(id_.get(), &step.attributes, &step.mask) != 0) return std::nullopt;
    step.attributes.qp_state = state;
    return step;
}

void KernelId::set_option(Option option, uint8_t value) {
    int flag = value;
    const bool is_flag = option == Option::reuseaddr || option == Option::afonly;
    check(is_flag ? rdma_set_option(live(), RDMA_OPTION_ID, ipath::raw(option), &flag, sizeof flag)
                  : rdma_set_option(live(), RDMA_OPTION_ID, ipath::raw(option), &value, sizeof value),
          "set the option");
}

void KernelId::bind_addr(const Address& address) {
    if (rdma_bind_addr(live(), SocketAddress{address}.get()) != 0) {
        const int code = errno;
        throw SetupError::from_errno(code, "bind to " + to_string(address),
                                     "use a free port, and an address of the adapter's kernel interface");
    }
    if (!follow_device())
        throw SetupError{to_string(address.ip) + " is an address of " + link_of(*id_), "use that link",
                         ENODEV};
}

void KernelId::listen(int backlog) { check(rdma_listen(live(), backlog), "listen"); }

void KernelId::resolve_addr(const std::optional<Address>& source, const Address& destination,
                            ipath::Duration timeout) {
    SocketAddress from{source.value_or(Address{})};
    check(rdma_resolve_addr(live(), source ? from.get() : nullptr, SocketAddress{destination}.get(),
                            milliseconds(timeout)),
          "resolve the address", "check the addresses and routes of the adapter's kernel interface");
}

void KernelId::resolve_route(ipath::Duration timeout) {
    check(rdma_resolve_route(on_device(), milliseconds(timeout)), "resolve the route");
}

void KernelId::set_paths(const Path& primary, const std::optional<Path>& alternate) {
    if (alternate)
        throw SetupError{"Linux takes no alternate path from a program", "leave it out", EOPNOTSUPP};
    ibv_path_data data = to_path_data(primary, service_id(id_->ps, binding().peer.port));
    check(rdma_set_option(on_device(), RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof data),
          "set the path");
}

void KernelId::connect(const ConnParam& parameters) {
    rdma_conn_param ours = to_conn_param(parameters);
    if (rdma_connect(on_device(), &ours) == 0) return;
    // siw fails here, too, for what other adapters report with an event.
    check(-1, "connect",
          errno == EINVAL
              ? "resolve the route first; a request holds 56 bytes of private data, and a look-up 180"
              : "");
}

void KernelId::accept(const ConnParam& parameters) {
    rdma_conn_param ours = to_conn_param(parameters);
    check(rdma_accept(on_device(), &ours), "accept",
          "accept a request once; a reply holds 196 bytes of private data, and a look-up's 136");
}

void KernelId::reject(ipath::Bytes private_data) {
    check(rdma_reject(on_device(), private_data.data(), size_of(private_data)), "reject",
          "reject a request once; a refusal holds 148 bytes of private data, and a look-up's 136");
}

void KernelId::establish() { check(rdma_establish(on_device()), "establish the connection"); }

void KernelId::notify() { check(rdma_notify(on_device(), IBV_EVENT_COMM_EST), "notify the CM"); }

void KernelId::disconnect() {
    // An iWARP connection that the peer has closed is gone already.
    if (rdma_disconnect(on_device()) != 0 && !(moves_qp() && has_disconnected_)) check(-1, "disconnect");
}

void KernelId::join_multicast(const IpAddress& group, JoinRequest::Role role) {
    rdma_cm_id* id = on_device();
    const auto [entry, is_new] = groups_.insert(group);
    if (!is_new) throw SetupError{"the id is in " + to_string(group) + " already", {}, EADDRINUSE};
    SocketAddress address{{group}};
    rdma_cm_join_mc_attr_ex join{.comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
                                 .join_flags = role == JoinRequest::Role::full
                                                   ? RDMA_MC_JOIN_FLAG_FULLMEMBER
                                                   : RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER,
                                 .addr = address.get()};
    if (rdma_join_multicast_ex(id, &join, const_cast<IpAddress*>(&*entry)) == 0) return;
    const int code = errno;
    groups_.erase(entry);
    throw SetupError::from_errno(code, "join " + to_string(group),
                                 "use a datagram id, on InfiniBand or RoCE");
}

void KernelId::leave_multicast(const IpAddress& group) {
    check(rdma_leave_multicast(live(), SocketAddress{{group}}.get()), "leave the group", "join it first");
    groups_.erase(group);
}

void KernelId::hear(EventData data) {
    if (removed_) return;
    if (data.event == RDMA_CM_EVENT_ADDR_RESOLVED && !follow_device())
        data = {RDMA_CM_EVENT_ADDR_ERROR, -ENODEV};
    knows_peer_ |= data.event == RDMA_CM_EVENT_CONNECT_RESPONSE;
    has_disconnected_ |= data.event == RDMA_CM_EVENT_DISCONNECTED;
    removed_ |= data.event == RDMA_CM_EVENT_DEVICE_REMOVAL;
    raise(std::move(data));
}

// Destroying a request rejects it.
void KernelId::hear_request(EventData data, std::unique_ptr<KernelId> request) {
    if (removed_ || !request->follow_device()) return;
    request->knows_peer_ = !is_datagram(id_->ps);
    raise(std::move(data), std::move(request));
}

void KernelId::on_port_removed(const ipath::Port& port) {
    if (port_.get() == &port && !std::exchange(removed_, true)) removal_notice_.start();
}

}  // namespace rdmacm::kernel
