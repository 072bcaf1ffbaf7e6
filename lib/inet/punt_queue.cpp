#include "ipath/inet/punt_queue.hpp"

namespace ipath::inet {

PuntQueue::PuntQueue(ControlLoop& loop, Handler handler, unsigned capacity, int socket)
    : mailbox_{capacity, socket},
      handler_{std::move(handler)},
      poller_{loop.poll([this] { return drain(); })} {}

PuntQueue::~PuntQueue() {
    for (Punted left{}; mailbox_.pop(left);) rte_pktmbuf_free(left.packet);
}

bool PuntQueue::punt(rte_mbuf* packet, uint64_t note) {
    if (mailbox_.push(Punted{packet, note})) return true;
    rte_pktmbuf_free(packet);
    return false;
}

// One burst a turn, so that a flood leaves the loop time for its timers and sockets.
bool PuntQueue::drain() {
    std::array<Punted, max_burst> room;
    const auto taken = mailbox_.pop(std::span{room});
    for (const Punted& punted : taken) {
        const Owned<rte_mbuf> packet{punted.packet};
        handler_(packet.get(), punted.note);
    }
    return !taken.empty();
}

}  // namespace ipath::inet
