#pragma once

#include <map>

#include "ipath/inet/adjacency.hpp"
#include "ipath/inet/interface.hpp"

namespace ipath::inet {

// What a link does with neighbours. None of these may call back into the resolver before it returns.
class NeighborListener {
public:
    // The neighbour has this link address, for the first time or instead of another. The link sets the
    // adjacency's target, now or once it has a path, and may use the adjacency until withdraw().
    virtual void publish(Adjacency& neighbor, const LinkAddress& link_address) = 0;
    // It no longer has one. Its target has already been reset.
    virtual void withdraw(Adjacency& /*neighbor*/) {}
    // It did not answer a probe, so the path to it may have changed. Traffic keeps flowing meanwhile.
    virtual void suspect(Adjacency& /*neighbor*/, const LinkAddress& /*link_address*/) {}
    // Whether silence proves nothing just now, as when the subnet manager is away. No known neighbour fails
    // then.
    [[nodiscard]] virtual bool is_impaired() const { return false; }

protected:
    ~NeighborListener() = default;
};

struct NeighborLimits {
    // Neighbours that traffic asked for and that have not answered. This bounds the rate of broadcasts too.
    size_t unanswered = 2048;
    Duration retransmit = 1s;
    // How long an answer is trusted. After that a neighbour is probed, if it is in use.
    Duration reachable = 5s;
    // How long packets to a neighbour that failed are refused, unless it speaks up.
    Duration failed = 3s;
    // How long an unused neighbour is kept, if there is room.
    Duration unused = 5min;
};

IPATH_COUNTER_NAMES(NeighborEvent, resolved, changed, failed, evicted, table_full, too_many_unanswered)

// The state of each neighbour (RFC 4861, 7.3, used for ARP too), with no knowledge of messages. It belongs to
// the control lcore.
class NeighborCache : Pinned {
public:
    // Asks for a neighbour: at one link address, or with none, of everybody.
    using Solicit = std::function<void(const IpAddress& address, const std::optional<LinkAddress>& at)>;

    NeighborCache(ControlLoop& loop, AdjacencyTable& table, NeighborListener& listener, Solicit solicit,
                  const NeighborLimits& limits);
    ~NeighborCache();

    // Nothing is asked and nothing fails while the link is down. It starts down.
    void set_link_up(bool up);
    void resolve(const IpAddress& address);
    NeighborHandle pin(const IpAddress& address);
    void set_permanent(const IpAddress& address, const LinkAddress& link_address);
    void forget(const IpAddress& address);

    struct Evidence {
        std::optional<LinkAddress> link_address;
        bool solicited = false;  // It answers us, so the neighbour hears us.
        bool overrides = true;   // It may replace a link address.
        bool creates = false;    // It may add a neighbour that nobody asked for.
    };
    void learn(const IpAddress& address, const Evidence& evidence);

    [[nodiscard]] std::optional<LinkAddress> link_address_of(const IpAddress& address) const;
    [[nodiscard]] std::vector<NeighborEntry> entries() const;
    void report(Tally& tally) const { events_.report(tally, "neighbor_"); }

private:
    enum class State : uint8_t { incomplete, reachable, stale, probe, failed, permanent };
    struct Entry;

    Entry* find(const IpAddress& address);
    Entry& add(const IpAddress& address);
    bool make_room();
    void erase(Entry& entry);
    void enter(Entry& entry, State state, Duration timeout);
    void start_asking(Entry& entry, unsigned first_attempt = 0);
    void ask(Entry& entry);
    void on_timeout(Entry& entry);
    void on_silence(Entry& entry);
    void set_link_address(Entry& entry, const LinkAddress& link_address);
    void clear_link_address(Entry& entry, Target target);

    ControlLoop& loop_;
    AdjacencyTable& table_;
    NeighborListener& listener_;
    Solicit solicit_;
    NeighborLimits limits_;
    std::map<IpAddress, std::unique_ptr<Entry>> entries_;
    IpAddress eviction_hand_{};
    size_t unanswered_ = 0;
    bool up_ = false;
    Counters<NeighborEvent> events_;
};

}  // namespace ipath::inet
