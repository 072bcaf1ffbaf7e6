#pragma once

#include "ipath/inet/punt_queue.hpp"
#include "ipath/ipath_pmd/port/connected_channel.hpp"
#include "ipath/ipoib/endpoint.hpp"

// Connected mode's data path. It stands in for the datagram channel's queues, so that datagram mode pays
// nothing for it. Its calls are made inside a Pass or a Claim of their queue's gate.
namespace ipoib::connected {

// What workers see of a peer whose connections are up. It never changes, and control retires it.
//
// Its route names the way itself instead of a datagram destination, with the lowest bit set to say so.
struct Way : Pinned {
    Way(uint32_t agreed_mtu, std::vector<const Connection*> connections)
        : mtu{agreed_mtu}, by_queue{std::move(connections)} {
        route.datagram = std::bit_cast<const Destination*>(std::bit_cast<uintptr_t>(this) + 1);
    }
    // Null for a datagram destination.
    static const Way* behind(const Destination* to) {
        const auto bits = std::bit_cast<uintptr_t>(to);
        return bits % 2 == 0 ? nullptr : std::bit_cast<const Way*>(bits - 1);
    }

    Route route;
    const uint32_t mtu;
    const std::vector<const Connection*> by_queue;
};

// Called on the control lcore with a packet that was too long for its destination, before it is freed.
using TooBig = std::function<void(const rte_mbuf* packet, uint32_t mtu)>;

// Sends each packet on its peer's connection, or as a datagram if there is none.
class Sender final : public DatagramSender {
public:
    struct Parts {
        DatagramSender& datagrams;
        ConnectedSender& connections;
        const std::atomic<uint32_t>& datagram_mtu;
        size_t queue;
        uint32_t frame_header;
    };
    Sender(const Parts& parts, ControlLoop& loop, const TooBig& too_big, int socket);

    size_t send(Burst packets, const Departure* departures) override;
    // From any lcore.
    void report(Tally& tally) const { tally["tx_drop_over_path_mtu"] += refused_.get(); }

private:
    size_t stage_connected(Burst packets, const Departure* departures);
    [[nodiscard]] size_t count_datagrams(Burst packets, const Departure* departures) const;
    [[gnu::cold]] void refuse(rte_mbuf* packet, const Destination* to);

    const Parts parts_;
    std::array<ConnectedDeparture, max_burst> staged_{};
    Counter refused_;
    inet::PuntQueue too_big_;
};

// Receives from both channels.
class Receiver final : public DatagramReceiver {
public:
    Receiver(DatagramReceiver& datagrams, DatagramReceiver& connections)
        : first_{&datagrams}, second_{&connections} {}

    size_t receive(Burst room, Arrival* arrivals) override;

private:
    DatagramReceiver* first_;
    DatagramReceiver* second_;
};

}  // namespace ipoib::connected
