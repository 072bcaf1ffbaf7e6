#include "ipath/ipoib/interface.hpp"

#include "ipath/inet/neighbor_sender.hpp"
#include "ipath/inet/steering.hpp"
#include "ipath/ipoib/cm_network.hpp"
#include "ipath/ipoib/datapath.hpp"
#include "ipath/ipoib/sent_count.hpp"

namespace ipoib {
namespace {

class NativeRxQueue final : public inet::RxQueue {
public:
    NativeRxQueue(Engine& engine, size_t queue) : receiver_{engine, queue} {}

    size_t receive(Burst room) override {
        const Gate::Pass pass{receiver_.gate()};
        if (!pass) return 0;
        const auto usual = [](rte_mbuf* packet, const Arrival& arrival) {
            if (is_ipv4_unicast(arrival)) {
                packet->packet_type = RTE_PTYPE_L3_IPV4_EXT_UNKNOWN;
                return true;
            }
            packet->packet_type = RTE_PTYPE_L3_IPV6_EXT_UNKNOWN;
            return type_of(arrival.tag) == EtherType::ipv6 && !arrival.multicast &&
                   packet->data_len >= sizeof(inet::Ipv6Header) &&
                   !inet::is_address_resolution(EtherType::ipv6, first_segment(packet));
        };
        return receiver_.receive(room, usual, [this](auto&... arrived) { return accept_other(arrived...); });
    }

    void report(Tally& tally) const { receiver_.report(tally); }

private:
    bool accept_other(rte_mbuf* packet, const Arrival& arrival) {
        if (!receiver_.screen(packet, arrival)) return false;
        const bool v4 = type_of(arrival.tag) == EtherType::ipv4;
        packet->packet_type = v4 ? RTE_PTYPE_L3_IPV4_EXT_UNKNOWN : RTE_PTYPE_L3_IPV6_EXT_UNKNOWN;
        if (arrival.multicast) packet->ol_flags |= inet::link_multicast_flag;
        return true;
    }

    Receiver receiver_;
};

// The inet::TransmitLink for packets that start at their IP header.
class NativeLink : public Transmitter {
public:
    using Transmitter::Transmitter;

    static bool key(const rte_mbuf* packet, IpAddress& key) {
        key = inet::destination_of(packet);
        return true;
    }
    struct TypeOf {
        EtherType operator()(const rte_mbuf* packet) const {
            return inet::ether_type_of(first_segment(packet).data());
        }
    };
    Stager<TypeOf> stager() { return Stager<TypeOf>{*this}; }
    bool divert(rte_mbuf* packet, inet::Target /*target*/) { return drop(packet, SendDrop::over_mtu); }
};

class NativeTxQueue final : public inet::TxQueue {
public:
    NativeTxQueue(Engine& engine, size_t queue)
        : link_{engine, queue},
          table_{engine.table()},
          sender_{link_, engine.loop(), link_.gate(), engine.table(), engine.hold_options(queue)} {}

    size_t send(Burst packets, const inet::Adjacency* const* next_hops) override {
        const Gate::Pass pass{link_.gate()};
        return pass && link_.is_up() ? sender_.send(packets, next_hops) : 0;
    }

    uint32_t mtu_towards(const rte_mbuf* packet, const inet::Adjacency* next_hop) override {
        const IpAddress key = next_hop != nullptr ? next_hop->key : inet::destination_of(packet);
        if (key.is_multicast() || key == limited_broadcast) return link_.datagram_mtu();
        const Gate::Pass pass{link_.gate()};
        return pass ? link_.mtu_towards(next_hop != nullptr ? next_hop : table_.find(key)) : link_.mtu();
    }

    void report(Tally& tally) const {
        link_.report(tally);
        sender_.held().report(tally);
    }

private:
    NativeLink link_;
    const inet::AdjacencyTable& table_;
    inet::NeighborSender<NativeLink> sender_;
};

EngineOptions engine_options(std::string name, const Options& options, const Queues& queues) {
    EngineOptions engine{.name = std::move(name), .interface = options};
    for (rte_mempool* pool : queues.receive_pools) engine.receive_queues.push_back({pool, pool->socket_id});
    for (const int socket : queues.send_sockets) engine.send_queues.push_back({socket});
    return engine;
}

class NativeInterface final : public Interface {
public:
    NativeInterface(std::shared_ptr<Port> port, EngineOptions options)
        : engine_{std::move(port), std::move(options)} {
        for (const auto& queue : engine_.options().receive_queues)
            rx_.push_back(make_on_socket<NativeRxQueue>(queue.socket, engine_, rx_.size()));
        for (const auto& queue : engine_.options().send_queues)
            tx_.push_back(make_on_socket<NativeTxQueue>(queue.socket, engine_, tx_.size()));
    }

    inet::RxQueue& rx_queue(size_t index) override { return *rx_.at(index); }
    inet::TxQueue& tx_queue(size_t index) override { return *tx_.at(index); }
    [[nodiscard]] size_t rx_queue_count() const override { return rx_.size(); }
    [[nodiscard]] size_t tx_queue_count() const override { return tx_.size(); }

    [[nodiscard]] Port& port() const override { return engine_.port(); }
    [[nodiscard]] Pkey pkey() const override { return engine_.carrier().pkey(); }
    [[nodiscard]] bool is_up() const override { return engine_.carrier().is_up(); }
    [[nodiscard]] std::string why_down() const override { return engine_.carrier().why_down(); }
    [[nodiscard]] std::vector<PathEntry> paths() const override { return engine_.peers().entries(); }
    [[nodiscard]] std::vector<GroupEntry> groups() const override { return engine_.groups().entries(); }
    [[nodiscard]] std::shared_ptr<rdmacm::Network> cm_network() override { return make_cm_network(engine_); }
    [[nodiscard]] uint32_t mtu() const override { return engine_.published().datagram_mtu; }
    [[nodiscard]] inet::LinkAddress link_address() const override { return engine_.address().link_address(); }
    [[nodiscard]] IpAddress link_local_address() const override { return engine_.link_local_address(); }
    Subscription on_change(std::function<void()> changed) override {
        return engine_.on_change(std::move(changed));
    }

    void set_addresses(const std::vector<inet::Prefix>& addresses) override {
        engine_.set_addresses(addresses);
    }
    Subscription join(const IpAddress& group) override {
        if (!group.is_multicast())
            throw SetupError{to_string(group) + " is not a multicast group",
                             "use one in 224.0.0.0/4 or ff00::/8"};
        return engine_.groups().join(group);
    }

    inet::NeighborHandle neighbor(const IpAddress& address) override {
        return engine_.resolver().neighbor(address);
    }
    void set_neighbor(const IpAddress& address,
                      const std::optional<inet::LinkAddress>& link_address) override {
        engine_.resolver().set_neighbor(address, link_address);
    }
    [[nodiscard]] std::vector<inet::NeighborEntry> neighbors() const override {
        return engine_.resolver().neighbors();
    }
    Subscription on_unreachable(std::function<void(const rte_mbuf*)> failed) override {
        return engine_.on_unreachable(std::move(failed));
    }

    void set_mode(Mode mode) override { engine_.set_mode(mode); }
    [[nodiscard]] std::vector<ConnectionEntry> connections() const override { return engine_.connections(); }
    Subscription on_too_big(connected::TooBig refused) override {
        return engine_.on_too_big(std::move(refused));
    }

    void report(Tally& tally) const override {
        Tally sending;
        for (const auto& queue : tx_) queue->report(sending);
        sent_.report(engine_, std::move(sending), tally);
        engine_.sa().report(tally);
        if (const rdmacm::IbCm* cm = engine_.cm()) cm->report(tally);
        for (const auto& queue : rx_) queue->report(tally);
    }

private:
    Engine engine_;
    mutable SentCount sent_;
    std::vector<OnSocket<NativeRxQueue>> rx_;
    std::vector<OnSocket<NativeTxQueue>> tx_;
};

}  // namespace

std::unique_ptr<Interface> Interface::open(std::string name, std::shared_ptr<Port> port,
                                           const Options& options, const Queues& queues) {
    return std::make_unique<NativeInterface>(std::move(port),
                                             engine_options(std::move(name), options, queues));
}

}  // namespace ipoib
