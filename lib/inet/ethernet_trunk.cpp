#include "ipath/inet/ethernet_trunk.hpp"

#include <fmt/core.h>

#include "ipath/core/error.hpp"

namespace ipath::inet {
namespace {
constexpr uint16_t control_frame_room = 128;
constexpr unsigned inbox_capacity = 512;
}  // namespace

EthernetTrunk::Inboxes::Inboxes(EthernetTrunk& trunk, uint16_t vlan) : trunk_{trunk}, vlan_{vlan} {
    if (vlan == 0 || vlan > largest_vlan)
        throw SetupError{fmt::format("there is no VLAN {}", vlan), fmt::format("use 1 to {}", largest_vlan)};
    if (trunk.inboxes(vlan) != nullptr)
        throw SetupError{fmt::format("{} already has VLAN {}", trunk.device_.name(), vlan),
                         "use a VLAN only once", EBUSY};
    while (queues_.size() < trunk.rx_gates_.size())
        queues_.emplace_back(inbox_capacity, trunk.device_.socket());
    trunk.vlans_[vlan].store(this, std::memory_order_release);
}

EthernetTrunk::Inboxes::~Inboxes() {
    trunk_.vlans_[vlan_].store(nullptr, std::memory_order_release);
    // Retiring them instead would keep mbufs after the interface has gone.
    for (size_t queue = 0; queue < queues_.size(); ++queue) {
        const Gate::Claim claim{trunk_.rx_gate(queue)};
        for (rte_mbuf* frame = nullptr; queues_[queue].pop(frame);) rte_pktmbuf_free(frame);
    }
}

EthernetTrunk::EthernetTrunk(ControlLoop& loop, const EthernetDeviceOptions& options)
    : loop_{loop},
      pool_{options.pool},
      control_pool_{make_pool("resolver", 2 * control_capacity + options.descriptors, control_frame_room,
                              SOCKET_ID_ANY)},
      device_{loop, options} {
    while (rx_gates_.size() < device_.rx_queues()) rx_gates_.emplace_back(loop.readers());
    while (tx_gates_.size() < device_.tx_queues()) tx_gates_.emplace_back(loop.readers());
}

void EthernetTrunk::join(const MacAddress& group) {
    groups_.insert(group);
    if (groups_.count(group) == 1) set_multicast();
}

void EthernetTrunk::leave(const MacAddress& group) {
    groups_.erase(groups_.find(group));
    if (!groups_.contains(group)) set_multicast();
}

void EthernetTrunk::set_multicast() {
    const std::set<MacAddress> distinct{groups_.begin(), groups_.end()};
    device_.set_multicast({distinct.begin(), distinct.end()});
}

}  // namespace ipath::inet
