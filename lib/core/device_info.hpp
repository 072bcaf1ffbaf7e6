#pragma once

#include <rte_ethdev.h>

namespace ipath {

// What ethdev knows of a port. It is all zero if there is no such port.
inline rte_eth_dev_info info_of(uint16_t port) {
    rte_eth_dev_info info{};
    return rte_eth_dev_info_get(port, &info) == 0 ? info : rte_eth_dev_info{};
}

}  // namespace ipath
