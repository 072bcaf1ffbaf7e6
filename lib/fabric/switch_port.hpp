#pragma once

#include "ipath/ipath_pmd/link/distributor.hpp"
#include "ipath/ipath_pmd/link/link.hpp"

namespace ipath {

IPATH_COUNTER_NAMES(SwitchCounter, rx_packets, rx_words, rx_multicast, tx_packets, tx_words, tx_multicast,
                    tx_queued, rx_drop_not_active, rx_drop_bad_header, rx_drop_no_route, rx_drop_partition,
                    tx_drop_not_active, tx_drop_partition, tx_drop_too_long, tx_drop_unsent_at_close)

// What forwarding needs to know of a port's settings.
struct PortRules {
    ibv_port_state state = IBV_PORT_DOWN;
    ibv_mtu mtu = IBV_MTU_4096;
    bool checks_inbound = false;
    bool checks_outbound = false;
    std::vector<Pkey> pkeys;
    Duration head_of_queue_lifetime = Duration::max();

    bool operator==(const PortRules&) const = default;
};

// A link while it is plugged into a switch: the rings each way, and the queues of what waits to leave by it.
// It is used inside the crossbar's gate.
class SwitchPort : Pinned {
public:
    SwitchPort(Link& link, Gate& gate);

    [[nodiscard]] std::span<Inbox, plane_count> inboxes() { return collector_.inboxes(); }
    [[nodiscard]] Distributor& distributor() { return distributor_; }

    [[nodiscard]] bool has_room(Plane plane, Bytes packet) {
        return queues_[raw(plane)].packets.has_room(packet);
    }
    // Takes a packet that it has room for, and says whether that went straight out.
    bool send(Plane plane, Bytes packet) {
        PacketQueue& waiting = queues_[raw(plane)].packets;
        if (waiting.empty() && distributor_.place(packet)) [[likely]]
            return true;
        std::ignore = waiting.push(packet);
        return false;
    }

    [[nodiscard]] bool has_waiting() const;
    // Sends what has waited, and says how many. A packet that has been first in line for `lifetime` is
    // dropped, and so are all for the same receive queue until that is read again.
    size_t send_waiting(Instant now, Duration lifetime);
    size_t discard_waiting();

private:
    struct Queue {
        PacketQueue packets;
        std::optional<Instant> blocked_since;
    };

    Collector collector_;
    Distributor distributor_;
    std::array<Queue, plane_count> queues_;
};

}  // namespace ipath
