#pragma once

#include "ipath/inet/interface.hpp"

#include "config/config.hpp"

namespace ipath::router {

struct OpenPort {
    rte_mempool* pool = nullptr;  // It outlives every port, since its mbufs may wait in any.
    Subscription support;         // Whatever must outlive the interface.
    std::unique_ptr<inet::Interface> interface;
};

// Where the router gets its interfaces.
class PortOpener : Pinned {
public:
    // The interface may have fewer queues than were asked for. Throws a SetupError.
    virtual OpenPort open(const PortConfig& config, unsigned rx_queues, unsigned tx_queues) = 0;
    // It has its parent's queues and pool, and must end first.
    virtual OpenPort open_vlan(const PortConfig& config, const OpenPort& parent) = 0;

protected:
    ~PortOpener() = default;
};

}  // namespace ipath::router
