#include "ipath/core/ethernet_device.hpp"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include <fmt/core.h>
#include <rte_ethdev.h>
#include <rte_pci.h>

#include "ipath/core/device_info.hpp"
#include "ipath/core/device_name.hpp"
#include "ipath/core/error.hpp"
#include "ipath/core/ethernet_quirks.hpp"

namespace ipath {
namespace {

void check(int result, const std::string& action,
           const std::string& remedy = "see the driver's lines above") {
    if (result < 0) throw SetupError::from_errno(-result, action, remedy);
}

// As EAL spells it: with no arguments, and a PCI address in full.
std::string eal_name(const std::string& device) {
    std::string name{device_name(device)};
    rte_pci_addr address{};
    if (rte_pci_addr_parse(name.c_str(), &address) != 0) return name;
    std::array<char, PCI_PRI_STR_SIZE> full{};
    rte_pci_device_name(&address, full.data(), full.size());
    return full.data();
}

// Most ports are named after their device, but not all.
std::optional<uint16_t> find_port(const std::string& name) {
    uint16_t port = 0;
    if (rte_eth_dev_get_port_by_name(name.c_str(), &port) == 0) return port;
    RTE_ETH_FOREACH_DEV(port) {
        if (const rte_device* device = info_of(port).device;
            device != nullptr && name == rte_dev_name(device))
            return port;
    }
    return std::nullopt;
}

std::string device_choices() {
    std::string known;
    uint16_t port = 0;
    RTE_ETH_FOREACH_DEV(port) {
        std::array<char, RTE_ETH_NAME_MAX_LEN> name{};
        rte_eth_dev_get_name_by_port(port, name.data());
        known += fmt::format("{}{}", known.empty() ? "; EAL has " : ", ", name.data());
    }
    return "give a PCI address that is bound to a DPDK driver, or a vdev such as net_tap0,iface=NAME" + known;
}

}  // namespace

EthernetDevice::Port::Port(const EthernetDeviceOptions& options) : name{eal_name(options.device)} {
    auto found = find_port(name);
    if (!found) {
        probed = rte_dev_probe(options.device.c_str()) == 0;
        found = find_port(name);
    }
    if (!found)
        throw SetupError{fmt::format("cannot open the device \"{}\"", options.device), device_choices(),
                         ENODEV};
    id = *found;

    rte_eth_dev_owner holder{};
    if (rte_eth_dev_owner_get(id, &holder) == 0 && holder.id != RTE_ETH_DEV_NO_OWNER)
        throw SetupError{fmt::format("{} already belongs to {}", name, holder.name), "use a device only once",
                         EBUSY};
    if (const auto roomier = EthernetQuirks::device_for_mtu(info_of(id), options.mtu)) {
        check(rte_dev_remove(info_of(id).device), "enlarge the buffers of " + name, "use a device only once");
        check(rte_dev_probe(roomier->c_str()), "probe " + *roomier);
        check(rte_eth_dev_get_port_by_name(name.c_str(), &id), "find " + name);
    }
    if (options.owner.empty()) return;
    options.owner.copy(holder.name, sizeof holder.name - 1);
    check(rte_eth_dev_owner_new(&holder.id), "take ownership of " + name);
    check(rte_eth_dev_owner_set(id, &holder), "take ownership of " + name);
    owner = holder.id;
}

EthernetDevice::Port::~Port() {
    // EAL's clean-up may have closed it first.
    if (rte_eth_dev_is_valid_port(id) == 0) return;
    if (owner != RTE_ETH_DEV_NO_OWNER) rte_eth_dev_owner_unset(id, owner);
    rte_device* device = info_of(id).device;
    if (probed || must_close) rte_eth_dev_close(id);
    if (probed && rte_eth_find_next_of(0, device) == RTE_MAX_ETHPORTS) rte_dev_remove(device);
}

EthernetDevice::EthernetDevice(ControlLoop& loop, const EthernetDeviceOptions& options) : port_{options} {
    const rte_eth_dev_info info = info_of(port());
    const EthernetQuirks quirks = EthernetQuirks::of(info);
    link_always_up_ = quirks.link_always_up;
    needs_empty_bursts_ = quirks.needs_empty_bursts;
    shares_mac_with_kernel_ = quirks.shares_mac_with_kernel;

    rx_queues_ = std::min(options.rx_queues, info.max_rx_queues);
    tx_queues_ = std::min(options.tx_queues, info.max_tx_queues);
    if (quirks.paired_queues) rx_queues_ = tx_queues_ = std::min(rx_queues_, tx_queues_);
    if (rx_queues_ == 0 || tx_queues_ == 0)
        throw SetupError{name() + " would have no receive queue or no transmit queue", "give it one of each"};

    const uint16_t room = rte_pktmbuf_data_room_size(options.pool) - RTE_PKTMBUF_HEADROOM;
    const auto limit = quirks.mtu_limit(room);
    if (options.mtu > limit.mtu && !options.settle_for_less)
        throw SetupError{fmt::format("{} cannot carry an MTU of {}", name(), options.mtu),
                         fmt::format("use {} or less{}", limit.mtu, limit.remedy)};
    mtu_ = std::min(options.mtu, limit.mtu);

    rte_eth_conf conf{};
    conf.rxmode.mtu = std::min(mtu_, quirks.admitted_mtu);
    if (mtu_ + EthernetQuirks::frame_overhead > room)
        conf.rxmode.offloads = info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_SCATTER;
    conf.txmode.offloads = info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_MULTI_SEGS;
    if (conf.txmode.offloads != 0 || quirks.sends_chains) max_segments_ = info.tx_desc_lim.nb_mtu_seg_max;
    max_segments_ = std::max<uint16_t>(max_segments_, 1);
    const uint64_t hashed =
        info.flow_type_rss_offloads & (RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP);
    if (rx_queues_ > 1 && hashed != 0) {
        conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        conf.rx_adv_conf.rss_conf.rss_hf = hashed;
    }
    const int configured = rte_eth_dev_configure(port(), rx_queues_, tx_queues_, &conf);
    if (configured == -EBUSY)
        throw SetupError{name() + " is already running", "use a device only once", EBUSY};
    check(configured, "configure " + name());
    port_.must_close = quirks.keeps_mbufs_when_stopped;
    if (mtu_ > RTE_ETHER_MTU) quirks.force_mtu(port(), mtu_);

    set_up_queues(options.pool, std::min(options.descriptors, quirks.most_descriptors), quirks.queue_remedy);
    check(rte_eth_dev_start(port()), "start " + name(), quirks.start_remedy);
    if (quirks.listens_for_ever) EthernetQuirks::eal_cleanup_would_crash = true;
    running_ = Subscription{[port = port()] {
        if (rte_eth_dev_is_valid_port(port) != 0) rte_eth_dev_stop(port);
    }};
    repairs_ = EthernetQuirks::repair(loop, port());
    choose_mac(options.mac);
}

void EthernetDevice::set_up_queues(rte_mempool* pool, uint16_t descriptors, const std::string& remedy) {
    uint16_t rx_descriptors = descriptors;
    uint16_t tx_descriptors = descriptors;
    check(rte_eth_dev_adjust_nb_rx_tx_desc(port(), &rx_descriptors, &tx_descriptors),
          "size the queues of " + name());
    for (uint16_t queue = 0; queue < rx_queues_; ++queue)
        check(rte_eth_rx_queue_setup(port(), queue, rx_descriptors, socket(), nullptr, pool),
              "set up a receive queue of " + name(), remedy);
    for (uint16_t queue = 0; queue < tx_queues_; ++queue)
        check(rte_eth_tx_queue_setup(port(), queue, tx_descriptors, socket(), nullptr),
              "set up a transmit queue of " + name(), remedy);
}

EthernetDevice::~EthernetDevice() {
    if (made_promiscuous_ && rte_eth_dev_is_valid_port(port()) != 0) rte_eth_promiscuous_disable(port());
}

int EthernetDevice::socket() const { return rte_eth_dev_socket_id(port()); }

void EthernetDevice::choose_mac(const std::optional<Mac>& wanted) {
    rte_ether_addr address{};
    rte_eth_macaddr_get(port(), &address);
    const auto own = std::bit_cast<Mac>(address);
    // net_ring has no address, and no host answers ARP from all zeros.
    mac_ = wanted.value_or(own != Mac{} ? own : Mac{0x02, 0, 0, 1, uint8_t(port() >> 8), uint8_t(port())});
    if (mac_ == own) return;
    // A kernel interface keeps the address that it has.
    address = std::bit_cast<rte_ether_addr>(mac_);
    if (std::exchange(shares_mac_with_kernel_, false) ||
        rte_eth_dev_default_mac_addr_set(port(), &address) != 0)
        let_everything_in();
}

// A port that has no such mode filters nothing.
void EthernetDevice::let_everything_in() {
    if (rte_eth_promiscuous_get(port()) != 1) made_promiscuous_ = rte_eth_promiscuous_enable(port()) == 0;
}

bool EthernetDevice::link_up() const {
    if (link_always_up_) return true;
    if (shares_mac_with_kernel_ && !EthernetQuirks::has_carrier(info_of(port()))) return false;
    rte_eth_link link{};
    return rte_eth_link_get_nowait(port(), &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
}

void EthernetDevice::set_multicast(const std::vector<Mac>& groups) {
    std::vector<rte_ether_addr> list;
    list.reserve(groups.size());
    for (const Mac& group : groups) list.push_back(std::bit_cast<rte_ether_addr>(group));
    if (rte_eth_dev_set_mc_addr_list(port(), list.empty() ? nullptr : list.data(), list.size()) == 0) return;
    if (rte_eth_allmulticast_enable(port()) != 0) let_everything_in();
}

void EthernetDevice::report(Tally& tally) const {
    rte_eth_stats stats{};
    rte_eth_stats_get(port(), &stats);
    tally["rx_drop_device_missed"] += stats.imissed;
    tally["rx_drop_device_error"] += stats.ierrors;
    tally["rx_no_mbuf"] += stats.rx_nombuf;
    tally["tx_device_errors"] += stats.oerrors;
}

}  // namespace ipath
