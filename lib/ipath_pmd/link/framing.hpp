#pragma once

#include <vector>

#include "ipath/ipath_pmd/link/departures.hpp"
#include "ipath/ipath_pmd/link/inspector.hpp"

namespace ipath {

// A DPDK port, and how IB packets travel on it. The two directions may run at once on two lcores, but neither
// runs on two.
//
// wrap() and unwrap() copy between rings and unchained mbufs, and see to the CRCs on the way. They count what
// they drop.
class Framing : Pinned {
public:
    struct Arrivals {
        Distributor& distributor;
        Distributor::WhenFull when_full;
        Inspector& inspector;  // For damaged frames.
    };

    virtual ~Framing() = default;

    [[nodiscard]] virtual const std::string& device_name() const = 0;
    [[nodiscard]] virtual uint32_t device_mtu() const = 0;
    [[nodiscard]] virtual bool has_carrier() const = 0;
    // It differs between ports, and is the same after a restart.
    [[nodiscard]] virtual Guid default_guid() const = 0;
    // As Link's.
    [[nodiscard]] virtual std::vector<Gid> roce_gids() const { return {}; }

    // The most that follows the Ethernet header besides a packet's payload.
    [[nodiscard]] virtual uint32_t overhead() const = 0;

    // As Departures::collect().
    virtual Burst wrap(Departures& departures, Burst room) = 0;
    // As rte_eth_tx_burst(), for what wrap() has made.
    virtual size_t send(Burst frames) = 0;

    // As rte_eth_rx_burst().
    virtual size_t receive(Burst room) = 0;
    // Says how many frames it has dealt with before one had to wait. They all stay the caller's.
    virtual size_t unwrap(Burst frames, Arrivals arrivals) = 0;

    virtual void report(Tally& tally) const = 0;
};

}  // namespace ipath
