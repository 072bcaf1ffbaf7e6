#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "ipath/core/counters.hpp"
#include "ipath/core/dpdk.hpp"
#include "ipath/core/subscription.hpp"

namespace ipath {

class ControlLoop;

struct EthernetDeviceOptions {
    // A PCI address or a vdev string. It is probed unless EAL has a port of that name.
    std::string device;
    // What it receives into. It outlives the device.
    rte_mempool* pool = nullptr;
    // The device may have fewer.
    uint16_t rx_queues = 1;
    uint16_t tx_queues = 1;
    uint16_t descriptors = 512;
    // The largest payload of a frame.
    uint16_t mtu = 1500;
    // Whether to take the largest MTU that the port and the pool allow, where `mtu` is too much for them.
    bool settle_for_less = false;
    // If set, the port is owned under this name, which hides it from applications.
    std::string owner;
    // Instead of the port's own.
    std::optional<std::array<uint8_t, 6>> mac;
};

// A DPDK port, configured and running for as long as this lives. If this probed it, this removes it.
class EthernetDevice : Pinned {
public:
    using Mac = std::array<uint8_t, 6>;

    // Its bursts are made inside gates of `loop`. Throws a SetupError.
    EthernetDevice(ControlLoop& loop, const EthernetDeviceOptions& options);
    ~EthernetDevice();

    // For rte_eth_rx_burst() and rte_eth_tx_burst().
    [[nodiscard]] uint16_t port() const { return port_.id; }
    [[nodiscard]] const std::string& name() const { return port_.name; }
    [[nodiscard]] int socket() const;
    [[nodiscard]] uint16_t rx_queues() const { return rx_queues_; }
    [[nodiscard]] uint16_t tx_queues() const { return tx_queues_; }
    [[nodiscard]] uint16_t mtu() const { return mtu_; }
    // The most segments that a frame to send may have: 1 if it takes no chains.
    [[nodiscard]] uint16_t max_segments() const { return max_segments_; }
    [[nodiscard]] Mac mac() const { return mac_; }
    // A bond sends its LACP frames from rte_eth_tx_burst(), which must therefore be called every 100 ms.
    [[nodiscard]] bool needs_empty_bursts() const { return needs_empty_bursts_; }
    // Whether a kernel interface has that MAC too, and so the link-local address that comes from it.
    [[nodiscard]] bool shares_mac_with_kernel() const { return shares_mac_with_kernel_; }
    // Asks the driver, without waiting.
    [[nodiscard]] bool link_up() const;

    // Has it receive at least these groups: by its filters, or failing that by letting more in.
    void set_multicast(const std::vector<Mac>& groups);

    // Adds what the device itself dropped, as rx_drop_device_NAME, with rx_no_mbuf and tx_device_errors.
    void report(Tally& tally) const;

private:
    // The port, found or probed, and ours alone.
    struct Port : Pinned {
        explicit Port(const EthernetDeviceOptions& options);
        ~Port();

        std::string name;
        uint16_t id = 0;
        uint64_t owner = 0;
        bool probed = false;
        bool must_close = false;
    };

    void set_up_queues(rte_mempool* pool, uint16_t descriptors, const std::string& remedy);

    void choose_mac(const std::optional<Mac>& wanted);
    void let_everything_in();

    Port port_;
    Subscription running_;
    std::vector<Subscription> repairs_;
    Mac mac_{};
    uint16_t rx_queues_ = 0;
    uint16_t tx_queues_ = 0;
    uint16_t mtu_ = 0;
    uint16_t max_segments_ = 1;
    bool link_always_up_ = false;
    bool shares_mac_with_kernel_ = false;
    bool needs_empty_bursts_ = false;
    bool made_promiscuous_ = false;
};

}  // namespace ipath
