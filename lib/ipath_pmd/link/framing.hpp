#pragma once

#include "ipath/core/counters.hpp"
#include "ipath/core/dpdk.hpp"

namespace ipath {

// How IB packets travel in Ethernet frames. wrap() and unwrap() may run at once on two lcores, but neither
// runs on two.
//
// Both work in place on unchained mbufs, and return the front of the burst with the ones that they kept. They
// own the rest, and count them.
class Framing : Pinned {
public:
    virtual ~Framing() = default;

    // Whether the LRH-to-VCRC form has true CRCs, which the link then writes and checks.
    [[nodiscard]] virtual bool has_ib_crcs() const = 0;
    // The most that follows the Ethernet header besides a packet's payload.
    [[nodiscard]] virtual uint32_t overhead() const = 0;

    // From packets (LRH to VCRC) to frames.
    virtual Burst wrap(Burst packets) = 0;
    // The reverse. Bytes may follow the VCRC, and the caller checks the LRH's length.
    virtual Burst unwrap(Burst frames) = 0;

    virtual void report(Tally& tally) const = 0;
};

}  // namespace ipath
