#pragma once

#include <map>

#include "ipath/ipath_pmd/port/node_hardware.hpp"

namespace ipath {

// The SMA, IBA 14.2 and 14.3: the attributes of a node and its ports, and the ports' state machines. It does
// no I/O, and raises no event until publish(), so that a response can leave ahead of whatever a change sets
// off.
class SubnetAgent : Pinned {
public:
    SubnetAgent(ControlLoop& loop, NodeHardware& hardware, NodeIdentity identity);

    // Whether a request may be acted on, 14.2.4. A refusal counts as a violation and starts the M_Key's
    // lease.
    bool admits(const Smp& request);
    // The response to an admitted Get or Set that came in by `entry`.
    Mad serve(const Mad& request, uint8_t entry);

    // None stands for a link that is down.
    void set_link(uint8_t number, std::optional<ibv_mtu> max_mtu);
    void show_subnet_manager(bool present);
    // Brings attributes() up to date, and tells the hardware what has changed.
    void publish();

    [[nodiscard]] const NodeIdentity& identity() const { return identity_; }
    [[nodiscard]] bool is_switch() const { return identity_.type == NodeType::ib_switch; }
    [[nodiscard]] uint8_t end_port() const { return is_switch() ? 0 : 1; }
    // The port that a MAD means by `number`. To an adapter, 0 is the one that the MAD came in by.
    [[nodiscard]] std::optional<uint8_t> port_named(uint32_t number, uint8_t entry) const;
    [[nodiscard]] const NodePort& port(uint8_t number) const { return ports_.at(number); }
    [[nodiscard]] const PortAttributes& attributes() const { return attributes_; }
    [[nodiscard]] KeyViolations& violations() { return violations_; }

private:
    uint16_t serve_attribute(Smp& smp, uint8_t entry);
    uint16_t serve_port_info(Smp& smp, uint8_t entry);
    uint16_t serve_guids(Smp& smp);
    uint16_t serve_pkeys(Smp& smp);
    uint16_t serve_lane_table(Smp& smp, uint32_t key);
    uint16_t set_port_info(uint8_t number, const PortInfo& wanted);
    void set_addresses(const PortInfo& wanted);
    [[nodiscard]] PortAttributes describe_end_port() const;
    PortInfo& end_info() { return ports_[end_port()].info; }

    NodeHardware& hardware_;
    NodeIdentity identity_;
    std::vector<NodePort> ports_;  // By number.
    GuidInfo guids_{};
    // SL-to-VL and arbitration tables, by attribute and modifier. There is one data VL, so they are only
    // kept.
    std::map<std::pair<uint16_t, uint32_t>, SmpData> lane_tables_;
    KeyViolations violations_;
    PortAttributes attributes_;
    std::vector<uint8_t> changed_ports_;
    bool must_reregister_ = false;
    Timer mkey_lease_;
};

}  // namespace ipath
