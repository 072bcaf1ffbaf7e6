#pragma once

#include <rte_bus_vdev.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>

#include "ipath/core/dpdk.hpp"

namespace ipath::test {

// Two DPDK ports wired to each other. The rings hold their users' mbufs, so it ends before they do or is
// empty.
class WirePair : Pinned {
public:
    WirePair() {
        for (size_t end = 0; end < 2; ++end) {
            rte_ring* in = rings_[end].get();
            rte_ring* out = rings_[1 - end].get();
            const std::string stem = unique_name("wire");
            ports_[end] = uint16_t(rte_eth_from_rings(stem.c_str(), &in, 1, &out, 1, 0));
            names_[end] = "net_ring_" + stem;
        }
    }
    ~WirePair() {
        for (const std::string& name : names_) rte_vdev_uninit(name.c_str());
    }

    [[nodiscard]] const std::string& name(size_t end) const { return names_[end]; }
    [[nodiscard]] uint16_t port(size_t end) const { return ports_[end]; }
    // The frames on their way to an end.
    [[nodiscard]] rte_ring* towards(size_t end) const { return rings_[end].get(); }

private:
    std::array<Owned<rte_ring>, 2> rings_{make_ring(255, sizeof(void*), SOCKET_ID_ANY, 0),
                                          make_ring(255, sizeof(void*), SOCKET_ID_ANY, 0)};
    std::array<std::string, 2> names_;
    std::array<uint16_t, 2> ports_{};
};

}  // namespace ipath::test
