#pragma once

#include "ipath/ipath_pmd/link/packet_copy.hpp"
#include "ipath/ipath_pmd/port/connected_channel.hpp"
#include "ipath/ipath_pmd/transport/engine.hpp"

// The send and receive queues of the software HCA's connected channel.
namespace ipath {

class ConnectionQp final : public Qp {
public:
    ConnectionQp(Engine& engine, const Requester::Shape& shape)
        : Qp{engine, Service::rc, shape, nullptr, nullptr} {}

    [[nodiscard]] uint32_t activity() const { return uint32_t(messages_.get()); }
    void note_activity(uint64_t messages = 1) { messages_.add(messages); }
    // The message under way, or null if it is being dropped.
    [[nodiscard]] Owned<rte_mbuf>& partial() { return partial_; }
    [[nodiscard]] PayloadTag& partial_tag() { return partial_tag_; }

private:
    void flush_receives() override { partial_.reset(); }
    void discard_receives() override { partial_.reset(); }
    void announce(uint32_t events) override;

    Counter messages_;
    Owned<rte_mbuf> partial_;
    PayloadTag partial_tag_{};
};

class SoftConnection final : public QpHandle<Connection, ConnectionQp> {
public:
    using QpHandle::QpHandle;
    [[nodiscard]] uint32_t activity() const override { return core().activity(); }
    [[nodiscard]] bool is_drained() const override { return !core().is_busy(); }
};

class SoftConnectedSender final : public ConnectedSender {
public:
    SoftConnectedSender(SoftPort& port, const ConnectedOptions& options, size_t queue);

    size_t send(Burst packets, const ConnectedDeparture* departures) override;

    void report(Tally& tally) const { engine_.report(tally); }
    [[nodiscard]] std::unique_ptr<Connection> open();

private:
    size_t send_run(Burst packets, const ConnectedDeparture* departures);
    size_t bypass(ConnectionQp& qp, const Engine::Way& way, Burst packets,
                  const ConnectedDeparture* departures);
    bool enqueue(ConnectionQp& qp, const Engine::Way& way, rte_mbuf* packet, PayloadTag tag);
    void listen();

    Engine engine_;
    Vectors vectors_;
    uint16_t frame_header_;
    uint32_t max_body_;
    uint32_t backlog_;
    Instant next_listen_;
};

class SoftConnectedReceiver final : public DatagramReceiver {
public:
    SoftConnectedReceiver(SoftPort& port, const ConnectedOptions& options, size_t queue);

    size_t receive(Burst room, Arrival* arrivals) override;

    void report(Tally& tally) const { engine_.report(tally); }
    [[nodiscard]] std::unique_ptr<Connection> open();

private:
    template <size_t width>
    size_t hear(Burst room, Arrival* arrivals);
    rte_mbuf* hear_unusual(Bytes bytes, Arrival& arrival);

    Engine engine_;
    Vectors vectors_;
    MbufSupply supply_;
    uint16_t frame_header_;
    uint32_t max_message_;
};

}  // namespace ipath
