#pragma once

#include <list>

#include "ipath/ipath_pmd/link/packet_copy.hpp"
#include "ipath/ipath_pmd/port/connected_channel.hpp"
#include "ipath/ipath_pmd/verbs/endpoints.hpp"

// The connected channel of a real adapter.
namespace ipath::verbs {

// Throws a SetupError.
std::unique_ptr<ConnectedChannel> open_connected_channel(const DevicePort& port,
                                                         const ConnectedOptions& options);

class DeviceConnection;

// What a send queue and a receive queue have alike: one CQ, and the connections that complete on it.
class ConnectionHome : Pinned {
public:
    virtual ~ConnectionHome() = default;

protected:
    ConnectionHome(const DevicePort& port, Gate& gate, uint32_t completions);

    [[nodiscard]] const DevicePort& port() const { return port_; }
    [[nodiscard]] Gate& gate() const { return gate_; }
    [[nodiscard]] ibv_cq* cq() const { return cq_.get(); }
    std::unique_ptr<Connection> make_connection(ibv_srq* srq, const ibv_qp_cap& cap);

    // For the worker.
    std::span<ibv_wc> poll(std::span<ibv_wc> room) const;
    void note_failure(uint32_t qpn) { std::ignore = failures_.push(qpn); }
    // QPNs that share one only seem busier than they are.
    Counter& activity(uint32_t qpn) { return activity_[qpn % activity_.size()]; }

    // For control: raises the failures that the worker has noted.
    bool tell_failures();

private:
    friend class DeviceConnection;
    // Takes the QP of a connection that has ended.
    virtual void dispose(Handle<ibv_qp> qp, bool holds_mbufs) = 0;

    DevicePort port_;
    Gate& gate_;
    Handle<ibv_cq> cq_;
    EventRouter events_;
    std::unordered_map<uint32_t, DeviceConnection*> connections_;
    Mailbox<uint32_t> failures_;
    std::array<Counter, 4096> activity_;
};

class DeviceConnection final : public Connection {
public:
    // The worker's, while the connection lives.
    struct Flow {
        std::atomic<bool> open{false};
        std::atomic<uint32_t> in_flight{0};
        std::optional<Instant> full_since;
    };

    DeviceConnection(ConnectionHome& home, Handle<ibv_qp> qp);
    ~DeviceConnection() override;

    [[nodiscard]] Qpn qpn() const override { return Qpn{qp_->qp_num}; }
    ibv_qp_state state() override { return query().qp_state; }
    ibv_qp_attr query() override { return query_qp(home_.port_, get()); }
    void modify(const ibv_qp_attr& attributes, int mask) override;
    [[nodiscard]] uint32_t activity() const override { return uint32_t(home_.activity(qp_->qp_num).get()); }
    [[nodiscard]] bool is_drained() const override { return flow_.in_flight == 0; }

    [[nodiscard]] ibv_qp* get() const { return qp_.get(); }
    [[nodiscard]] Flow& flow() const { return flow_; }
    void hear(ibv_event_type event);

private:
    ConnectionHome& home_;
    Handle<ibv_qp> qp_;
    mutable Flow flow_;
    bool failed_ = false;
    Subscription events_;
};

IPATH_COUNTER_NAMES(ConnectedSendDrop, too_long, bad_chain, connection_down, connection_full)

// Holds each mbuf until the adapter has completed it.
class DeviceConnectedSender final : public ConnectedSender, public ConnectionHome {
public:
    DeviceConnectedSender(const DevicePort& port, const ConnectedOptions& options, size_t queue);

    size_t send(Burst packets, const ConnectedDeparture* departures) override;

    std::unique_ptr<Connection> open();
    void report(Tally& tally) const { drops_.report(tally, "tx_drop_"); }

private:
    void dispose(Handle<ibv_qp> qp, bool holds_mbufs) override;
    bool send_one(rte_mbuf* packet, const ConnectedDeparture& departure);
    void reap();
    bool tend();

    const uint32_t frame_header_;
    const uint32_t max_body_;
    const uint32_t backlog_;
    std::vector<ibv_sge> pieces_;
    Owned<rte_mempool> spares_;  // For copies of what the adapter cannot gather.
    HeldPackets held_;
    RegisteredBuffer tags_;  // One for each slot of held_.
    Counters<ConnectedSendDrop> drops_;
    Counter bursts_;
    std::atomic<bool> busy_{false};
    uint64_t bursts_seen_ = 0;
    Instant next_check_;
    Subscription tender_;
};

IPATH_COUNTER_NAMES(ConnectedReceiveDrop, bad_size, no_mbuf, receive_failed, unread_at_close)

// An SRQ whose requests are each an mbuf and room for the rest of a long message, which is copied from there:
// no adapter scatters over as many mbufs as the longest one needs.
class DeviceConnectedReceiver final : public DatagramReceiver, public ConnectionHome {
public:
    DeviceConnectedReceiver(const DevicePort& port, const ConnectedOptions& options, size_t queue);

    size_t receive(Burst room, Arrival* arrivals) override;

    std::unique_ptr<Connection> open() {
        return make_connection(srq_.get(), {.max_send_wr = 1, .max_send_sge = 1});
    }
    void report(Tally& tally) const { drops_.report(tally, "rx_drop_"); }

private:
    static constexpr uint32_t depth = 128;

    struct Closing {
        Handle<ibv_qp> qp;
        Instant since;
    };

    void dispose(Handle<ibv_qp> qp, bool holds_mbufs) override;
    rte_mbuf* take_message(const ibv_wc& completion, Arrival& arrival);
    void post(uint64_t slot);
    bool tend();

    const MbufSupply supply_;
    const uint32_t frame_header_;
    const uint32_t first_room_;  // With the tag.
    const uint32_t overflow_room_;
    std::array<Owned<rte_mbuf>, depth> posted_;
    RegisteredBuffer overflow_;
    Handle<ibv_srq> srq_;
    Counters<ConnectedReceiveDrop> drops_;
    Counter emptyings_;  // Bursts that left the CQ empty.
    std::list<Closing> closing_;
    std::list<Closing> flushed_;
    uint64_t emptyings_seen_ = 0;
    Subscription tender_;
};

}  // namespace ipath::verbs
