#include "ipath/fabric/sm/master.hpp"

#include "ipath/core/log.hpp"

namespace ipath::sm {
namespace {

// We keep no secret, and OpenSM logs an error for a subnet manager whose SM_Key is not its own.
constexpr uint64_t opensm_default_key = 1;

}  // namespace

Master::Master(Port& port, MadRequester& smps, Subnet& subnet, ibv_mtu broadcast_mtu,
               std::optional<Switch> own_switch, std::function<void()> trapped)
    : port_{port},
      smps_{smps},
      subnet_{subnet},
      switch_{own_switch},
      trapped_{std::move(trapped)},
      groups_{broadcast_mtu, own_switch ? own_switch->multicast_capacity : MulticastGroups::max_groups,
              std::bind_front(&Master::write_multicast_block, this)},
      administrator_{std::in_place, port, subnet, groups_} {
    const std::array<uint8_t, 2> classes{UMAD_CLASS_SUBN_DIRECTED_ROUTE, UMAD_CLASS_SUBN_LID_ROUTED};
    for (size_t i = 0; i < classes.size(); ++i)
        agents_[i] = port.open_agent(
            {.management_class = classes[i],
             .class_version = Smp::class_version,
             .served_methods = {UMAD_METHOD_GET, UMAD_METHOD_TRAP},
             .received = [this, i](const Mad& mad, const MadAddress& from) { hear(*agents_[i], mad, from); },
             .is_subnet_manager = classes[i] == UMAD_CLASS_SUBN_LID_ROUTED});
}

Master::~Master() { subnet_.endpoints.clear(); }

bool Master::resign() {
    administrator_.reset();
    return std::exchange(agents_.back(), nullptr) != nullptr;
}

void Master::hear(MadAgent& agent, const Mad& request, const MadAddress& from) {
    Mad response = response_to(request);
    if (request.header.method == UMAD_METHOD_TRAP) {
        const uint16_t number = request.as<Smp>().get<Notice>().trap_number.get();
        if (number == UMAD_SM_LINK_STATE_CHANGED_TRAP || number == UMAD_SM_LOCAL_CHANGES_TRAP) trapped_();
    } else if (request.header.attribute.get() == SmInfo::id) {
        // Subnet managers find each other by directed route. We are about to give way to this one, and if it
        // took us for the master it would stand by until its polls had timed out.
        const SmState state = request.header.is_directed() ? SmState::not_active : SmState::master;
        response.as<Smp>().put(MarkedSmInfo{{.guid = port_.attributes().guid(),
                                             .key = opensm_default_key,
                                             .activity = ++activity_,
                                             .priority_state = {0, raw(state)}},
                                            MarkedSmInfo::our_mark});
    } else {
        response = response_to(request, UMAD_STATUS_ATTR_NOT_SUPPORTED);
    }
    agent.send(response, from);
}

bool Master::add(const Endpoint& endpoint) {
    if (!subnet_.endpoints.insert_or_assign(endpoint.guid, endpoint).second) return false;
    write_linear_block(endpoint.lid);
    if (!fit_groups()) return false;
    for (auto& [guid, other] : subnet_.endpoints) other.must_reregister = guid != endpoint.guid;
    return true;
}

void Master::remove_behind(uint8_t exit) {
    for (auto next = subnet_.endpoints.begin(); next != subnet_.endpoints.end();) {
        const Endpoint endpoint = (next++)->second;
        if (endpoint.exit != exit) continue;
        groups_.remove_port(endpoint.guid);
        subnet_.endpoints.erase(endpoint.guid);
        write_linear_block(endpoint.lid);
        fit_groups();
    }
}

bool Master::fit_groups() {
    ibv_mtu least = IBV_MTU_4096;
    for (const auto& [guid, endpoint] : subnet_.endpoints) least = std::min(least, endpoint.mtu);
    return groups_.fit_mtu(least);
}

void Master::write_linear_block(Lid lid) {
    if (!switch_) return;
    const size_t number = raw(lid) / LinearForwardingBlock::size;
    LinearForwardingBlock block{};
    for (size_t i = 0; i < block.ports.size(); ++i) {
        const Endpoint* endpoint = subnet_.find(Lid(number * LinearForwardingBlock::size + i));
        block.ports[i] = endpoint != nullptr ? endpoint->exit : LinearForwardingBlock::no_port;
    }
    write(number, block);
}

void Master::write_multicast_block(Lid mlid) {
    using Block = MulticastForwardingBlock;
    if (!switch_) return;
    const size_t number = (raw(mlid) - raw(Lid::first_multicast)) / Block::size;
    std::vector<Block> positions(switch_->port_count / Block::ports_per_position + 1);
    for (size_t i = 0; i < Block::size; ++i)
        for (const Guid guid : groups_.receivers(Lid(raw(Lid::first_multicast) + number * Block::size + i))) {
            const uint8_t exit = subnet_.endpoints.at(guid).exit;
            auto& mask = positions[exit / Block::ports_per_position].port_masks[i];
            mask = uint16_t(mask.get() | 1U << exit % Block::ports_per_position);
        }
    for (size_t position = 0; position < positions.size(); ++position)
        write(position << Block::position_shift | number, positions[position]);
}

// A newer write of a block replaces one that is still being repeated.
template <class Block>
void Master::write(uint32_t modifier, const Block& block) {
    Mad mad = make_directed_smp(UMAD_METHOD_SET, Block::id, modifier, {});
    mad.as<Smp>().put(block);
    writes_[{Block::id, modifier}] =
        smps_.ask(mad, {.lid = Lid::permissive, .qpn = Qpn::smi}, [this](const Mad* answer) {
            if (answer == nullptr || answer->header.outcome() != UMAD_STATUS_SUCCESS)
                log::warning("{}: the switch did not take a forwarding table from its subnet manager",
                             port_.name());
        });
}

}  // namespace ipath::sm
