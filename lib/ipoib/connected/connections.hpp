#pragma once

#include "ipath/ipoib/connected/acceptor.hpp"
#include "ipath/ipoib/connected/dialer.hpp"
#include "ipath/ipoib/on_socket.hpp"

namespace ipoib {
class Engine;
}

namespace ipoib::connected {

// The port's connection manager. Throws a SetupError that says how to get it from the kernel.
std::shared_ptr<rdmacm::IbCm> connection_manager(const std::shared_ptr<Port>& port);

// Connected mode for one interface (RFC 4755). It belongs to the control lcore. Circuits end before it does,
// and so do the bursts that use its queues.
class Connections : Pinned {
public:
    // Throws a SetupError.
    Connections(Engine& engine, const std::shared_ptr<Port>& port, const TooBig& too_big);

    // These stand in for the datagram channel's.
    [[nodiscard]] DatagramSender& sender(size_t queue) { return *senders_.at(queue); }
    [[nodiscard]] DatagramReceiver& receiver(size_t queue) { return *receivers_.at(queue); }
    [[nodiscard]] Dialer& dialer() { return dialer_; }
    [[nodiscard]] const rdmacm::IbCm& cm() const { return *cm_; }

    // When it stops, the connections that it has accepted are closed.
    void listen(bool on);
    // Connections that agreed on another are closed.
    void set_mtu(uint32_t mtu);
    void link_went_down() { acceptor_.drop_all(); }

    [[nodiscard]] bool empty() const { return dialer_.size() + acceptor_.size() == 0; }
    [[nodiscard]] std::vector<ConnectionEntry> list() const;
    // Adds connections_NAME, and the channel's counters.
    void report(Tally& tally) const;

private:
    const std::shared_ptr<rdmacm::IbCm> cm_;
    const std::unique_ptr<ConnectedChannel> channel_;
    // Frees the QPs that the members below it retire, while their channel still exists.
    Subscription drain_;
    std::vector<OnSocket<Sender>> senders_;
    std::vector<OnSocket<Receiver>> receivers_;
    Exchange exchange_;
    Dialer dialer_;
    Acceptor acceptor_;
};

}  // namespace ipoib::connected
