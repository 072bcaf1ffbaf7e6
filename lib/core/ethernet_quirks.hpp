#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

#include "ipath/core/subscription.hpp"

struct rte_eth_dev_info;

namespace ipath {

class ControlLoop;

// What a port can do, where DPDK's virtual ports say one thing and do another.
struct EthernetQuirks {
    // A header, a VLAN tag and the FCS.
    static constexpr uint16_t frame_overhead = 22;

    struct MtuLimit {
        uint16_t mtu;
        std::string remedy;  // Follows "use N or less".
    };

    static EthernetQuirks of(const rte_eth_dev_info& info);
    // The device string to probe in its place, where arguments that were left out keep it from this MTU.
    static std::optional<std::string> device_for_mtu(const rte_eth_dev_info& info, uint16_t mtu);
    // Whether the kernel's interface under a port has a carrier, which net_af_packet does not pass on.
    static bool has_carrier(const rte_eth_dev_info& info);
    // An ethtool command of one value, on a kernel interface. Empty if it failed.
    static std::optional<uint32_t> ethtool(unsigned interface, uint32_t command, uint32_t value = 0);
    // Mends what would lose packets or crash in a port that has just started, or in a bond's members. End the
    // result before stopping the port. Throws a SetupError.
    static std::vector<Subscription> repair(ControlLoop& loop, uint16_t port);

    // With mbufs that have `room` bytes for a frame.
    [[nodiscard]] MtuLimit mtu_limit(uint16_t room) const;
    // Has a configured port carry more than ethdev would allow it. Throws a SetupError.
    void force_mtu(uint16_t port, uint16_t mtu) const;

    // Set for good once a port that `listens_for_ever` has started.
    static std::atomic<bool> eal_cleanup_would_crash;

    uint16_t admitted_mtu;  // The most that rte_eth_dev_configure() accepts.
    MtuLimit carried;
    bool receives_chains;
    bool sends_chains = false;
    bool is_tap = false;
    bool paired_queues = false;
    bool link_always_up = false;
    bool shares_mac_with_kernel = false;
    bool keeps_mbufs_when_stopped = false;
    bool needs_empty_bursts = false;
    // Even closed, it leaves EAL's interrupt thread a handle in memory that rte_eal_cleanup() unmaps.
    bool listens_for_ever = false;
    uint16_t most_descriptors = UINT16_MAX;
    std::string queue_remedy = "reserve more hugepages, or ask for fewer queues";
    std::string start_remedy = "see the driver's lines above";
};

}  // namespace ipath
