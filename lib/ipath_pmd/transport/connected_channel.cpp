#include "ipath/ipath_pmd/transport/channel_of_queues.hpp"
#include "ipath/ipath_pmd/transport/connected_queues.hpp"

namespace ipath {

void ConnectionQp::announce(uint32_t events) {
    if (handle() != nullptr && (events & bit(IBV_EVENT_COMM_EST)) != 0) handle()->raise(IBV_EVENT_COMM_EST);
    if (handle() != nullptr && (events & failed) != 0) handle()->raise(IBV_EVENT_QP_FATAL);
}

// Each queue has an engine and a lane to itself, so a QPN says which queue owns the connection.
std::unique_ptr<ConnectedChannel> SoftPort::open_connected(const ConnectedOptions& options) {
    return std::make_unique<ChannelOfQueues<SoftConnectedSender, SoftConnectedReceiver>>(loop(), *this,
                                                                                         options);
}

}  // namespace ipath
