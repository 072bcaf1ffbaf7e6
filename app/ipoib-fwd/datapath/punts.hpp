#pragma once

#include "ipath/inet/icmp.hpp"

#include "datapath/fib.hpp"

namespace ipath::router {

// A packet that a worker gives to control.
struct Punt {
    // Each has a queue of its own, so that a flood of one kind leaves room for the others.
    enum class Kind : uint8_t {
        routing,  // VRRP, OSPF, BGP and BFD for the router.
        echo,
        local,    // Anything else for the router.
        too_big,  // This and the next have been dropped, and only await an ICMP error.
        error,
    };
    static constexpr size_t kinds = 5;

    rte_mbuf* packet;
    uint32_t error_value;
    inet::IcmpError::Kind error;
    PortId port;
};

// From one worker to control.
class Punts {
public:
    static constexpr unsigned capacity = 128;

    // These take the packet if there is room, and say whether there was.
    [[nodiscard]] bool deliver(rte_mbuf* packet, PortId port);
    [[nodiscard]] bool complain(rte_mbuf* packet, PortId port, inet::IcmpError error);

    Mailbox<Punt>& operator[](Punt::Kind kind) { return queues_[raw(kind)].mailbox; }

private:
    struct Queue {
        Mailbox<Punt> mailbox{capacity};
    };
    std::array<Queue, Punt::kinds> queues_;
};

}  // namespace ipath::router
