#pragma once

#include "ipath/ipoib/connected/dialer.hpp"

namespace ipoib::connected {

// Our connections to one peer, one for each transmit queue, which open and close together. It decides where
// the peer's adjacencies lead: to the connections, to its datagram route, or nowhere yet, so that packets
// wait in their hold queues. It belongs to the control lcore, and ends before its dialer and its endpoint.
class Circuit : Pinned {
public:
    Circuit(Dialer& dialer, Endpoint& endpoint, PeerId peer, const std::optional<rdmacm::Path>& path);
    ~Circuit();

    // Connections that follow another path are closed.
    void set_path(const std::optional<rdmacm::Path>& path);
    // A packet waits.
    void want();
    // The peer has asked to connect to us.
    void greeted(const Greeting& greeting);
    // The peer has shown that it is alive.
    void heard();
    // Closes its connections, and opens others if packets were waiting for them.
    void start_afresh();

    [[nodiscard]] const Dialer::Ends& ends() const { return ends_; }

private:
    enum class State : uint8_t {
        resting,     // Packets wait, and ask for connections.
        connecting,  // Packets wait for a while, and after that, or after a failure, go as datagrams.
        connected,
        backing_off,  // Packets go as datagrams.
    };

    void rest();
    void connect();
    void call(size_t queue);
    void on_event(size_t queue, const rdmacm::CmEvent& event);
    void on_reply(End& end, const Greeting& greeting);
    void publish();
    void on_loss();
    void back_off(Event cause);
    void on_timeout();
    void hang_up();

    Dialer& dialer_;
    Exchange& exchange_;
    Endpoint& endpoint_;
    const PeerId peer_;
    std::optional<rdmacm::Path> path_;
    State state_ = State::resting;
    bool wanted_ = false;
    bool reserved_ = false;
    uint8_t failures_ = 0;
    uint16_t stale_rejections_ = 0;
    uint8_t early_losses_ = 0;
    uint64_t incarnation_ = 0;
    Instant connected_at_;
    Dialer::Ends ends_;
    std::shared_ptr<const Way> way_;
    Timer timer_;
};

}  // namespace ipoib::connected
