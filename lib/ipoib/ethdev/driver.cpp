// net_ipoib as DPDK sees it. This is its only file that needs DPDK's driver headers.

#include <bus_vdev_driver.h>
#include <ethdev_driver.h>
#include <ethdev_vdev.h>
#include <rte_alarm.h>

#include "ipath/core/error.hpp"
#include "ipath/core/log.hpp"
#include "ipath/ipoib/ethdev/device.hpp"
#include "ipath/ipoib/ethdev/guarded.hpp"

namespace ipoib::ethdev {
namespace {

constexpr uint16_t max_queues = 16;
constexpr uint32_t max_multicast_addresses = 32;
constexpr uint64_t hashed_flows = RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP;

struct Driver {
    Device device;
    QueueSettings queues;
    bool mtu_was_set = false;
};

Driver& driver_of(const rte_eth_dev* dev) { return *static_cast<Driver*>(dev->process_private); }
Device& device_of(const rte_eth_dev* dev) { return driver_of(dev).device; }

uint16_t max_mtu(const rte_eth_dev* dev) { return device_of(dev).arguments().interface.max_mtu(); }

int get_info(rte_eth_dev* dev, rte_eth_dev_info* info) {
    info->min_mtu = Options::min_mtu;
    info->max_mtu = max_mtu(dev);
    info->max_rx_pktlen = info->max_mtu + frame_header;
    info->min_rx_bufsize = RxQueue::least_room;
    info->max_rx_queues = info->max_tx_queues = max_queues;
    info->max_mac_addrs = 1;
    info->rx_offload_capa = info->rx_queue_offload_capa = RxQueue::offloads;
    info->tx_offload_capa = info->tx_queue_offload_capa = TxQueue::offloads;
    info->flow_type_rss_offloads = hashed_flows;
    info->default_rxportconf.burst_size = info->default_txportconf.burst_size = max_burst;
    return 0;
}

int configure(rte_eth_dev* dev) {
    rte_eth_dev_data& data = *dev->data;
    Driver& driver = driver_of(dev);
    if ((data.dev_conf.rxmode.mq_mode & ~RTE_ETH_MQ_RX_RSS_FLAG) != 0 ||
        data.dev_conf.txmode.mq_mode != RTE_ETH_MQ_TX_NONE) {
        log::error("{}: it has neither DCB nor VMDq; use RSS or no multi-queue mode", data.name);
        return -EINVAL;
    }
    driver.queues.rx.resize(data.nb_rx_queues);
    driver.queues.tx.resize(data.nb_tx_queues);
    // ethdev turns an MTU that was left out into Ethernet's, which is no reason to refuse what IPoIB peers
    // send.
    const bool chosen = data.mtu != RTE_ETHER_MTU || driver.mtu_was_set;
    const auto mtu = chosen ? data.mtu : driver.device.arguments().interface.mtu;
    data.mtu = mtu.value_or(data.mtu);
    driver.device.set_mtu(mtu);
    return 0;
}

int set_mtu(rte_eth_dev* dev, uint16_t mtu) {
    driver_of(dev).mtu_was_set = true;
    device_of(dev).set_mtu(mtu);
    return 0;
}

int set_up_rx_queue(rte_eth_dev* dev, uint16_t index, uint16_t descriptors, unsigned socket,
                    const rte_eth_rxconf* config, rte_mempool* pool) {
    driver_of(dev).queues.rx.at(index) = {pool, int(socket),
                                          config->offloads | dev->data->dev_conf.rxmode.offloads, descriptors,
                                          config->rx_deferred_start != 0};
    dev->data->rx_queues[index] = dev;  // Until the start, ethdev asks only that it is not null.
    return 0;
}

int set_up_tx_queue(rte_eth_dev* dev, uint16_t index, uint16_t descriptors, unsigned socket,
                    const rte_eth_txconf* config) {
    driver_of(dev).queues.tx.at(index) = {nullptr, int(socket),
                                          config->offloads | dev->data->dev_conf.txmode.offloads, descriptors,
                                          config->tx_deferred_start != 0};
    dev->data->tx_queues[index] = dev;
    return 0;
}

void get_rx_queue_info(rte_eth_dev* dev, uint16_t index, rte_eth_rxq_info* info) {
    const auto& queue = driver_of(dev).queues.rx.at(index);
    info->mp = queue.pool;
    info->nb_desc = queue.descriptors;
    info->conf.offloads = queue.offloads;
    info->conf.rx_deferred_start = uint8_t(queue.deferred_start);
}

void get_tx_queue_info(rte_eth_dev* dev, uint16_t index, rte_eth_txq_info* info) {
    const auto& queue = driver_of(dev).queues.tx.at(index);
    info->nb_desc = queue.descriptors;
    info->conf.offloads = queue.offloads;
    info->conf.tx_deferred_start = uint8_t(queue.deferred_start);
}

int run_rx_queue(rte_eth_dev* dev, uint16_t index, bool run) {
    device_of(dev).pause(device_of(dev).rx_queue(index).gate(), !run);
    dev->data->rx_queue_state[index] = run ? RTE_ETH_QUEUE_STATE_STARTED : RTE_ETH_QUEUE_STATE_STOPPED;
    return 0;
}

int run_tx_queue(rte_eth_dev* dev, uint16_t index, bool run) {
    device_of(dev).pause(device_of(dev).tx_queue(index).gate(), !run);
    dev->data->tx_queue_state[index] = run ? RTE_ETH_QUEUE_STATE_STARTED : RTE_ETH_QUEUE_STATE_STOPPED;
    return 0;
}

// In EAL's interrupt thread, as applications expect, and without the control loop's lock.
void raise_link_event(void* dev) {
    rte_eth_dev_callback_process(static_cast<rte_eth_dev*>(dev), RTE_ETH_EVENT_INTR_LSC, nullptr);
}

void set_link(rte_eth_dev* dev, const rte_eth_link& link) {
    const bool changed = rte_eth_linkstatus_set(dev, &link) == 0;
    if (changed && dev->data->dev_conf.intr_conf.lsc != 0) rte_eal_alarm_set(1, raise_link_event, dev);
}

int start(rte_eth_dev* dev) {
    return guarded(dev->data->name, [dev] {
        rte_eth_dev_data& data = *dev->data;
        auto& [device, queues, _] = driver_of(dev);
        if (std::count(data.rx_queues, data.rx_queues + data.nb_rx_queues, nullptr) != 0 ||
            std::count(data.tx_queues, data.tx_queues + data.nb_tx_queues, nullptr) != 0)
            throw SetupError{"a queue has not been set up", "set up every configured queue before the start"};

        device.start(queues, [dev](const rte_eth_link& link) { set_link(dev, link); });
        for (uint16_t index = 0; index < data.nb_rx_queues; ++index) {
            data.rx_queues[index] = &device.rx_queue(index);
            run_rx_queue(dev, index, !queues.rx[index].deferred_start);
        }
        for (uint16_t index = 0; index < data.nb_tx_queues; ++index) {
            data.tx_queues[index] = &device.tx_queue(index);
            run_tx_queue(dev, index, !queues.tx[index].deferred_start);
        }
    });
}

int stop(rte_eth_dev* dev) {
    rte_eth_dev_data& data = *dev->data;
    device_of(dev).stop();
    rte_eal_alarm_cancel(raise_link_event, dev);
    const rte_eth_link down{};
    rte_eth_linkstatus_set(dev, &down);
    std::fill_n(data.rx_queue_state, data.nb_rx_queues, RTE_ETH_QUEUE_STATE_STOPPED);
    std::fill_n(data.tx_queue_state, data.nb_tx_queues, RTE_ETH_QUEUE_STATE_STOPPED);
    return 0;
}

// Until the next stop.
int hold_link_down(rte_eth_dev* dev, bool down) {
    const Device& device = device_of(dev);
    const std::scoped_lock lock{device.loop()};
    if (device.bridge() == nullptr) return down ? 0 : -ENETDOWN;
    return guarded(dev->data->name, [&] { device.bridge()->engine().carrier().hold_down(down); });
}

int close(rte_eth_dev* dev) {
    if (dev->process_private == nullptr) return 0;  // A secondary process, which has none of it.
    stop(dev);
    delete static_cast<Driver*>(std::exchange(dev->process_private, nullptr));
    return 0;
}

int set_mac(rte_eth_dev* dev, rte_ether_addr* address) {
    device_of(dev).set_mac(load<Mac>(address));
    return 0;
}

int set_multicast_list(rte_eth_dev* dev, rte_ether_addr* addresses, uint32_t count) {
    if (count > max_multicast_addresses) return -ENOSPC;
    std::vector<Mac> list;
    for (const rte_ether_addr& address : std::span{addresses, count}) list.push_back(load<Mac>(&address));
    if (!std::ranges::all_of(list, is_group)) return -EINVAL;
    return guarded(dev->data->name, [&] { device_of(dev).set_multicast_list(std::move(list)); });
}

int get_hash_config(rte_eth_dev* dev, rte_eth_rss_conf* config) {
    config->rss_hf =
        dev->data->nb_rx_queues > 1 || dev->data->dev_conf.rxmode.mq_mode != 0 ? hashed_flows : 0;
    config->rss_key_len = 0;
    return 0;
}

int reset_counters(rte_eth_dev* dev) {
    device_of(dev).reset_counters();
    return 0;
}

// DPDK 22.11 reads up to the zero that ends the list. Later ones pass a place for its length.
template <class... Length>
const uint32_t* get_packet_types(rte_eth_dev* /*dev*/, Length*... length) {
    ((*length = RxQueue::packet_types.size() - 1), ...);
    return RxQueue::packet_types.data();
}

// A port receives all that the fabric gives it, so there is no filter to open or close.
int no_filter(rte_eth_dev* /*dev*/) { return 0; }

const eth_dev_ops operations{
    .dev_configure = configure,
    .dev_start = start,
    .dev_stop = stop,
    .dev_set_link_up = [](rte_eth_dev* dev) { return hold_link_down(dev, false); },
    .dev_set_link_down = [](rte_eth_dev* dev) { return hold_link_down(dev, true); },
    .dev_close = close,
    .dev_reset = [](rte_eth_dev* dev) { return device_of(dev).reset(), 0; },
    .link_update = [](rte_eth_dev*, int) { return 0; },  // The control lcore keeps it up to date.
    .promiscuous_enable = no_filter,
    .promiscuous_disable = no_filter,
    .allmulticast_enable = no_filter,
    .allmulticast_disable = no_filter,
    .mac_addr_set = set_mac,
    .set_mc_addr_list = set_multicast_list,
    .mtu_set = set_mtu,
    .stats_get = [](rte_eth_dev* dev,
                    rte_eth_stats* stats) { return fill(*stats, device_of(dev).counters()), 0; },
    .stats_reset = reset_counters,
    .xstats_get =
        [](rte_eth_dev* dev, rte_eth_xstat* room, unsigned size) {
            return fill({room, room != nullptr ? size : 0}, device_of(dev).counters());
        },
    .xstats_reset = reset_counters,
    .xstats_get_names =
        [](rte_eth_dev* dev, rte_eth_xstat_name* room, unsigned size) {
            return fill({room, room != nullptr ? size : 0}, device_of(dev).counters());
        },
    .dev_infos_get = get_info,
    .rxq_info_get = get_rx_queue_info,
    .txq_info_get = get_tx_queue_info,
    .dev_supported_ptypes_get = get_packet_types,
    .rx_queue_start = [](rte_eth_dev* dev, uint16_t index) { return run_rx_queue(dev, index, true); },
    .rx_queue_stop = [](rte_eth_dev* dev, uint16_t index) { return run_rx_queue(dev, index, false); },
    .tx_queue_start = [](rte_eth_dev* dev, uint16_t index) { return run_tx_queue(dev, index, true); },
    .tx_queue_stop = [](rte_eth_dev* dev, uint16_t index) { return run_tx_queue(dev, index, false); },
    .rx_queue_setup = set_up_rx_queue,
    .tx_queue_setup = set_up_tx_queue,
    .rss_hash_conf_get = get_hash_config,
};

void add_port(rte_vdev_device* vdev) {
    if (rte_eal_process_type() != RTE_PROC_PRIMARY)
        throw SetupError{"a secondary process cannot use it, as its links and tables are the primary's own",
                         "use the port from the primary, or run another primary with its own --file-prefix",
                         ENOTSUP};

    std::unique_ptr<Driver> driver{new Driver{{rte_vdev_device_name(vdev), rte_vdev_device_args(vdev)}}};
    std::unique_ptr<rte_ether_addr, decltype(&rte_free)> mac{
        static_cast<rte_ether_addr*>(rte_malloc(nullptr, sizeof(rte_ether_addr), 0)), rte_free};
    rte_eth_dev* dev = mac ? rte_eth_vdev_allocate(vdev, 0) : nullptr;
    if (dev == nullptr)
        throw SetupError{"DPDK has no room for another port", "close one, or give EAL more memory", ENOMEM};

    store(mac.get(), driver->device.mac());
    driver->queues.port_id = dev->data->port_id;
    dev->data->mac_addrs = mac.release();
    dev->data->mtu = driver->device.arguments().interface.mtu.value_or(RTE_ETHER_MTU);
    dev->data->dev_flags |= RTE_ETH_DEV_INTR_LSC;
    dev->process_private = driver.release();
    dev->dev_ops = &operations;
    dev->rx_pkt_burst = RxQueue::burst;
    dev->tx_pkt_burst = TxQueue::burst;
    rte_eth_dev_probing_finish(dev);
}

int probe(rte_vdev_device* vdev) {
    return guarded(rte_vdev_device_name(vdev), [vdev] { add_port(vdev); });
}

int remove(rte_vdev_device* vdev) {
    rte_eth_dev* dev = rte_eth_dev_allocated(rte_vdev_device_name(vdev));
    if (dev == nullptr) return 0;  // The application has closed it.
    close(dev);
    return rte_eth_dev_release_port(dev);
}

rte_vdev_driver ipoib_driver{.probe = probe, .remove = remove};

}  // namespace

Device* find_device(uint16_t port_id) {
    const rte_eth_dev* dev = &rte_eth_devices[port_id];
    return dev->dev_ops == &operations && dev->process_private != nullptr ? &device_of(dev) : nullptr;
}

RTE_PMD_REGISTER_VDEV(net_ipoib, ipoib_driver);
RTE_PMD_REGISTER_PARAM_STRING(
    net_ipoib,
    "link=shm:PATH|cable:ETHDEV|verbs:DEVICE/PORT ip=ADDRESS/LENGTH gateway=ADDRESS "
    "mode=datagram|connected pkey=<int> mtu=<int> gid=GID mac=MAC guid=GUID crc=on|off "
    "sm=auto|on|off capture=FILE");

}  // namespace ipoib::ethdev
