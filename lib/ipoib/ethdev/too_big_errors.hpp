#pragma once

#include "ipath/inet/token_bucket.hpp"
#include "ipath/ipoib/ethdev/rx_queue.hpp"

namespace ipoib::ethdev {

// An Ethernet port has one MTU, and connected mode one for each destination. So a frame that is too long for
// its own is answered as a router would answer it, with ICMP or ICMPv6. It belongs to the control lcore.
class TooBigErrors : Pinned {
public:
    // `queue` is the engine's first.
    TooBigErrors(Engine& engine, RxQueue& queue);

private:
    void answer(const rte_mbuf* frame, uint32_t mtu);

    Engine& engine_;
    RxQueue& queue_;
    inet::TokenBucket allowance_{1000, 100};
    Subscription reports_;
};

}  // namespace ipoib::ethdev
