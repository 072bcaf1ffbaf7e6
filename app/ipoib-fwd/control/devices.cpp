#include "control/devices.hpp"

#include <fmt/core.h>
#include <rte_ethdev.h>

#include "ipath/core/device_info.hpp"
#include "ipath/core/device_name.hpp"
#include "ipath/core/dpdk_versions.hpp"
#include "ipath/core/error.hpp"
#include "ipath/inet/ethernet_interface.hpp"
#include "ipath/ipoib/interface.hpp"

#include "config/infiniband.hpp"

namespace ipath::router {
namespace {

constexpr uint16_t infiniband_frame_room = 4096;
constexpr uint16_t ethernet_overhead = 128;

// The workers' NUMA node, as far as there is one.
int worker_socket() {
    const unsigned first = rte_get_next_lcore(UINT_MAX, 1, 0);
    return int(rte_lcore_to_socket_id(first < RTE_MAX_LCORE ? first : rte_get_main_lcore()));
}

}  // namespace

std::shared_ptr<Subscription> Devices::probe(const std::string& device) {
    const std::string name{device_name(device)};
    uint16_t port = 0;
    if (rte_eth_dev_get_port_by_name(name.c_str(), &port) == 0) return probed_[name].lock();
    if (rte_dev_probe(device.c_str()) != 0 || rte_eth_dev_get_port_by_name(name.c_str(), &port) != 0)
        throw SetupError{fmt::format("cannot open the device \"{}\"", device),
                         "give a whole PCI address that is bound to a DPDK driver, or a vdev such as "
                         "net_af_packet0,iface=NAME",
                         ENODEV};
    auto held = std::make_shared<Subscription>([device = info_of(port).device] { rte_dev_remove(device); });
    probed_[name] = held;
    return held;
}

OpenPort Devices::open(const PortConfig& config, unsigned rx_queues, unsigned tx_queues) {
    return config.attachment.is_infiniband() ? open_infiniband(config, rx_queues, tx_queues)
                                             : open_ethernet(config, rx_queues, tx_queues);
}

std::shared_ptr<rte_mempool> Devices::lease_pool(const PortConfig& config, unsigned queues,
                                                 uint16_t frame_room) {
    // Each worker may keep a receive ring, a cache and other ports' transmit rings full of them.
    const unsigned size = config.attachment.mbufs.value_or(4095 + 2048 * queues);
    auto pool = std::ranges::find_if(pools_, [&](const Pool& spare) {
        return spare.lease.expired() && spare.mbufs->size == size && spare.frame_room == frame_room;
    });
    if (pool == pools_.end()) {
        // Other ports' transmit rings may still hold a spare one's mbufs.
        pools_.remove_if([](const Pool& spare) {
            return spare.lease.expired() && rte_mempool_full(spare.mbufs.get()) != 0;
        });
        pool =
            pools_.insert(pools_.end(), {make_pool("router", size, frame_room, worker_socket()), frame_room});
    }
    std::shared_ptr<rte_mempool> lease{pool->mbufs.get(), [](rte_mempool*) {}};
    pool->lease = lease;
    return lease;
}

OpenPort Devices::open_infiniband(const PortConfig& config, unsigned rx_queues, unsigned tx_queues) {
    const InfinibandOptions options{config};
    const auto pool = lease_pool(config, std::max(rx_queues, tx_queues), infiniband_frame_room);
    const auto cable = config.attachment.device.empty() ? nullptr : probe(config.attachment.device);
    const ipoib::Queues queues{std::vector(rx_queues, pool.get()), std::vector(tx_queues, worker_socket())};
    return {pool.get(), Subscription{[pool, cable] {}},
            ipoib::Interface::open(config.name, open_port(loop_, options.port), options.interface, queues)};
}

OpenPort Devices::open_ethernet(const PortConfig& config, unsigned rx_queues, unsigned tx_queues) {
    const Attachment& attachment = config.attachment;
    const auto mtu = uint16_t(attachment.mtu.value_or(default_ethernet_mtu));
    const auto pool = lease_pool(config, std::max(rx_queues, tx_queues),
                                 std::max<uint16_t>(RTE_MBUF_DEFAULT_DATAROOM, mtu + ethernet_overhead));
    inet::EthernetOptions options{.device = {.device = attachment.device,
                                             .pool = pool.get(),
                                             .rx_queues = uint16_t(rx_queues),
                                             .tx_queues = uint16_t(tx_queues),
                                             .mtu = mtu}};
    options.resolver.router = true;
    if (attachment.mac) options.device.mac = load<inet::MacAddress>(attachment.mac->bytes.data());
    std::vector<std::shared_ptr<Subscription>> members;
    if (!attachment.bond.empty())  // Mode 4 is 802.3ad.
        options.device.device = fmt::format("{},mode=4,xmit_policy=l34,socket_id={}",
                                            unique_name("net_bonding"), worker_socket());
    for (const std::string& member : attachment.bond) {
        members.push_back(probe(member));
        options.device.device += fmt::format(",{}={}", bond_member_key, device_name(member));
    }
    return {pool.get(), Subscription{[pool, members] {}}, inet::make_ethernet_interface(loop_, options)};
}

OpenPort Devices::open_vlan(const PortConfig& config, const OpenPort& parent) {
    const inet::VlanOptions options{
        .vlan = *config.attachment.vlan, .mtu = config.attachment.mtu, .resolver = {.router = true}};
    return {.pool = parent.pool, .interface = inet::make_vlan_interface(*parent.interface, options)};
}

Devices::Mbufs Devices::mbufs() const {
    Mbufs sum;
    for (const Pool& pool : pools_) {
        sum.total += pool.mbufs->size;
        sum.in_use += rte_mempool_in_use_count(pool.mbufs.get());
    }
    return sum;
}

}  // namespace ipath::router
