#pragma once

#include "ipath/ipath_pmd/port/port.hpp"
#include "ipath/ipath_pmd/wire/smp.hpp"

namespace ipath {

// What has passed through a port since the node started. The PMA keeps its own marks for resets.
struct PortTotals {
    uint64_t transmit_packets = 0;
    uint64_t transmit_bytes = 0;
    uint64_t receive_packets = 0;
    uint64_t receive_bytes = 0;
    uint64_t receive_errors = 0;
    uint64_t relay_errors = 0;
    uint64_t transmit_discards = 0;
    uint64_t transmit_constraint_errors = 0;
    uint64_t receive_constraint_errors = 0;
};

// What a ManagedNode needs of the adapter or the switch around it. Packets run from the LRH through the
// padding.
class NodeHardware : Pinned {
public:
    virtual ~NodeHardware() = default;

    // Sends a directed SMP out of a port whose link is up.
    virtual void transmit(uint8_t port, Bytes packet) = 0;
    // Sends a packet towards its DLID, which is not the node's own.
    virtual void route(Bytes packet) = 0;
    // The node's attributes() have changed.
    virtual void announce(PortEvent event) = 0;
    [[nodiscard]] virtual PortTotals totals(uint8_t port) const = 0;

    // A port's state, PortInfo or P_Key table may have changed.
    virtual void port_changed(uint8_t /*port*/) {}
    // A UD packet for neither QP0 nor QP1. The result says whether anybody took it.
    virtual bool take_datagram(const PacketView& /*packet*/) { return false; }
    // A Get or Set, past the M_Key check, of an attribute that only some nodes have: a switch's SwitchInfo
    // and forwarding tables. It puts the attribute's present value in `smp`, and returns the MAD status.
    virtual uint16_t serve_attribute(Smp& /*smp*/) { return UMAD_STATUS_ATTR_NOT_SUPPORTED; }
};

// What QPs on any lcore have refused, for the SMA's PortInfo.
struct KeyViolations {
    std::atomic<uint32_t> pkey{0};
    std::atomic<uint32_t> qkey{0};
};

struct NodeIdentity {
    NodeType type = NodeType::adapter;
    Guid guid{};
    uint8_t port_count = 1;  // A switch has port 0 as well.
    std::string description;
    // A port that has these is Active whenever its link is up.
    std::vector<Gid> roce_gids;
};

// One port, as the subnet manager has set it up.
struct NodePort {
    static constexpr size_t pkey_capacity = 2 * PkeyBlock::size;

    PortInfo info{};
    std::array<Pkey, pkey_capacity> pkeys{Pkey::default_full};
    bool has_link = false;
    uint64_t link_downs = 0;
};

}  // namespace ipath
