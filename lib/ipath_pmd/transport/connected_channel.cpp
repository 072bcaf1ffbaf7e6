#include "ipath/ipath_pmd/transport/connected_queues.hpp"

namespace ipath {
namespace {

// Each queue has an engine and a lane to itself, so a QPN says which queue owns the connection.
class SoftConnectedChannel final : public ConnectedChannel {
public:
    SoftConnectedChannel(SoftPort& port, const ConnectedOptions& options) : loop_{port.loop()} {
        options.validate();
        for (size_t queue = 0; queue < options.receive_queues.size(); ++queue)
            receivers_.push_back(std::make_unique<SoftConnectedReceiver>(port, options, queue));
        for (size_t queue = 0; queue < options.send_queues.size(); ++queue)
            senders_.push_back(std::make_unique<SoftConnectedSender>(port, options, queue));
    }
    // Connections that have been retired end first.
    ~SoftConnectedChannel() override { loop_.readers().drain(); }

    ConnectedSender& sender(size_t queue) override { return *senders_.at(queue); }
    DatagramReceiver& receiver(size_t queue) override { return *receivers_.at(queue); }
    std::unique_ptr<Connection> open_sending(size_t queue) override { return senders_.at(queue)->open(); }
    std::unique_ptr<Connection> open_receiving(size_t queue) override { return receivers_.at(queue)->open(); }

    void report(Tally& tally) const override {
        for (const auto& receiver : receivers_) receiver->engine().report(tally);
        for (const auto& sender : senders_) sender->engine().report(tally);
    }

private:
    ControlLoop& loop_;
    std::vector<std::unique_ptr<SoftConnectedReceiver>> receivers_;
    std::vector<std::unique_ptr<SoftConnectedSender>> senders_;
};

}  // namespace

void ConnectionQp::announce(uint32_t events) {
    if (handle() != nullptr && (events & bit(IBV_EVENT_COMM_EST)) != 0) handle()->raise(IBV_EVENT_COMM_EST);
    if (handle() != nullptr && (events & failed) != 0) handle()->raise(IBV_EVENT_QP_FATAL);
}

std::unique_ptr<ConnectedChannel> SoftPort::open_connected(const ConnectedOptions& options) {
    return std::make_unique<SoftConnectedChannel>(*this, options);
}

}  // namespace ipath
