#pragma once

#include <vector>

#include "ipath/core/counters.hpp"
#include "ipath/core/dpdk.hpp"
#include "ipath/ipath_pmd/wire/types.hpp"

namespace ipath {

// A DPDK port, and how IB packets travel on it. The two directions may run at once on two lcores, but neither
// runs on two.
//
// wrap() and unwrap() work in place on unchained mbufs, and return the front of the burst with the ones that
// they kept. They own the rest, and count them.
class Framing : Pinned {
public:
    virtual ~Framing() = default;

    [[nodiscard]] virtual const std::string& device_name() const = 0;
    [[nodiscard]] virtual uint32_t device_mtu() const = 0;
    [[nodiscard]] virtual bool has_carrier() const = 0;
    // It differs between ports, and is the same after a restart.
    [[nodiscard]] virtual Guid default_guid() const = 0;
    // As Link's.
    [[nodiscard]] virtual std::vector<Gid> roce_gids() const { return {}; }

    // Whether the LRH-to-VCRC form has true CRCs, which the link then writes and checks.
    [[nodiscard]] virtual bool has_ib_crcs() const = 0;
    // The most that follows the Ethernet header besides a packet's payload.
    [[nodiscard]] virtual uint32_t overhead() const = 0;

    // From packets (LRH to VCRC) to frames.
    virtual Burst wrap(Burst packets) = 0;
    // As rte_eth_tx_burst(), for what wrap() has made.
    virtual size_t send(Burst frames) = 0;

    // As rte_eth_rx_burst().
    virtual size_t receive(Burst room) = 0;
    // From frames to packets. Bytes may follow the VCRC, and the caller checks the LRH's length.
    virtual Burst unwrap(Burst frames) = 0;

    virtual void report(Tally& tally) const = 0;
};

}  // namespace ipath
