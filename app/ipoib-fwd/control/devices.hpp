#pragma once

#include <list>

#include "ipath/core/control_loop.hpp"

#include "control/port_opener.hpp"

namespace ipath::router {

// Opens InfiniBand and Ethernet ports, and owns their pools. It outlives the router.
class Devices final : public PortOpener {
public:
    explicit Devices(ControlLoop& loop) : loop_{loop} {}

    OpenPort open(const PortConfig& config, unsigned rx_queues, unsigned tx_queues) override;
    OpenPort open_vlan(const PortConfig& config, const OpenPort& parent) override;

    struct Mbufs {
        size_t total = 0;
        size_t in_use = 0;
    };
    [[nodiscard]] Mbufs mbufs() const;

private:
    struct Pool {
        Owned<rte_mempool> mbufs;
        uint16_t frame_room;
        std::weak_ptr<rte_mempool> lease;
    };

    // One that a closed port has left, or a new one. It is this port's while the result lives.
    std::shared_ptr<rte_mempool> lease_pool(const PortConfig& config, unsigned queues, uint16_t frame_room);
    // For a device that a cable or a bond runs over. If this probed it, it goes with the last such result.
    std::shared_ptr<Subscription> probe(const std::string& device);
    OpenPort open_infiniband(const PortConfig& config, unsigned rx_queues, unsigned tx_queues);
    OpenPort open_ethernet(const PortConfig& config, unsigned rx_queues, unsigned tx_queues);

    ControlLoop& loop_;
    std::list<Pool> pools_;
    std::map<std::string, std::weak_ptr<Subscription>> probed_;
};

}  // namespace ipath::router
