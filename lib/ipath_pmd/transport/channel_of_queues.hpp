#pragma once

#include "ipath/ipath_pmd/port/connected_channel.hpp"

namespace ipath {

// A connected channel whose queues share nothing: each opens and owns its connections.
template <class Sender, class Receiver>
class ChannelOfQueues final : public ConnectedChannel {
public:
    template <class Where>
    ChannelOfQueues(ControlLoop& loop, Where& port, const ConnectedOptions& options) : loop_{loop} {
        options.validate();
        for (size_t queue = 0; queue < options.receive_queues.size(); ++queue)
            receivers_.push_back(std::make_unique<Receiver>(port, options, queue));
        for (size_t queue = 0; queue < options.send_queues.size(); ++queue)
            senders_.push_back(std::make_unique<Sender>(port, options, queue));
    }
    // Connections that have been retired end first.
    ~ChannelOfQueues() override { loop_.readers().drain(); }

    ConnectedSender& sender(size_t queue) override { return *senders_.at(queue); }
    DatagramReceiver& receiver(size_t queue) override { return *receivers_.at(queue); }
    std::unique_ptr<Connection> open_sending(size_t queue) override { return senders_.at(queue)->open(); }
    std::unique_ptr<Connection> open_receiving(size_t queue) override { return receivers_.at(queue)->open(); }

    void report(Tally& tally) const override {
        for (const auto& receiver : receivers_) receiver->report(tally);
        for (const auto& sender : senders_) sender->report(tally);
    }

private:
    ControlLoop& loop_;
    std::vector<std::unique_ptr<Receiver>> receivers_;
    std::vector<std::unique_ptr<Sender>> senders_;
};

}  // namespace ipath
