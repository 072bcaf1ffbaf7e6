#pragma once

#include <map>

#include "ipath/ipoib/connected/exchange.hpp"

namespace ipoib::connected {

// The passive side: the connections that peers open to us, on which we only receive.
class Acceptor : Pinned {
public:
    // `greeted` hears of each request that is accepted.
    using Greeted = std::function<void(const PeerId&, const Greeting&)>;
    Acceptor(Exchange& exchange, size_t queues, Greeted greeted);
    ~Acceptor();

    void listen(bool on);
    // Asks every peer to finish, and goes on receiving until it has.
    void close_all();
    void drop_all();

    [[nodiscard]] size_t size() const { return accepted_.size(); }
    void list(std::vector<ConnectionEntry>& entries) const;

private:
    struct Accepted;
    using Table = std::multimap<PeerId, std::unique_ptr<Accepted>>;

    void on_request(std::unique_ptr<rdmacm::Connection> request, const rdmacm::ConnectRequest& details);
    void accept(Table::iterator entry);
    void on_event(Table::iterator entry, rdmacm::CmEvent::Kind kind);
    void forget_earlier_life(const PeerId& peer, const Greeting& greeting);
    void close(Table::iterator entry);
    Table::iterator erase(Table::iterator entry);
    void reap();

    Exchange& exchange_;
    const Greeted greeted_;
    std::vector<size_t> loads_;  // Connections, by receive queue.
    Table accepted_;
    std::vector<Subscription> listeners_;
    Timer reaper_;
};

}  // namespace ipoib::connected
