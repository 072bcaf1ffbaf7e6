// net_generator,frames=CAPTURE[,destinations=FILE]: a port that receives a Generator's frames for ever.
//
// It stands for a router's Ethernet adapter where net_pcap cannot, since that keeps an mbuf for each frame.

#include <utility>

#include <bus_vdev_driver.h>
#include <ethdev_driver.h>
#include <ethdev_vdev.h>
#include <rte_kvargs.h>

#include "generator.hpp"

namespace ipath::bench {
namespace {

struct Port {
    Generator generator;
    rte_mempool* pool = nullptr;
};

uint16_t receive(void* queue, rte_mbuf** room, uint16_t count) {
    Port& port = *static_cast<Port*>(queue);
    return port.generator.make(port.pool, {room, count}) ? count : 0;
}

uint16_t discard(void* /*queue*/, rte_mbuf** packets, uint16_t count) {
    rte_pktmbuf_free_bulk(packets, count);
    return count;
}

int get_info(rte_eth_dev* /*dev*/, rte_eth_dev_info* info) {
    info->max_rx_queues = info->max_tx_queues = 1;
    info->max_mac_addrs = 1;
    info->max_rx_pktlen = RTE_ETHER_MAX_LEN;
    return 0;
}

int set_up_rx_queue(rte_eth_dev* dev, uint16_t index, uint16_t /*descriptors*/, unsigned /*socket*/,
                    const rte_eth_rxconf* /*config*/, rte_mempool* pool) {
    static_cast<Port*>(dev->process_private)->pool = pool;
    dev->data->rx_queues[index] = dev->process_private;
    return 0;
}

int set_up_tx_queue(rte_eth_dev* dev, uint16_t index, uint16_t /*descriptors*/, unsigned /*socket*/,
                    const rte_eth_txconf* /*config*/) {
    dev->data->tx_queues[index] = dev->process_private;
    return 0;
}

int close(rte_eth_dev* dev) {
    delete static_cast<Port*>(std::exchange(dev->process_private, nullptr));
    return 0;
}

int nothing_to_do(rte_eth_dev* /*dev*/) { return 0; }

const eth_dev_ops operations{
    .dev_configure = nothing_to_do,
    .dev_start = nothing_to_do,
    .dev_stop = nothing_to_do,
    .dev_close = close,
    .link_update = [](rte_eth_dev*, int) { return 0; },
    .stats_get = [](rte_eth_dev*, rte_eth_stats*) { return 0; },
    .dev_infos_get = get_info,
    .rx_queue_setup = set_up_rx_queue,
    .tx_queue_setup = set_up_tx_queue,
};

int probe(rte_vdev_device* vdev) try {
    const std::unique_ptr<rte_kvargs, decltype(&rte_kvargs_free)> arguments{
        rte_kvargs_parse(rte_vdev_device_args(vdev), nullptr), rte_kvargs_free};
    const auto path = [&](const char* key) {
        const char* given = rte_kvargs_get(arguments.get(), key);
        return given == nullptr ? "" : given;
    };
    auto port = std::make_unique<Port>(Generator{path("frames"), path("destinations")});
    // Ethdev frees the address with the port.
    auto* mac = static_cast<rte_ether_addr*>(rte_malloc(nullptr, sizeof(rte_ether_addr), 0));
    rte_eth_dev* dev = mac == nullptr ? nullptr : rte_eth_vdev_allocate(vdev, 0);
    if (dev == nullptr) return rte_free(mac), -ENOMEM;

    *mac = load<rte_ether_addr>(port->generator.destination_mac().data());
    dev->data->mac_addrs = mac;
    dev->data->dev_link.link_status = RTE_ETH_LINK_UP;
    dev->process_private = port.release();
    dev->dev_ops = &operations;
    dev->rx_pkt_burst = receive;
    dev->tx_pkt_burst = discard;
    rte_eth_dev_probing_finish(dev);
    return 0;
} catch (const std::runtime_error& error) {
    RTE_LOG(ERR, USER1, "%s: %s\n", rte_vdev_device_name(vdev), error.what());
    return -EINVAL;
}

int remove(rte_vdev_device* vdev) {
    rte_eth_dev* dev = rte_eth_dev_allocated(rte_vdev_device_name(vdev));
    return dev == nullptr ? 0 : rte_eth_dev_close(dev->data->port_id);
}

rte_vdev_driver generator_driver{.probe = probe, .remove = remove};

}  // namespace

RTE_PMD_REGISTER_VDEV(net_generator, generator_driver);

}  // namespace ipath::bench
