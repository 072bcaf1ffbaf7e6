#pragma once

#include <list>
#include <map>

#include "ipath/ipoib/connected/exchange.hpp"
#include "ipath/ipoib/connected/queues.hpp"

namespace ipoib::connected {

class Circuit;

// The active side: the connections that we open, on which we only send. Circuits own those in use. It counts
// them, and sees each out after its circuit has let go.
class Dialer : Pinned {
public:
    Dialer(Exchange& exchange, size_t queues);

    // A peer has asked to connect to us.
    void greeted(const PeerId& peer, const Greeting& greeting);
    // Every circuit connects again when it is next used.
    void close_all();

    [[nodiscard]] size_t size() const { return size_; }
    void list(std::vector<ConnectionEntry>& entries) const;

private:
    friend class Circuit;
    using Ends = std::vector<std::unique_ptr<End>>;
    struct Closing {
        PeerId peer;
        Ends ends;
        std::weak_ptr<const Way> way;  // Bursts may still be using them while this lasts.
        Instant deadline;
    };

    // One connection for each transmit queue, or false at the limit.
    [[nodiscard]] bool reserve();
    // Ends them when all that they were given has been acknowledged, and frees their reservation.
    void close(const PeerId& peer, Ends ends, std::shared_ptr<const Way> way);
    void finish_closing();

    Exchange& exchange_;
    const size_t queues_;
    size_t size_ = 0;
    std::map<PeerId, Circuit*> circuits_;
    std::list<Closing> closing_;
    Timer closer_;
};

}  // namespace ipoib::connected
