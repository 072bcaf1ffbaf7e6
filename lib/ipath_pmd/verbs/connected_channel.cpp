#include "ipath/ipath_pmd/verbs/connected_channel.hpp"

#include "ipath/ipath_pmd/transport/channel_of_queues.hpp"

namespace ipath::verbs {

ConnectionHome::ConnectionHome(const DevicePort& port, Gate& gate, uint32_t completions)
    : port_{port},
      gate_{gate},
      cq_{port.made(ibv_create_cq(port.device->context(), int(completions), nullptr, nullptr, 0),
                    "create a completion queue")},
      events_{*port.device},
      failures_{completions} {}

std::unique_ptr<Connection> ConnectionHome::make_connection(ibv_srq* srq, const ibv_qp_cap& cap) {
    ibv_qp_init_attr creation{
        .send_cq = cq(), .recv_cq = cq(), .srq = srq, .cap = cap, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    return std::make_unique<DeviceConnection>(
        *this, port_.made(ibv_create_qp(port_.device->domain(), &creation), "create an RC QP"));
}

std::span<ibv_wc> ConnectionHome::poll(std::span<ibv_wc> room) const {
    return room.first(std::max(ibv_poll_cq(cq(), int(room.size()), room.data()), 0));
}

bool ConnectionHome::tell_failures() {
    uint32_t qpn = 0;
    if (!failures_.pop(qpn)) return false;
    if (const auto found = connections_.find(qpn); found != connections_.end())
        found->second->hear(IBV_EVENT_QP_FATAL);
    return true;
}

DeviceConnection::DeviceConnection(ConnectionHome& home, Handle<ibv_qp> qp)
    : home_{home},
      qp_{std::move(qp)},
      events_{home.events_.route(get(), [this](ibv_event_type event) { hear(event); })} {
    home_.connections_[qp_->qp_num] = this;
}

DeviceConnection::~DeviceConnection() {
    home_.connections_.erase(qp_->qp_num);
    home_.dispose(std::move(qp_), !is_drained());
}

void DeviceConnection::modify(const ibv_qp_attr& attributes, int mask) {
    modify_qp(home_.port_, get(), attributes, mask);
    if ((mask & IBV_QP_STATE) != 0) flow_.open = attributes.qp_state == IBV_QPS_RTS;
}

void DeviceConnection::hear(ibv_event_type event) {
    if (event == IBV_EVENT_COMM_EST) return raise(event);
    if (event > IBV_EVENT_QP_ACCESS_ERR || std::exchange(failed_, true)) return;
    flow_.open = false;
    raise(IBV_EVENT_QP_FATAL);
}

std::unique_ptr<ConnectedChannel> open_connected_channel(const DevicePort& port,
                                                         const ConnectedOptions& options) {
    if (port.device->limits().max_srq == 0)
        throw SetupError{port.device->name() + " has no shared receive queues", "use datagram mode",
                         EOPNOTSUPP};
    return std::make_unique<ChannelOfQueues<DeviceConnectedSender, DeviceConnectedReceiver>>(
        port.device->loop(), port, options);
}

}  // namespace ipath::verbs
