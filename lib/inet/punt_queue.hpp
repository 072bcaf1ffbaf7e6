#pragma once

#include "ipath/core/control_loop.hpp"
#include "ipath/core/dpdk.hpp"

namespace ipath::inet {

// Hands packets from one queue's worker to the control lcore: ARP and ND, or what could not be delivered.
// It is made and ended by control, and frees what is still in it.
class PuntQueue : Pinned {
public:
    // The packet is freed when it returns. `note` is whatever the worker said: an EtherType, say.
    using Handler = std::function<void(const rte_mbuf* packet, uint64_t note)>;

    PuntQueue(ControlLoop& loop, Handler handler, unsigned capacity = 1024, int socket = SOCKET_ID_ANY);
    ~PuntQueue();

    // Takes the packet either way. False if there was no room and it was freed, which the caller counts.
    bool punt(rte_mbuf* packet, uint64_t note = 0);

private:
    struct Punted {
        rte_mbuf* packet;
        uint64_t note;
    };
    bool drain();

    Mailbox<Punted> mailbox_;
    Handler handler_;
    Subscription poller_;
};

}  // namespace ipath::inet
