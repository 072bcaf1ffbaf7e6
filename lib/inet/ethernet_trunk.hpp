#pragma once

#include <deque>
#include <set>

#include "ipath/core/control_loop.hpp"
#include "ipath/core/ethernet_device.hpp"
#include "ipath/inet/ip.hpp"

namespace ipath::inet {

// What the interfaces on one device share: the untagged one, and one for each VLAN. It belongs to control.
class EthernetTrunk : Pinned {
public:
    static constexpr uint16_t largest_vlan = 4094;
    // Frames of ARP and ND that one interface may have waiting to leave.
    static constexpr unsigned control_capacity = 1024;

    // A VLAN's frames, untagged again, on their way from each of the device's receive queues to its own.
    class Inboxes : Pinned {
    public:
        // Throws a SetupError if the number is out of range or taken.
        Inboxes(EthernetTrunk& trunk, uint16_t vlan);
        ~Inboxes();

        [[nodiscard]] Mailbox<rte_mbuf*>& operator[](size_t queue) { return queues_[queue]; }

    private:
        EthernetTrunk& trunk_;
        uint16_t vlan_;
        std::vector<Mailbox<rte_mbuf*>> queues_;
    };

    EthernetTrunk(ControlLoop& loop, const EthernetDeviceOptions& options);

    [[nodiscard]] ControlLoop& loop() const { return loop_; }
    [[nodiscard]] const EthernetDevice& device() const { return device_; }
    [[nodiscard]] rte_mempool* pool() const { return pool_; }
    // Its own, so that ARP and ND go on when traffic has emptied the user's pool.
    [[nodiscard]] rte_mempool* control_pool() const { return control_pool_.get(); }
    // They guard the device's queues.
    [[nodiscard]] Gate& rx_gate(size_t queue) { return rx_gates_[queue]; }
    [[nodiscard]] Gate& tx_gate(size_t queue) { return tx_gates_[queue]; }

    // For a worker inside a receive gate. Null if the VLAN has no interface.
    [[nodiscard]] Inboxes* inboxes(uint16_t vlan) const {
        return vlans_[vlan].load(std::memory_order_acquire);
    }

    // The device receives a group until each join has had its leave.
    void join(const MacAddress& group);
    void leave(const MacAddress& group);

private:
    void set_multicast();

    ControlLoop& loop_;
    rte_mempool* pool_;
    Owned<rte_mempool> control_pool_;
    EthernetDevice device_;
    std::deque<Gate> rx_gates_;
    std::deque<Gate> tx_gates_;
    std::multiset<MacAddress> groups_;
    std::array<std::atomic<Inboxes*>, 4096> vlans_{};
};

}  // namespace ipath::inet
