#include "ipath/fabric/switch_attributes.hpp"

namespace ipath {
namespace {

Duration head_of_queue_lifetime(uint8_t code) {
    // 0 is what a port has until a subnet manager says otherwise. OpenSM's choice stands in for it, and for
    // any time so short that an ordinary wait for the scheduler would pass for a frozen port.
    constexpr uint8_t shortest = 16;
    constexpr uint8_t longest = 19;
    return code > longest ? Duration::max() : 4096ns * (1U << std::max(code, shortest));
}

}  // namespace

PortRules rules_of(const NodePort& port) {
    const PortInfo& info = port.info;
    PortRules rules{.state = info.state(),
                    .mtu = info.neighbor_mtu(),
                    .checks_inbound = (info.vls_enforcement.low() & PortInfo::enforce_inbound_bit) != 0,
                    .checks_outbound = (info.vls_enforcement.low() & PortInfo::enforce_outbound_bit) != 0,
                    .head_of_queue_lifetime = head_of_queue_lifetime(info.head_of_queue_life())};
    std::ranges::copy_if(port.pkeys, std::back_inserter(rules.pkeys), is_valid);
    return rules;
}

uint16_t SwitchAttributes::serve(Smp& smp) {
    switch (smp.header.attribute.get()) {
    case SwitchInfo::id:
        return serve_switch_info(smp);
    case LinearForwardingBlock::id:
        return serve_linear_block(smp);
    case MulticastForwardingBlock::id:
        return serve_multicast_block(smp);
    default:
        return UMAD_STATUS_ATTR_NOT_SUPPORTED;
    }
}

uint16_t SwitchAttributes::serve_switch_info(Smp& smp) {
    const auto wanted = smp.get<SwitchInfo>();
    const bool refused = smp.is_set() && wanted.linear_top.get() >= Lid::first_multicast;
    if (smp.is_set() && !refused) {
        life_time_ = wanted.life_time_state_change >> SwitchInfo::life_time_shift;
        if ((wanted.life_time_state_change & SwitchInfo::port_state_change_bit) != 0)
            port_state_change_ = unreported_change_;
        if (wanted.linear_top.get() != crossbar_.tables().linear_top)
            crossbar_.change_tables(
                [&](ForwardingTables& tables) { tables.linear_top = wanted.linear_top.get(); });
    }
    if (!smp.is_set()) unreported_change_ = false;
    smp.put(SwitchInfo{
        .linear_capacity = raw(Lid::first_multicast),
        .multicast_capacity = ForwardingTables::multicast_capacity,
        .linear_top = crossbar_.tables().linear_top,
        .life_time_state_change = uint8_t(life_time_ << SwitchInfo::life_time_shift |
                                          (port_state_change_ ? SwitchInfo::port_state_change_bit : 0)),
        .partition_enforcement_capacity = NodePort::pkey_capacity,
        .capabilities = SwitchInfo::enforces_inbound_bit | SwitchInfo::enforces_outbound_bit});
    return refused ? UMAD_STATUS_INVALID_ATTR_VALUE : UMAD_STATUS_SUCCESS;
}

uint16_t SwitchAttributes::serve_linear_block(Smp& smp) {
    using Block = LinearForwardingBlock;
    const size_t first = size_t{smp.header.modifier.get()} * Block::size;
    if (first >= crossbar_.tables().linear.size()) return UMAD_STATUS_INVALID_ATTR_VALUE;
    if (smp.is_set())
        crossbar_.change_tables(
            [&](ForwardingTables& tables) { store(&tables.linear[first], smp.get<Block>()); });
    smp.put(load<Block>(&crossbar_.tables().linear[first]));
    return UMAD_STATUS_SUCCESS;
}

uint16_t SwitchAttributes::serve_multicast_block(Smp& smp) {
    using Block = MulticastForwardingBlock;
    constexpr uint32_t block_mask = 0x1ff;
    const uint32_t modifier = smp.header.modifier.get();
    const size_t first = (modifier & block_mask) * Block::size;
    const unsigned shift = (modifier >> Block::position_shift) * Block::ports_per_position;
    if (first >= ForwardingTables::multicast_capacity || shift > last_switch_port)
        return UMAD_STATUS_INVALID_ATTR_VALUE;

    auto block = smp.get<Block>();
    if (smp.is_set())
        crossbar_.change_tables([&](ForwardingTables& tables) {
            for (size_t i = 0; i < Block::size; ++i) {
                PortSet& ports = tables.multicast[first + i];
                ports = (ports & ~(PortSet{0xffff} << shift)) | PortSet{block.port_masks[i].get()} << shift;
            }
        });
    for (size_t i = 0; i < Block::size; ++i)
        block.port_masks[i] = uint16_t(crossbar_.tables().multicast[first + i] >> shift);
    smp.put(block);
    return UMAD_STATUS_SUCCESS;
}

}  // namespace ipath
