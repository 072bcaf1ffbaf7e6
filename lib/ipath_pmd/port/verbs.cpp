#include "ipath/ipath_pmd/port/verbs.hpp"

#include <fmt/core.h>

#include "ipath/core/error.hpp"
#include "ipath/ipath_pmd/port/connected_channel.hpp"
#include "ipath/ipath_pmd/wire/roce.hpp"

namespace ipath {
namespace {

SetupError no_transport(const Port& port) {
    return SetupError{port.name() + " carries only datagrams", "use another link", EOPNOTSUPP};
}

}  // namespace

std::unique_ptr<ConnectedChannel> Port::open_connected(const ConnectedOptions&) { throw no_transport(*this); }
std::unique_ptr<ProtectionDomain> Port::open_domain() { throw no_transport(*this); }
std::unique_ptr<VerbsQueue> Port::open_queue() { throw no_transport(*this); }

void ConnectedOptions::validate() const {
    constexpr uint32_t largest_backlog = 4096;
    if (max_message < sizeof(PayloadTag) || max_message > largest_message)
        throw SetupError{fmt::format("messages of up to {} bytes", max_message),
                         fmt::format("use {} to {}", sizeof(PayloadTag), largest_message)};
    if (backlog == 0 || backlog > largest_backlog)
        throw SetupError{fmt::format("a backlog of {} packets", backlog),
                         fmt::format("use 1 to {}", largest_backlog)};
}

void bring_up(QueuePairControl& qp, ibv_qp_type type, const QueuePairSettings& settings, ibv_qp_state until) {
    ibv_qp_attr attributes{.path_mtu = settings.mtu,
                           .qkey = raw(settings.qkey),
                           .rq_psn = settings.receive_psn.value(),
                           .sq_psn = settings.send_psn.value(),
                           .dest_qp_num = raw(settings.remote_qpn),
                           .qp_access_flags = settings.access,
                           .ah_attr = settings.address,
                           .pkey_index = settings.pkey_index,
                           .max_rd_atomic = settings.rd_atomic,
                           .max_dest_rd_atomic = settings.rd_atomic,
                           .min_rnr_timer = settings.min_rnr_timer,
                           .port_num = 1,
                           .timeout = settings.timeout,
                           .retry_cnt = settings.retry_cnt,
                           .rnr_retry = settings.rnr_retry};
    const auto step = [&](ibv_qp_state state, int mask, int if_connected, int if_reliable) {
        if (type != IBV_QPT_UD) mask |= if_connected;
        if (type == IBV_QPT_RC) mask |= if_reliable;
        attributes.qp_state = state;
        if (state <= until) qp.modify(attributes, IBV_QP_STATE | mask);
    };
    step(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | (type == IBV_QPT_UD ? IBV_QP_QKEY : 0),
         IBV_QP_ACCESS_FLAGS, 0);
    step(IBV_QPS_RTR, 0, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
         IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    step(IBV_QPS_RTS, IBV_QP_SQ_PSN, 0,
         IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

ibv_ah_attr to_ah_attr(const AddressVector& path, const PortAttributes& port) {
    ibv_ah_attr attributes{.dlid = raw(path.dlid),
                           .sl = path.sl,
                           .src_path_bits = path.source_path_bits,
                           .static_rate = uint8_t(path.rate),
                           .is_global = uint8_t(path.global.has_value()),
                           .port_num = 1};
    if (const auto& global = path.global) {
        // On InfiniBand the prefix may be the subnet's or the link-local one, and unused entries have GUID 0.
        const auto source = std::ranges::find_if(port.gids, [&](const Gid& gid) {
            return port.is_roce ? gid == global->sgid
                                : gid.guid() == global->sgid.guid() && gid.guid() != Guid::none;
        });
        attributes.grh = {.dgid = load<ibv_gid>(&global->dgid),
                          .flow_label = global->flow_label,
                          .sgid_index = uint8_t(source == port.gids.end() ? 0 : source - port.gids.begin()),
                          .hop_limit = global->hop_limit,
                          .traffic_class = global->traffic_class};
    }
    return attributes;
}

NetworkHeader network_header_of(const Grh& grh, const PortAttributes& port) {
    NetworkHeader header{};
    if (!port.is_roce) {
        store(header.data(), grh);
    } else if (roce::address_of(grh.dgid).is_v4()) {
        store(&header[sizeof header - sizeof(inet::Ipv4Header)], roce::ipv4_header_for(grh));
    } else {
        store(header.data(), roce::ipv6_header_for(grh));
    }
    return header;
}

ibv_ah_attr reply_address(const ibv_wc& received, const NetworkHeader& header, const PortAttributes& port) {
    AddressVector path{Lid{received.slid}, received.sl, received.dlid_path_bits};
    if ((received.wc_flags & IBV_WC_GRH) != 0) {
        // An adapter leaves the bytes before an IPv4 header undefined, so that header is known by its
        // checksum.
        const Bytes tail = Bytes{header}.last(sizeof(inet::Ipv4Header));
        const bool is_v4 = port.is_roce && tail[0] == roce::plain_ipv4 && inet::internet_checksum(tail) == 0;
        const Grh grh = is_v4 ? roce::grh_for(load<inet::Ipv4Header>(tail.data())) : load<Grh>(header.data());
        // A group cannot be a source, so the answer comes from the port's first GID of the sender's family.
        const auto own = std::ranges::find_if(port.gids, [&](const Gid& gid) {
            return port.owns(grh.dgid) ? gid == grh.dgid : roce::address_of(gid).is_v4() == is_v4;
        });
        path.global = {own == port.gids.end() ? Gid{} : *own, grh.sgid, grh.flow_label(), grh.traffic_class(),
                       0xff};
    }
    return to_ah_attr(path, port);
}

}  // namespace ipath
