#pragma once

#include "ipath/inet/hold_queue.hpp"
#include "ipath/inet/resolver.hpp"
#include "ipath/ipoib/connected/connections.hpp"
#include "ipath/ipoib/groups.hpp"
#include "ipath/ipoib/on_socket.hpp"
#include "ipath/ipoib/peers.hpp"

namespace ipoib {

struct EngineOptions {
    struct Receive {
        rte_mempool* pool;
        int socket;
    };
    struct Send {
        int socket;
    };

    std::string name;
    Options interface;
    std::vector<Receive> receive_queues;
    std::vector<Send> send_queues;
    uint16_t frame_header = 0;
    uint16_t mbuf_port = RTE_MBUF_PORT_INVALID;

    // Whether it has addresses, and so does ARP and ND itself.
    bool resolves = true;
    // Sees each ARP and ND message after the resolver, with the sender's link address if it has one.
    std::function<void(const Arrival&, Bytes body, const std::optional<HardwareAddress>& sender)> overhear;
};

// The control side of an IPoIB interface, under both the native API and net_ipoib. It belongs to the port's
// control loop, and outlives the queues that are built on it.
class Engine final : inet::ResolverLink, Pinned {
public:
    // What workers read on every burst.
    struct alignas(cache_line) Published {
        std::atomic<bool> up{false};
        std::atomic<uint32_t> mtu{0};  // The highest that a destination can have.
        std::atomic<uint32_t> datagram_mtu{0};
    };

    Engine(std::shared_ptr<Port> port, EngineOptions options);
    ~Engine();

    [[nodiscard]] const EngineOptions& options() const { return options_; }
    [[nodiscard]] ControlLoop& loop() const { return port_->loop(); }
    [[nodiscard]] Port& port() const { return *port_; }
    [[nodiscard]] const std::shared_ptr<Port>& shared_port() const { return port_; }
    [[nodiscard]] rdmacm::SaClient& sa() const { return *sa_; }
    // Null unless it has connected mode's queues.
    [[nodiscard]] const rdmacm::IbCm* cm() const { return connections_ ? &connections_->cm() : nullptr; }
    [[nodiscard]] Carrier& carrier() { return carrier_; }
    [[nodiscard]] const Carrier& carrier() const { return carrier_; }
    [[nodiscard]] inet::AdjacencyTable& table() { return table_; }
    [[nodiscard]] Peers& peers() { return peers_; }
    [[nodiscard]] const Peers& peers() const { return peers_; }
    [[nodiscard]] Groups& groups() { return groups_; }
    [[nodiscard]] const Groups& groups() const { return groups_; }
    [[nodiscard]] inet::Resolver& resolver() { return resolver_; }
    [[nodiscard]] const inet::Resolver& resolver() const { return resolver_; }

    [[nodiscard]] HardwareAddress address() const {
        return {is_connected_mode() ? HardwareAddress::reliable_connected : uint8_t{0}, channel_->qpn(),
                carrier_.gid()};
    }
    [[nodiscard]] IpAddress link_local_address() const {
        return link_local_address_of(carrier_.gid().guid());
    }
    void set_addresses(const std::vector<inet::Prefix>& addresses);
    // Lowers the MTU below the link's, or with none stops doing so.
    void limit_mtu(std::optional<uint32_t> limit);

    // These three are Interface's.
    void set_mode(Mode mode);
    [[nodiscard]] std::vector<ConnectionEntry> connections() const;
    Subscription on_too_big(connected::TooBig refused) { return too_big_.subscribe(std::move(refused)); }

    // Called after the link's state, its MTU or our address has changed.
    Subscription on_change(std::function<void()> changed) { return changed_.subscribe(std::move(changed)); }
    Subscription on_set_addresses(std::function<void()> changed) {
        return readdressed_.subscribe(std::move(changed));
    }
    Subscription on_unreachable(std::function<void(const rte_mbuf*)> failed) {
        return unreachable_.subscribe(std::move(failed));
    }
    // Its own counters and the channel's, but not the port's or the SA client's, which interfaces share.
    void report(Tally& tally) const;

    // For its queues.
    [[nodiscard]] const Published& published() const { return published_; }
    [[nodiscard]] DatagramChannel& channel() const { return *channel_; }
    [[nodiscard]] DatagramOptions channel_options() const;
    // The channel's, or connected mode's in their place.
    [[nodiscard]] const std::atomic<DatagramSender*>& sender(size_t queue) const {
        return senders_.at(queue);
    }
    [[nodiscard]] const std::atomic<DatagramReceiver*>& receiver(size_t queue) const {
        return receivers_.at(queue);
    }
    [[nodiscard]] Gate& receive_gate(size_t queue) const { return *receive_gates_.at(queue); }
    [[nodiscard]] Gate& send_gate(size_t queue) const { return *send_gates_.at(queue); }
    [[nodiscard]] inet::HoldOptions hold_options(size_t queue);
    void receive_control(const Arrival& arrival, Bytes body);

private:
    std::unique_ptr<DatagramChannel> open_channel();
    [[nodiscard]] bool is_connected_mode() const { return context_.dialer != nullptr; }
    void publish_queues(connected::Connections* connections);
    void end_connections();
    void follow(Carrier::Change change);
    void forget_neighbors();
    void publish_state();
    void resolve(const IpAddress& key);

    void send_unicast(const inet::LinkAddress& to, EtherType type, Bytes packet) override;
    void send_multicast(const IpAddress& group, EtherType type, Bytes packet) override;
    Subscription join(const IpAddress& group) override { return groups_.join(group); }
    void publish(inet::Adjacency& neighbor, const inet::LinkAddress& address) override;
    void withdraw(inet::Adjacency& neighbor) override { peers_.unbind(neighbor); }
    void suspect(inet::Adjacency& neighbor, const inet::LinkAddress& /*address*/) override {
        peers_.suspect(neighbor.key);
    }
    [[nodiscard]] bool is_impaired() const override { return peers_.sa_is_silent(); }

    Published published_;
    const EngineOptions options_;
    const std::shared_ptr<Port> port_;
    const std::shared_ptr<rdmacm::SaClient> sa_;
    std::vector<OnSocket<Gate>> receive_gates_;
    std::vector<OnSocket<Gate>> send_gates_;
    const std::unique_ptr<DatagramChannel> channel_;
    // Frees the destinations that the members below it retire, while their channel still exists.
    Subscription drain_;
    // Ends after the groups have been left, and before peers could find the channel gone.
    Subscription enabled_;
    inet::AdjacencyTable table_;
    Carrier carrier_;
    std::vector<std::atomic<DatagramSender*>> senders_;
    std::vector<std::atomic<DatagramReceiver*>> receivers_;
    // It outlasts the mode for as long as connections are closing.
    std::unique_ptr<connected::Connections> connections_;
    Tally earlier_connections_;
    Timer connections_ender_;
    Context context_;
    Peers peers_;
    Groups groups_;
    inet::Resolver resolver_;
    std::array<Subscription, 2> everybody_;
    std::optional<uint32_t> mtu_limit_;
    Lid announced_lid_ = Lid::none;
    Signal<> changed_;
    Signal<> readdressed_;
    Signal<const rte_mbuf*> unreachable_;
    Signal<const rte_mbuf*, uint32_t> too_big_;
};

}  // namespace ipoib
