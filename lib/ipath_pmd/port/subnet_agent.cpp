#include "ipath/ipath_pmd/port/subnet_agent.hpp"

namespace ipath {
namespace {

constexpr uint16_t success = UMAD_STATUS_SUCCESS;
constexpr uint16_t bad_value = UMAD_STATUS_INVALID_ATTR_VALUE;

// A software link has no rate. It shows 4X QDR, which is enough for the groups that sites usually set up.
constexpr uint8_t width_4x = 2;
constexpr uint8_t widths_1x_4x = 3;
constexpr uint8_t speed_qdr = 4;
constexpr uint8_t speeds_to_qdr = 7;
constexpr uint8_t only_vl0 = 1;
constexpr uint8_t arbitration_entries = 8;
constexpr uint8_t mkey_protection_bits = 0xc0;

template <class Attribute>
uint16_t serve_constant(Smp& smp, const Attribute& value) {
    smp.put(value);
    return smp.is_set() ? uint16_t{UMAD_STATUS_ATTR_NOT_SUPPORTED} : success;
}

PortInfo initial_port_info() {
    return {.width_enabled = widths_1x_4x,
            .width_supported = widths_1x_4x,
            .width_active = width_4x,
            .speed_supported_state = {speeds_to_qdr, IBV_PORT_DOWN},
            .physical_state_down_default = {raw(PhysicalState::polling), raw(PhysicalState::polling)},
            .speed_active_enabled = {speed_qdr, speeds_to_qdr},
            .neighbor_mtu_sm_sl = {IBV_MTU_4096, 0},
            .vl_capacity_init_type = {only_vl0, 0},
            .vl_arbitration_high_capacity = arbitration_entries,
            .vl_arbitration_low_capacity = arbitration_entries,
            .init_reply_mtu_capacity = {0, IBV_MTU_4096},
            .vls_enforcement = {only_vl0, 0}};
}

// Starts a port's state machine afresh, IBA 7.2.7: Initialize if it has a link and is enabled, else Down.
void train(NodePort& port, bool enabled) {
    const bool up = enabled && port.has_link;
    if (!up && port.info.state() != IBV_PORT_DOWN) ++port.link_downs;
    const PhysicalState without_link = enabled ? PhysicalState::polling : PhysicalState::disabled;
    port.info.physical_state_down_default.set_high(raw(up ? PhysicalState::link_up : without_link));
    port.info.speed_supported_state.set_low(up ? IBV_PORT_INIT : IBV_PORT_DOWN);
}

bool is_enabled(const NodePort& port) { return port.info.physical_state() != PhysicalState::disabled; }

uint16_t move_state(NodePort& port, const PortInfo& wanted) {
    const PhysicalState physical = wanted.physical_state();
    const ibv_port_state state = wanted.state();
    if (physical > PhysicalState::disabled) return bad_value;
    if (physical != PhysicalState::no_change) {
        train(port, physical != PhysicalState::disabled);
    } else if (state == IBV_PORT_DOWN) {
        train(port, is_enabled(port));
    } else if ((state == IBV_PORT_ARMED || state == IBV_PORT_ACTIVE) && state == port.info.state() + 1) {
        port.info.speed_supported_state.set_low(state);
    } else if (state != IBV_PORT_NOP) {
        return bad_value;
    }
    return success;
}

uint16_t saturated(const std::atomic<uint32_t>& count) { return uint16_t(std::min(count.load(), 0xffffU)); }

}  // namespace

SubnetAgent::SubnetAgent(ControlLoop& loop, NodeHardware& hardware, NodeIdentity identity)
    : hardware_{hardware},
      identity_{std::move(identity)},
      ports_(identity_.port_count + 1, NodePort{initial_port_info()}),
      mkey_lease_{loop, [this] { end_info().mkey_protection_lmc &= ~mkey_protection_bits; }} {
    guids_.guids[0] = identity_.guid;
    PortInfo& end = end_info();
    end.gid_prefix = Gid::default_prefix;
    end.capabilities = IBV_PORT_TRAP_SUP | IBV_PORT_SL_MAP_SUP | IBV_PORT_SYS_IMAGE_GUID_SUP |
                       IBV_PORT_CAP_MASK_NOTICE_SUP | IBV_PORT_CLIENT_REG_SUP |
                       (is_switch() ? 0 : IBV_PORT_CM_SUP);
    end.guid_capacity = guids_.guids.size();
    end.response_time = response_time_value;
    if (is_switch()) {
        ports_[0].has_link = true;
        train(ports_[0], true);
    }
    attributes_ = describe_end_port();
}

std::optional<uint8_t> SubnetAgent::port_named(uint32_t number, uint8_t entry) const {
    if (number > identity_.port_count) return std::nullopt;
    return number == 0 && !is_switch() ? entry : number;
}

void SubnetAgent::set_link(uint8_t number, std::optional<ibv_mtu> max_mtu) {
    NodePort& port = ports_.at(number);
    port.has_link = max_mtu.has_value();
    if (max_mtu) {
        port.info.init_reply_mtu_capacity.set_low(*max_mtu);
        port.info.neighbor_mtu_sm_sl.set_high(*max_mtu);
    }
    train(port, is_enabled(port));
    if (port.has_link && !identity_.roce_gids.empty())
        port.info.speed_supported_state.set_low(IBV_PORT_ACTIVE);
    changed_ports_.push_back(number);
}

void SubnetAgent::show_subnet_manager(bool present) {
    const uint32_t others = end_info().capabilities.get() & ~IBV_PORT_SM;
    end_info().capabilities = present ? others | IBV_PORT_SM : others;
}

bool SubnetAgent::admits(const Smp& request) {
    PortInfo& end = end_info();
    if (end.mkey.get() == 0 || end.mkey == request.mkey) {
        mkey_lease_.cancel();
        return true;
    }
    if (!request.is_set() && end.mkey_protection() < 2) return true;
    if (end.mkey_violations.get() < 0xffff) end.mkey_violations = uint16_t(end.mkey_violations.get() + 1);
    if (end.mkey_lease_seconds.get() != 0 && !mkey_lease_.pending())
        mkey_lease_.start(std::chrono::seconds{end.mkey_lease_seconds.get()});
    return false;
}

Mad SubnetAgent::serve(const Mad& request, uint8_t entry) {
    if (request.header.class_version != Smp::class_version)
        return response_to(request, UMAD_STATUS_BAD_VERSION);
    Mad mad = request;
    const uint16_t status = serve_attribute(mad.as<Smp>(), entry);
    return response_to(mad, status);
}

uint16_t SubnetAgent::serve_attribute(Smp& smp, uint8_t entry) {
    const uint32_t modifier = smp.header.modifier.get();
    switch (smp.header.attribute.get()) {
    case NodeDescription::id: {
        NodeDescription description{};
        identity_.description.copy(description.text.data(), description.text.size() - 1);
        return serve_constant(smp, description);
    }
    case NodeInfo::id:
        return serve_constant(smp, NodeInfo{.base_version = UMAD_BASE_VERSION,
                                            .class_version = Smp::class_version,
                                            .type = identity_.type,
                                            .port_count = identity_.port_count,
                                            .system_guid = identity_.guid,
                                            .node_guid = identity_.guid,
                                            .port_guid = identity_.guid,
                                            .partition_capacity = NodePort::pkey_capacity,
                                            .local_port = entry});
    case PortInfo::id:
        return serve_port_info(smp, entry);
    case GuidInfo::id:
        return serve_guids(smp);
    case PkeyBlock::id:
        return serve_pkeys(smp);
    case SlToVlTable::id:
        if (!is_switch()) return serve_lane_table(smp, 0);
        if (!port_named(modifier >> 8, entry) || !port_named(modifier & 0xff, entry)) return bad_value;
        return serve_lane_table(smp, modifier);
    case VlArbitrationBlock::id:
        if (modifier >> 16 < 1 || modifier >> 16 > 4 || !port_named(modifier & 0xffff, entry))
            return bad_value;
        return serve_lane_table(smp, is_switch() ? modifier : modifier >> 16);
    default:
        return hardware_.serve_attribute(smp);
    }
}

uint16_t SubnetAgent::serve_lane_table(Smp& smp, uint32_t key) {
    SmpData& table = lane_tables_[{smp.header.attribute.get(), key}];
    if (smp.is_set()) table = smp.data;
    smp.data = table;
    return success;
}

uint16_t SubnetAgent::serve_guids(Smp& smp) {
    if (smp.header.modifier.get() != 0) return bad_value;
    if (smp.is_set()) guids_ = smp.get<GuidInfo>();
    guids_.guids[0] = identity_.guid;
    smp.put(guids_);
    return success;
}

uint16_t SubnetAgent::serve_pkeys(Smp& smp) {
    const uint32_t modifier = smp.header.modifier.get();
    const auto number = port_named(is_switch() ? modifier >> 16 : 0, end_port());
    const size_t first = (modifier & 0xffff) * PkeyBlock::size;
    if (!number || first >= NodePort::pkey_capacity) return bad_value;

    auto block = smp.get<PkeyBlock>();
    const auto table = std::span{ports_[*number].pkeys}.subspan(first, PkeyBlock::size);
    if (smp.is_set()) {
        std::ranges::transform(block.pkeys, table.begin(), &BigEndian<Pkey>::get);
        changed_ports_.push_back(*number);
    }
    std::copy(table.begin(), table.end(), block.pkeys.begin());
    smp.put(block);
    return success;
}

uint16_t SubnetAgent::serve_port_info(Smp& smp, uint8_t entry) {
    // The top bit only says that the SM knows of extended speeds.
    const auto number = port_named(smp.header.modifier.get() & 0x7fff'ffff, entry);
    if (!number) return bad_value;
    const bool knows_mkey = smp.mkey == end_info().mkey;
    const uint16_t status = smp.is_set() ? set_port_info(*number, smp.get<PortInfo>()) : success;

    PortInfo info = ports_[*number].info;
    info.local_port = entry;
    if (!smp.is_set() && !knows_mkey && info.mkey_protection() > 0) info.mkey = 0;
    if (*number == end_port()) {
        info.pkey_violations = saturated(violations_.pkey);
        info.qkey_violations = saturated(violations_.qkey);
        if (must_reregister_) info.reregister_subnet_timeout |= PortInfo::client_reregister_bit;
    }
    smp.put(info);
    return status;
}

uint16_t SubnetAgent::set_port_info(uint8_t number, const PortInfo& wanted) {
    NodePort& port = ports_[number];
    PortInfo& info = port.info;
    const bool is_physical = number != 0;
    if (number == end_port() &&
        (wanted.lid.get() >= Lid::first_multicast || wanted.sm_lid.get() >= Lid::first_multicast))
        return bad_value;
    if (is_physical && (wanted.neighbor_mtu() < IBV_MTU_256 || wanted.neighbor_mtu() > info.mtu_capacity() ||
                        wanted.vls_enforcement.high() > only_vl0))
        return bad_value;

    changed_ports_.push_back(number);
    if (number == end_port()) set_addresses(wanted);
    if (!is_physical) {
        info.speed_supported_state.set_low(info.lid.get() == Lid::none ? IBV_PORT_INIT : IBV_PORT_ACTIVE);
        return success;
    }
    info.neighbor_mtu_sm_sl.set_high(wanted.neighbor_mtu());
    info.vl_high_limit = wanted.vl_high_limit;
    info.error_thresholds = wanted.error_thresholds;
    if (is_switch()) {
        info.stall_count_head_life = wanted.stall_count_head_life;
        info.vls_enforcement.set_low(wanted.vls_enforcement.low());
    }
    return move_state(port, wanted);
}

void SubnetAgent::set_addresses(const PortInfo& wanted) {
    PortInfo& info = end_info();
    info.mkey = wanted.mkey;
    info.mkey_lease_seconds = wanted.mkey_lease_seconds;
    info.mkey_protection_lmc = (wanted.mkey_protection_lmc & mkey_protection_bits) | wanted.lmc();
    info.gid_prefix = wanted.gid_prefix;
    info.lid = wanted.lid;
    info.sm_lid = wanted.sm_lid;
    info.neighbor_mtu_sm_sl.set_low(wanted.sm_sl());
    info.init_reply_mtu_capacity.set_high(wanted.init_reply_mtu_capacity.high());
    info.reregister_subnet_timeout = wanted.subnet_timeout();
    must_reregister_ = (wanted.reregister_subnet_timeout & PortInfo::client_reregister_bit) != 0;
    // The violation counters can only be cleared.
    if (wanted.mkey_violations.get() == 0) info.mkey_violations = 0;
    if (wanted.pkey_violations.get() == 0) violations_.pkey = 0;
    if (wanted.qkey_violations.get() == 0) violations_.qkey = 0;
}

PortAttributes SubnetAgent::describe_end_port() const {
    const auto& [info, pkeys, has_link, link_downs] = ports_[end_port()];
    PortAttributes attributes{.state = info.state(),
                              .node_guid = identity_.guid,
                              .lid = info.lid.get(),
                              .lmc = info.lmc(),
                              .sm_lid = info.sm_lid.get(),
                              .sm_sl = info.sm_sl(),
                              .subnet_timeout = info.subnet_timeout(),
                              .max_mtu = info.mtu_capacity(),
                              .active_mtu = info.neighbor_mtu(),
                              .rate = info.rate(),
                              .gids = identity_.roce_gids,
                              .pkeys = {pkeys.begin(), pkeys.end()},
                              .is_roce = !identity_.roce_gids.empty()};
    if (attributes.is_roce) return attributes;
    for (const auto& guid : guids_.guids)
        attributes.gids.push_back(Gid::of(guid.get(), info.gid_prefix.get()));
    return attributes;
}

void SubnetAgent::publish() {
    const PortAttributes old = std::exchange(attributes_, describe_end_port());
    const PortAttributes& now = attributes_;
    // No event is meant for a new MTU, but like a new SM it calls for paths and groups to be fetched again.
    const bool mtu_changed = old.state == IBV_PORT_ACTIVE && old.active_mtu != now.active_mtu;
    const std::array<std::pair<bool, PortEvent>, 6> events{{
        {old.lid != now.lid || old.lmc != now.lmc, PortEvent::lid_change},
        {old.gids != now.gids, PortEvent::gid_change},
        {old.pkeys != now.pkeys, PortEvent::pkey_change},
        {old.sm_lid != now.sm_lid || old.sm_sl != now.sm_sl, PortEvent::sm_change},
        {std::exchange(must_reregister_, false) || mtu_changed, PortEvent::client_reregister},
        {old.state != now.state, now.state == IBV_PORT_ACTIVE ? PortEvent::active : PortEvent::down},
    }};
    for (const uint8_t number : std::exchange(changed_ports_, {})) hardware_.port_changed(number);
    for (const auto& [happened, event] : events)
        if (happened) hardware_.announce(event);
}

}  // namespace ipath
