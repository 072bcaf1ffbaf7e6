#include "ipath/fabric/sm/administrator.hpp"

namespace ipath::sm {
namespace {

Mad reply(const Mad& request, uint16_t status, Bytes records = {}, size_t record_size = 0) {
    Mad mad = response_to(request, status);
    auto& sa = mad.as<SaMad>();
    sa.rmpp = {};
    sa.sm_key = 0;
    sa.record_stride = uint16_t(record_size / 8);
    sa.data = {};
    std::ranges::copy(records, sa.data.begin());
    if (request.header.method == UMAD_SA_METHOD_GET_TABLE)
        sa.rmpp = {.version = UMAD_RMPP_VERSION,
                   .type = RmppHeader::Type::data,
                   .time_flags = RmppHeader::no_response_time | RmppHeader::active_bit |
                                 RmppHeader::first_bit | RmppHeader::last_bit,
                   .segment = 1,
                   .length_or_window = uint32_t(SaMad::class_header_size + records.size())};
    return mad;
}

template <class Record>
Mad reply_with(const Mad& request, const std::vector<Record>& records) {
    const size_t size = records.size() * sizeof(Record);
    if (request.header.method != UMAD_SA_METHOD_GET_TABLE && records.size() != 1)
        return reply(request, sa_status(records.empty() ? UMAD_SA_STATUS_NO_RECORDS
                                                        : UMAD_SA_STATUS_TOO_MANY_RECORDS));
    if (size > UMAD_LEN_SA_DATA) return reply(request, sa_status(UMAD_SA_STATUS_NO_RESOURCES));
    return reply(request, UMAD_STATUS_SUCCESS, {reinterpret_cast<const uint8_t*>(records.data()), size},
                 sizeof(Record));
}

constexpr ClassPortInfo class_port_info{
    .base_version = UMAD_BASE_VERSION,
    .class_version = UMAD_SA_CLASS_VERSION,
    .capabilities = UMAD_SA_CAP_MASK_IS_UD_MCAST_SUP,
    .capabilities2_response_time =
        SaMad::send_only_full_member_capability << ClassPortInfo::capabilities2_shift | response_time_value};

}  // namespace

Administrator::Administrator(Port& port, const Subnet& subnet, MulticastGroups& groups)
    : subnet_{subnet},
      groups_{groups},
      agent_{port.open_agent({.management_class = UMAD_CLASS_SUBN_ADM,
                              .class_version = UMAD_SA_CLASS_VERSION,
                              .served_methods = {UMAD_METHOD_GET, UMAD_METHOD_SET, UMAD_SA_METHOD_GET_TABLE,
                                                 UMAD_SA_METHOD_DELETE},
                              .received = std::bind_front(&Administrator::hear, this)})} {}

void Administrator::hear(const Mad& request, const MadAddress& from) {
    // An acknowledgement of our one segment. Were that lost, the client would ask again.
    if (request.as<SaMad>().rmpp.is_active()) return;
    const Endpoint* asker = subnet_.find(from.lid);
    // A port that the sweep has yet to reach will ask again.
    agent_->send(asker != nullptr ? serve(request, *asker) : reply(request, UMAD_STATUS_BUSY), from);
}

Mad Administrator::serve(const Mad& request, const Endpoint& asker) {
    const auto& sa = request.as<SaMad>();
    const uint8_t method = request.header.method;
    const bool is_query = method == UMAD_METHOD_GET || method == UMAD_SA_METHOD_GET_TABLE;
    const uint16_t attribute = request.header.attribute.get();
    if (attribute == ClassPortInfo::id && method == UMAD_METHOD_GET)
        return reply_with(request, std::vector{class_port_info});
    if (attribute == PathRecord::id && is_query) return reply_with(request, find_paths(sa, asker));
    if (attribute != McMemberRecord::id) return reply(request, UMAD_STATUS_ATTR_NOT_SUPPORTED);
    return is_query ? reply_with(request, groups_.find(sa.get<McMemberRecord>(), sa.components.get()))
                    : change_membership(request, asker);
}

Mad Administrator::change_membership(const Mad& request, const Endpoint& asker) {
    constexpr uint64_t needed = UMAD_SA_MCM_COMP_MASK_PORT_GID | UMAD_SA_MCM_COMP_MASK_JOIN_STATE;
    const uint64_t components = request.as<SaMad>().components.get();
    auto asked = request.as<SaMad>().get<McMemberRecord>();
    if ((components & needed) != needed) return reply(request, sa_status(UMAD_SA_STATUS_INSUF_COMPS));
    if ((components & UMAD_SA_MCM_COMP_MASK_MGID) == 0) asked.mgid = {};
    if (const Endpoint* member = subnet_.find(asked.port_gid); member != &asker)
        return reply(request,
                     sa_status(member == nullptr ? UMAD_SA_STATUS_INVALID_GID : UMAD_SA_STATUS_REQ_DENIED));

    const auto result = request.header.method == UMAD_METHOD_SET ? groups_.join(asker, asked, components)
                                                                 : groups_.leave(asker, asked);
    return result ? reply_with(request, std::vector{*result}) : reply(request, sa_status(result.error()));
}

std::vector<PathRecord> Administrator::find_paths(const SaMad& request, const Endpoint& asker) const {
    const auto asked = request.get<PathRecord>();
    const uint64_t components = request.components.get();
    const auto has = [&](uint64_t component) { return (components & component) != 0; };

    const Endpoint* source = &asker;
    if (has(PathRecord::has_slid)) source = subnet_.find(asked.slid.get());
    if (has(PathRecord::has_sgid)) source = subnet_.find(asked.sgid);
    if (source == nullptr ||
        (has(PathRecord::has_pkey) && !same_partition(asked.pkey.get(), Pkey::default_full)))
        return {};

    std::vector<PathRecord> paths;
    for (const auto& [guid, target] : subnet_.endpoints) {
        if (has(PathRecord::has_dgid) && asked.dgid != Gid::of(guid)) continue;
        if (has(PathRecord::has_dlid) && asked.dlid.get() != target.lid) continue;
        const auto mtu = Wish{mtus, asked.mtu, components, PathRecord::has_mtu}.best_up_to(
            std::min(source->mtu, target.mtu));
        const auto rate = Wish{rates, asked.rate, components, PathRecord::has_rate}.best_up_to(
            lesser(rates, source->rate, target.rate));
        if (!mtu || !rate) continue;
        paths.push_back(
            {.service_id = has(PathRecord::has_service_id) ? asked.service_id.get() : 0,
             .dgid = Gid::of(guid),
             .sgid = Gid::of(source->guid),
             .dlid = target.lid,
             .slid = source->lid,
             .traffic_class = has(PathRecord::has_traffic_class) ? asked.traffic_class : uint8_t{0},
             .reversible_path_count = PathRecord::reversible_bit,
             .pkey = Pkey::default_full,
             .qos_class_sl = has(PathRecord::has_sl) ? asked.sl() : uint8_t{0},
             .mtu = Selected::exactly(*mtu),
             .rate = Selected::exactly(*rate),
             .packet_lifetime = Selected::exactly(packet_lifetime)});
    }
    return paths;
}

}  // namespace ipath::sm
