#pragma once

#include <deque>

#include <gtest/gtest.h>

#include "control/router.hpp"
#include "support/pool.hpp"

namespace ipath::router {

using Packet = std::vector<uint8_t>;

// An IP packet of either family, with right lengths and checksums.
struct Datagram {
    [[nodiscard]] Packet bytes() const;

    std::string from = "198.18.0.2";
    std::string to = "198.18.1.2";
    uint8_t ttl = 64;
    inet::Protocol protocol = inet::Protocol::udp;
    Packet payload = Packet(26, 0x5a);
    uint16_t flags = 0;
    Packet options;
};

Datagram echo_request(const std::string& from, const std::string& to);
void fix_checksum(Packet& ipv4);

// An interface whose wire is the test.
class FakeLink final : public inet::Interface {
public:
    struct Sent {
        Packet packet;
        std::string via;  // Empty if it was sent to its own destination.
    };

    FakeLink(unsigned rx_queues, unsigned tx_queues, uint32_t mtu, uint8_t number);

    void arrive(rte_mbuf* packet, size_t queue = 0) { queues_.at(queue).waiting.push_back(packet); }
    void set_up(bool up);
    void give_up_on(const rte_mbuf* packet) const { unreachable_.emit(packet); }
    std::vector<Sent> take_sent() { return std::exchange(sent_, {}); }

    inet::RxQueue& rx_queue(size_t index) override { return queues_.at(index); }
    inet::TxQueue& tx_queue(size_t index) override { return queues_.at(index); }
    [[nodiscard]] size_t rx_queue_count() const override { return rx_queues_; }
    [[nodiscard]] size_t tx_queue_count() const override { return tx_queues_; }
    [[nodiscard]] bool is_up() const override { return up_; }
    [[nodiscard]] uint32_t mtu() const override { return mtu_; }
    [[nodiscard]] inet::LinkAddress link_address() const override { return {{2, 0, 0, 0, 0, number_}, 6}; }
    [[nodiscard]] inet::IpAddress link_local_address() const override;
    Subscription on_change(std::function<void()> changed) override { return changed_.subscribe(changed); }
    void set_addresses(const std::vector<inet::Prefix>& all) override { addresses = all; }
    Subscription join(const inet::IpAddress&) override { return {}; }
    inet::NeighborHandle neighbor(const inet::IpAddress& address) override;
    void set_neighbor(const inet::IpAddress& address, const std::optional<inet::LinkAddress>& link) override;
    [[nodiscard]] std::vector<inet::NeighborEntry> neighbors() const override;
    Subscription on_unreachable(std::function<void(const rte_mbuf*)> failed) override {
        return unreachable_.subscribe(failed);
    }
    void report(Tally&) const override {}

    std::vector<inet::Prefix> addresses;
    size_t room = SIZE_MAX;  // How many more packets the link takes.
    size_t room_per_call = SIZE_MAX;
    uint32_t connection_mtu = 0;
    size_t send_calls = 0;  // With packets.
    size_t mtu_questions = 0;

private:
    struct Queue final : inet::RxQueue, inet::TxQueue {
        explicit Queue(FakeLink& owner) : link{owner} {}
        ~Queue() override;
        size_t receive(Burst room) override;
        size_t send(Burst packets, const inet::Adjacency* const* next_hops) override;
        uint32_t mtu_towards(const rte_mbuf*, const inet::Adjacency*) override;

        FakeLink& link;
        std::deque<rte_mbuf*> waiting;
    };

    size_t rx_queues_;
    size_t tx_queues_;
    uint32_t mtu_;
    uint8_t number_;
    bool up_ = true;
    std::deque<Queue> queues_;
    std::vector<Sent> sent_;
    std::map<inet::IpAddress, inet::LinkAddress> neighbors_;
    Signal<> changed_;
    Signal<const rte_mbuf*> unreachable_;
};

// A router between fake links, whose workers turn when the test says. Every test ends by checking that each
// packet was accounted for, and that every mbuf is back.
class RouterTest : public testing::Test, PortOpener {
protected:
    // Ports a, b and c have 198.18.N.1/24 and 2001:db8:N::1/64, for N from 0. b's MTU is 1400.
    static std::string three_ports(const std::string& more_for_c = "");

    void start(const std::string& config, const std::vector<unsigned>& lcores = {1});
    void apply(const std::string& config) { router_->apply(parse_config(config, "test.toml")); }
    void TearDown() override;

    FakeLink& link(std::string_view name) { return dynamic_cast<FakeLink&>(router_->port(name).interface()); }
    rte_mbuf* queue(std::string_view port, const Packet& packet, size_t queue = 0);
    void turn_workers();
    // Lets workers and control finish with everything that has been queued.
    void settle();
    void receive(std::string_view port, const Packet& packet) {
        queue(port, packet);
        settle();
    }
    std::vector<Packet> sent(std::string_view port);
    // Those that have risen since the last call, as "PORT REASON".
    std::map<std::string, uint64_t> new_drops();

    test::Pool pool_;
    ControlLoop loop_{ControlLoop::Time::simulated};
    unsigned most_tx_queues_ = 64;
    std::optional<Router> router_;

private:
    OpenPort open(const PortConfig& config, unsigned rx_queues, unsigned tx_queues) override;
    OpenPort open_vlan(const PortConfig& config, const OpenPort& parent) override {
        return open(config, parent.interface->rx_queue_count(), parent.interface->tx_queue_count());
    }

    uint64_t queued_ = 0;
    Tally drops_;
};

}  // namespace ipath::router
