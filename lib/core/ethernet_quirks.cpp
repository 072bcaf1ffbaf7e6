#include "ipath/core/ethernet_quirks.hpp"

#include <algorithm>
#include <memory>
#include <span>

#include <ethdev_driver.h>
#include <fmt/core.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <rte_devargs.h>
#include <rte_kvargs.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "ipath/core/dpdk_versions.hpp"
#include "ipath/core/error.hpp"
#include "ipath/core/file_descriptor.hpp"
#include "ipath/core/memif_guard.hpp"
#include "ipath/core/packet_sockets.hpp"

namespace ipath {
namespace {

constexpr uint16_t largest_virtual_mtu = 16'000;

// An ioctl on the kernel's side of a port.
bool ask_kernel(unsigned interface, unsigned long request, ifreq& arguments) {
    const FileDescriptor socket{::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
    return if_indextoname(interface, arguments.ifr_name) != nullptr &&
           ioctl(socket.get(), request, &arguments) == 0;
}

using Arguments = std::unique_ptr<rte_kvargs, decltype(&rte_kvargs_free)>;

Arguments arguments_of(const rte_eth_dev_info& info) {
    return {rte_kvargs_parse(rte_dev_devargs(info.device)->args, nullptr), rte_kvargs_free};
}

std::optional<std::string> argument(const rte_eth_dev_info& info, const char* key) {
    const Arguments arguments = arguments_of(info);
    const char* given = rte_kvargs_get(arguments.get(), key);
    return given == nullptr ? std::nullopt : std::optional<std::string>{given};
}

long number_argument(const rte_eth_dev_info& info, const char* key, long otherwise) {
    const auto given = argument(info, key);
    return given ? std::strtol(given->c_str(), nullptr, 10) : otherwise;
}

// A frame has to fit one of its buffers. It does spread a longer one over several, but leaves their "more
// follows" flags set, and on the ring's next lap its reader runs off the end and replays old frames.
EthernetQuirks::MtuLimit memif_limit(const rte_eth_dev_info& info) {
    // The client makes the buffers, and a server cannot tell their size.
    const long default_buffer = argument(info, "role") == "server" ? UINT16_MAX : 2048;
    const long fits = number_argument(info, "bsize", default_buffer) - EthernetQuirks::frame_overhead;
    return {uint16_t(std::clamp<long>(fits, 0, largest_virtual_mtu)), ", or raise bsize= at both ends"};
}

// It truncates what does not fit its ring's frames, and the kernel refuses what exceeds the interface's MTU.
EthernetQuirks::MtuLimit af_packet_limit(const rte_eth_dev_info& info) {
    constexpr long default_frame = 2048;
    constexpr long in_front_of_payload = 80;
    const long frame = number_argument(info, "framesz", default_frame);
    const auto fits = uint16_t(std::clamp<long>(frame - in_front_of_payload, 0, largest_virtual_mtu));
    if (ifreq kernel{}; ask_kernel(info.if_index, SIOCGIFMTU, kernel) && kernel.ifr_mtu < fits)
        return {uint16_t(kernel.ifr_mtu),
                fmt::format(", or raise the MTU of {} with ip link", kernel.ifr_name)};
    return {fits, ", or raise the device's blocksz= and framesz="};
}

}  // namespace

std::atomic<bool> EthernetQuirks::eal_cleanup_would_crash{false};

EthernetQuirks EthernetQuirks::of(const rte_eth_dev_info& info) {
    const bool states_mtu = info.max_mtu != UINT16_MAX && info.max_rx_pktlen > info.max_mtu;
    const auto admitted = uint16_t(std::min<uint32_t>(
        info.max_mtu,
        states_mtu ? info.max_mtu : info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN));
    EthernetQuirks quirks{.admitted_mtu = admitted,
                          .carried = {admitted},
                          .receives_chains = (info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_SCATTER) != 0};

    const std::string_view driver = info.driver_name;
    if (driver == "net_null" || driver == "net_pcap") {
        quirks.receives_chains = quirks.sends_chains = true;
    } else if (driver == "net_bonding") {
        quirks.needs_empty_bursts = true;
    } else if (driver == "net_memif") {
        quirks.carried = memif_limit(info);
        quirks.receives_chains = true;
        quirks.listens_for_ever = argument(info, "role") == "server";
        quirks.start_remedy = "start the memif server first, or give this end role=server";
    } else if (driver == "net_af_packet") {
        quirks.carried = af_packet_limit(info);
        quirks.shares_mac_with_kernel = true;
        quirks.queue_remedy = "use mbufs as large as the device's framesz=";
    } else if (driver == "net_tap") {
        quirks.carried = {largest_virtual_mtu};
        quirks.is_tap = quirks.paired_queues = quirks.shares_mac_with_kernel = true;
        // Moved to another namespace, it reports its link down and works all the same.
        quirks.link_always_up = true;
        // Its descriptors are the mbufs that one frame may be scattered over.
        quirks.keeps_mbufs_when_stopped = true;
        quirks.most_descriptors = 64;
    }
    return quirks;
}

std::optional<std::string> EthernetQuirks::device_for_mtu(const rte_eth_dev_info& info, uint16_t mtu) {
    if (info.driver_name != std::string_view{"net_memif"} || mtu <= memif_limit(info).mtu ||
        argument(info, "bsize"))
        return std::nullopt;
    const std::string_view given = rte_dev_devargs(info.device)->args;
    const int buffer = RTE_CACHE_LINE_ROUNDUP(std::min(mtu, largest_virtual_mtu) + frame_overhead);
    return fmt::format("{},bsize={}{}{}", rte_dev_name(info.device), buffer, given.empty() ? "" : ",", given);
}

bool EthernetQuirks::has_carrier(const rte_eth_dev_info& info) {
    return ethtool(info.if_index, ETHTOOL_GLINK).value_or(1) != 0;
}

std::optional<uint32_t> EthernetQuirks::ethtool(unsigned interface, uint32_t command, uint32_t value) {
    ethtool_value request{command, value};
    ifreq kernel{};
    kernel.ifr_data = reinterpret_cast<char*>(&request);
    return ask_kernel(interface, SIOCETHTOOL, kernel) ? std::optional{request.data} : std::nullopt;
}

std::vector<Subscription> EthernetQuirks::repair(ControlLoop& loop, uint16_t port) {
    rte_eth_dev_info info{};
    std::ignore = rte_eth_dev_info_get(port, &info);
    const std::string_view driver = info.driver_name;
    std::vector<Subscription> repairs;
    if (driver == "net_af_packet") receive_frames_unjoined(port);
    if (driver == "net_memif") repairs.push_back(guard_memif(loop, port));
    if (driver != "net_bonding") return repairs;
    const Arguments arguments = arguments_of(info);
    for (const rte_kvargs_pair& pair : std::span{arguments->pairs, arguments->count})
        if (uint16_t member = 0;
            pair.key == bond_member_key && rte_eth_dev_get_port_by_name(pair.value, &member) == 0)
            std::ranges::move(repair(loop, member), std::back_inserter(repairs));
    return repairs;
}

EthernetQuirks::MtuLimit EthernetQuirks::mtu_limit(uint16_t room) const {
    if (receives_chains || carried.mtu + frame_overhead <= room) return carried;
    return {uint16_t(std::max(room - frame_overhead, 0)),
            ", or larger mbufs: it cannot receive into a chain"};
}

void EthernetQuirks::force_mtu(uint16_t port, uint16_t mtu) const {
    if (!is_tap) return;
    // Its transmit function refuses for ever a frame that exceeds this field, which ethdev will not raise.
    rte_eth_dev& device = rte_eth_devices[port];
    const int result = device.dev_ops->mtu_set(&device, mtu);
    if (result < 0)
        throw SetupError::from_errno(-result, fmt::format("set the MTU of {} to {}", device.data->name, mtu),
                                     "leave the tap in this namespace until it has started");
    device.data->mtu = mtu;
}

}  // namespace ipath
