#pragma once

#include "ipath/inet/adjacency.hpp"
#include "ipath/ipath_pmd/link/boxes.hpp"
#include "ipath/ipath_pmd/link/packet_copy.hpp"
#include "ipath/ipath_pmd/port/datagram_channel.hpp"
#include "ipath/ipath_pmd/port/soft_port.hpp"
#include "ipath/ipath_pmd/transport/datagram_sender.hpp"

namespace ipath {

IPATH_COUNTER_NAMES(DatagramReceiveDrop, qp_not_ready, wrong_lid, wrong_gid, wrong_qp, bad_pkey, bad_qkey,
                    bad_size)
// These lose nothing that was meant for us.
IPATH_COUNTER_NAMES(DatagramReceiveEvent, multicast_filtered, waited_for_mbufs)

// What a UD QP accepts. Control publishes a new one when its keys or its port change.
struct DatagramFilter {
    [[nodiscard]] bool is_attached(const Gid& mgid) const;
    // Works out `usual`.
    void finish();

    // The usual packet: unicast to our base LID from a full member, with no GRH.
    struct {
        LocalDatagram mask;
        LocalDatagram value;
        bool possible;
    } usual{};
    bool ready = false;
    Qpn qpn{};
    Pkey pkey{};
    Qkey qkey{};
    PortAttributes port;
    const inet::AdjacencyTable* groups = nullptr;  // A set of MGIDs, which changes in place.
};

// Decides on datagrams one at a time, and counts what it refuses. It has one user: a queue, or control.
class DatagramChecker {
public:
    struct Accepted {
        Arrival arrival;
        Bytes body;
    };

    explicit DatagramChecker(KeyViolations& violations) : violations_{violations} {}

    std::optional<Accepted> check(const DatagramFilter& filter, const PacketView& packet);
    std::optional<Accepted> check(const DatagramFilter& filter, Bytes packet);
    void count(DatagramReceiveEvent event) { events_.add(event); }
    void report(Tally& tally) const;

private:
    KeyViolations& violations_;
    Counters<WireFault> faults_;
    Counters<DatagramReceiveDrop> drops_;
    Counters<DatagramReceiveEvent> events_;
};

// One receive queue of the software HCA's datagram channel. With no mbuf, packets wait in the ring.
class SoftDatagramReceiver final : public DatagramReceiver {
public:
    SoftDatagramReceiver(const DatagramOptions& options, size_t queue,
                         const std::atomic<const DatagramFilter*>& filter, KeyViolations& violations);

    size_t receive(Burst room, Arrival* arrivals) override;

    Inbox& inbox() { return inbox_; }
    [[nodiscard]] const DatagramChecker& checker() const { return checker_; }

private:
    enum class Outcome : uint8_t { delivered, dropped, no_mbuf };
    template <size_t width>
    size_t hear(Burst room, Arrival* arrivals);
    Outcome receive_unusual(const DatagramFilter& filter, Bytes packet, rte_mbuf* mbuf, Arrival& arrival);

    Inbox inbox_;
    Vectors vectors_;
    MbufSupply supply_;
    uint16_t frame_header_;
    bool starved_ = false;  // A chain found the pool empty, perhaps because the burst had taken what it held.
    const std::atomic<const DatagramFilter*>& filter_;
    DatagramChecker checker_;
};

}  // namespace ipath
