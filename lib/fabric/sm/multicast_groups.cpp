#include "ipath/fabric/sm/multicast_groups.hpp"

#include <algorithm>

namespace ipath::sm {
namespace {

using Refusal = tl::unexpected<unsigned>;

// RFC 4391, 4.1, with OpenSM's defaults.
constexpr Gid broadcast_mgid{{0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff}};
constexpr Qkey broadcast_qkey{0x0b1b};
constexpr Lid broadcast_lid = Lid::first_multicast;

constexpr uint8_t all_states = 0xf;
constexpr uint8_t receiving_states = UMAD_SA_MCM_JOIN_STATE_FULL_MEMBER | UMAD_SA_MCM_JOIN_STATE_NON_MEMBER;
constexpr uint8_t founding_states =
    UMAD_SA_MCM_JOIN_STATE_FULL_MEMBER | UMAD_SA_MCM_JOIN_STATE_SEND_ONLY_FULL_MEMBER;
constexpr uint64_t founding_components = UMAD_SA_MCM_COMP_MASK_QKEY | UMAD_SA_MCM_COMP_MASK_PKEY |
                                         UMAD_SA_MCM_COMP_MASK_SL | UMAD_SA_MCM_COMP_MASK_FLOW_LABEL |
                                         UMAD_SA_MCM_COMP_MASK_TCLASS;

Wish mtu_wish(const McMemberRecord& asked, uint64_t components) {
    return {mtus, asked.mtu, components, UMAD_SA_MCM_COMP_MASK_MTU};
}

Wish rate_wish(const McMemberRecord& asked, uint64_t components) {
    return {rates, asked.rate, components, UMAD_SA_MCM_COMP_MASK_RATE};
}

bool matches(const McMemberRecord& group, const McMemberRecord& asked, uint64_t components) {
    const auto agree = [&](uint64_t component, bool same) { return (components & component) == 0 || same; };
    return agree(UMAD_SA_MCM_COMP_MASK_QKEY, asked.qkey == group.qkey) &&
           agree(UMAD_SA_MCM_COMP_MASK_MLID, asked.mlid == group.mlid) &&
           agree(UMAD_SA_MCM_COMP_MASK_PKEY, same_partition(asked.pkey.get(), group.pkey.get())) &&
           agree(UMAD_SA_MCM_COMP_MASK_TCLASS, asked.traffic_class == group.traffic_class) &&
           agree(UMAD_SA_MCM_COMP_MASK_SL, asked.sl() == group.sl()) &&
           agree(UMAD_SA_MCM_COMP_MASK_FLOW_LABEL, asked.flow_label() == group.flow_label()) &&
           mtu_wish(asked, components).allows(group.mtu.value()) &&
           rate_wish(asked, components).allows(group.rate.value());
}

// For a request with no MGID: link-local scope, the signature of SA-assigned MGIDs, the prefix and the LID.
Gid assigned_mgid(Lid mlid) {
    Gid mgid{{0xff, 0x12, 0xa0, 0x1b}};
    store(&mgid.bytes[4], BigEndian{Gid::default_prefix});
    store(&mgid.bytes[14], BigEndian{mlid});
    return mgid;
}

McMemberRecord member_record(McMemberRecord group, const Gid& port, uint8_t join_state) {
    group.port_gid = port;
    group.scope_join_state.set_low(join_state);
    return group;
}

}  // namespace

MulticastGroups::MulticastGroups(ibv_mtu broadcast_mtu, size_t capacity, std::function<void(Lid)> changed)
    : broadcast_mtu_{broadcast_mtu}, capacity_{std::min(capacity, max_groups)}, changed_{std::move(changed)} {
    add({.mgid = broadcast_mgid,
         .qkey = broadcast_qkey,
         .mlid = broadcast_lid,
         .mtu = Selected::exactly(broadcast_mtu),
         .pkey = Pkey::default_full,
         .rate = Selected::exactly(IBV_RATE_10_GBPS),
         .packet_lifetime = Selected::exactly(packet_lifetime),
         .scope_join_state = {UMAD_SA_MCM_ADDR_SCOPE_LINK_LOCAL, 0}});
}

MulticastGroups::Group& MulticastGroups::add(const McMemberRecord& record) {
    last_lid_ = record.mlid.get();
    lids_[record.mgid] = last_lid_;
    return groups_[last_lid_] = {record};
}

MulticastGroups::Result MulticastGroups::plan_group(const Endpoint& port, McMemberRecord asked,
                                                    uint64_t components) const {
    if ((components & founding_components) != founding_components) return Refusal{UMAD_SA_STATUS_INSUF_COMPS};
    const auto mtu = mtu_wish(asked, components).best_up_to(port.mtu);
    const auto rate = rate_wish(asked, components).best_up_to(port.rate);
    const bool is_named = asked.mgid != Gid{};
    if ((asked.join_state() & founding_states) == 0 || !mtu || !rate ||
        (is_named && !asked.mgid.is_multicast()) || !same_partition(asked.pkey.get(), Pkey::default_full))
        return Refusal{UMAD_SA_STATUS_REQ_INVALID};
    if (groups_.size() >= capacity_) return Refusal{UMAD_SA_STATUS_NO_RESOURCES};

    // LIDs are taken in turn, so that one rests before it is reused.
    Lid mlid = last_lid_;
    do {
        mlid = Lid(raw(broadcast_lid) + (raw(mlid) - raw(broadcast_lid) + 1) % capacity_);
    } while (groups_.contains(mlid));

    if (!is_named) asked.mgid = assigned_mgid(mlid);
    if (lids_.contains(asked.mgid)) return Refusal{UMAD_SA_STATUS_NO_RESOURCES};
    if ((components & UMAD_SA_MCM_COMP_MASK_HOP_LIMIT) == 0) asked.hop_limit = 0;
    asked.port_gid = {};
    asked.mlid = mlid;
    asked.mtu = Selected::exactly(*mtu);
    asked.rate = Selected::exactly(*rate);
    asked.packet_lifetime = Selected::exactly(packet_lifetime);
    asked.scope_join_state = {asked.mgid.bytes[1] & 0xfU, 0};
    return asked;
}

MulticastGroups::Result MulticastGroups::join(const Endpoint& port, const McMemberRecord& asked,
                                              uint64_t components) {
    if (asked.join_state() == 0) return Refusal{UMAD_SA_STATUS_REQ_INVALID};
    Group* group = nullptr;
    if (const auto known = lids_.find(asked.mgid); known != lids_.end()) {
        group = &groups_.at(known->second);
        if (!matches(group->record, asked, components) ||
            is_below(mtus, port.mtu, group->record.mtu.value()) ||
            is_below(rates, port.rate, group->record.rate.value()))
            return Refusal{UMAD_SA_STATUS_REQ_INVALID};
    } else {
        const Result plan = plan_group(port, asked, components);
        if (!plan) return plan;
        group = &add(*plan);
    }
    const uint8_t join_state = group->join_states[port.guid] |= asked.join_state();
    changed_(group->record.mlid.get());
    return member_record(group->record, asked.port_gid, join_state);
}

MulticastGroups::Result MulticastGroups::leave(const Endpoint& port, const McMemberRecord& asked) {
    const auto known = lids_.find(asked.mgid);
    if (known == lids_.end()) return Refusal{UMAD_SA_STATUS_REQ_INVALID};
    Group& group = groups_.at(known->second);
    const auto member = group.join_states.find(port.guid);
    if (member == group.join_states.end() || (member->second & asked.join_state()) == 0)
        return Refusal{UMAD_SA_STATUS_REQ_INVALID};
    const McMemberRecord left =
        member_record(group.record, asked.port_gid, member->second & asked.join_state());
    withdraw(group, port.guid, asked.join_state());
    return left;
}

void MulticastGroups::remove_port(Guid guid) {
    for (auto next = groups_.begin(); next != groups_.end();) {
        Group& group = (next++)->second;
        if (group.join_states.contains(guid)) withdraw(group, guid, all_states);
    }
}

void MulticastGroups::withdraw(Group& group, Guid guid, uint8_t join_state) {
    if ((group.join_states[guid] &= ~join_state) == 0) group.join_states.erase(guid);
    const Lid mlid = group.record.mlid.get();
    const auto keeps_it = [](const auto& member) { return (member.second & founding_states) != 0; };
    if (mlid != broadcast_lid && std::ranges::none_of(group.join_states, keeps_it)) {
        lids_.erase(group.record.mgid);
        groups_.erase(mlid);
    }
    changed_(mlid);
}

bool MulticastGroups::fit_mtu(ibv_mtu least) {
    const Selected fitting = Selected::exactly(std::min(least, broadcast_mtu_));
    Group& broadcast = groups_.at(broadcast_lid);
    const uint8_t present = broadcast.record.mtu.value();
    if (broadcast.join_states.empty()) {
        broadcast.record.mtu = fitting;
        return false;
    }
    if (present <= fitting.value()) return false;
    // IPoIB's other groups were made in the broadcast group's image, and will be asked for in its new one.
    for (auto& [mlid, group] : groups_)
        if (group.record.mtu.value() == present) group.record.mtu = fitting;
    return true;
}

std::vector<McMemberRecord> MulticastGroups::find(const McMemberRecord& asked, uint64_t components) const {
    std::vector<McMemberRecord> found;
    for (const auto& [mlid, group] : groups_) {
        if ((components & UMAD_SA_MCM_COMP_MASK_MGID) != 0 && asked.mgid != group.record.mgid) continue;
        if (!matches(group.record, asked, components)) continue;
        if ((components & UMAD_SA_MCM_COMP_MASK_PORT_GID) == 0) {
            found.push_back(group.record);
        } else if (const auto member = group.join_states.find(asked.port_gid.guid());
                   member != group.join_states.end()) {
            found.push_back(member_record(group.record, asked.port_gid, member->second));
        }
    }
    return found;
}

std::vector<Guid> MulticastGroups::receivers(Lid mlid) const {
    std::vector<Guid> guids;
    if (const auto group = groups_.find(mlid); group != groups_.end())
        for (const auto& [guid, join_state] : group->second.join_states)
            if ((join_state & receiving_states) != 0) guids.push_back(guid);
    return guids;
}

}  // namespace ipath::sm
