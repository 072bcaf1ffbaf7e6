#include "ipath/rdmacm/kernel/translate.hpp"

#include <fmt/core.h>

#include "ipath/core/error.hpp"
#include "ipath/ipath_pmd/wire/sa.hpp"

namespace rdmacm::kernel {
namespace {

using ipath::load;
using ipath::store;
using ipath::inet::IpAddress;

std::vector<uint8_t> copy_of(const void* data, size_t size) {
    const auto* bytes = static_cast<const uint8_t*>(data);
    return {bytes, bytes + size};
}

}  // namespace

SocketAddress::SocketAddress(const Address& address) {
    const uint8_t* ip = address.ip.wire().data();
    if (address.ip.is_v4()) {
        store(&storage_, sockaddr_in{AF_INET, htobe16(address.port), load<in_addr>(ip)});
    } else {
        store(&storage_, sockaddr_in6{AF_INET6, htobe16(address.port), 0, load<in6_addr>(ip)});
    }
}

Address read_address(const sockaddr& address) {
    if (address.sa_family == AF_INET) {
        const auto v4 = load<sockaddr_in>(&address);
        return {IpAddress::from_v4(&v4.sin_addr), be16toh(v4.sin_port)};
    }
    if (address.sa_family != AF_INET6) return {};
    const auto v6 = load<sockaddr_in6>(&address);
    return {IpAddress::from_v6(&v6.sin6_addr), be16toh(v6.sin6_port)};
}

std::string link_of(const rdma_cm_id& id) {
    return fmt::format("verbs:{}/{}", ibv_get_device_name(id.verbs->device), id.port_num);
}

uint8_t size_of(ipath::Bytes private_data) {
    if (private_data.size() > UINT8_MAX)
        throw ipath::SetupError{fmt::format("{} bytes of private data", private_data.size()),
                                "no request or reply holds more than 255"};
    return uint8_t(private_data.size());
}

rdma_conn_param to_conn_param(const ConnParam& parameters) {
    return {.private_data = parameters.private_data.data(),
            .private_data_len = size_of(parameters.private_data),
            .responder_resources = parameters.responder_resources,
            .initiator_depth = parameters.initiator_depth,
            .flow_control = uint8_t(parameters.flow_control),
            .retry_count = parameters.retry_count,
            .rnr_retry_count = parameters.rnr_retry_count,
            .srq = uint8_t(parameters.srq),
            .qp_num = parameters.qp_num};
}

EventData read_event(const rdma_cm_event& event) {
    EventData data{event.event, event.status};
    if (event.id->qp_type != IBV_QPT_UD) {
        const rdma_conn_param& theirs = event.param.conn;
        data.conn = {.private_data = copy_of(theirs.private_data, theirs.private_data_len),
                     .responder_resources = theirs.responder_resources,
                     .initiator_depth = theirs.initiator_depth,
                     .flow_control = theirs.flow_control != 0,
                     .retry_count = theirs.retry_count,
                     .rnr_retry_count = theirs.rnr_retry_count,
                     .srq = theirs.srq != 0,
                     .qp_num = theirs.qp_num};
        return data;
    }
    const rdma_ud_param& service = event.param.ud;
    data.ud = {service.ah_attr, service.qp_num, service.qkey};
    if (data.is_about_a_group()) {
        data.group = *static_cast<const IpAddress*>(service.private_data);
    } else {
        data.conn.private_data = copy_of(service.private_data, service.private_data_len);
    }
    return data;
}

ibv_path_data to_path_data(const Path& path, uint64_t service_id) {
    using ipath::PathRecord;
    using ipath::Selected;
    const auto route = path.address.global.value_or(ipath::GlobalRoute{.hop_limit = 0});
    const PathRecord record{.service_id = service_id,
                            .dgid = path.dgid,
                            .sgid = path.sgid,
                            .dlid = path.address.dlid,
                            .slid = path.slid,
                            .raw_flow_label = route.flow_label,
                            .hop_limit = route.hop_limit,
                            .traffic_class = route.traffic_class,
                            .reversible_path_count = PathRecord::reversible_bit | 1,
                            .pkey = path.pkey,
                            .qos_class_sl = path.address.sl,
                            .mtu = Selected::exactly(path.mtu),
                            .rate = Selected::exactly(path.address.rate),
                            .packet_lifetime = Selected::exactly(path.packet_lifetime)};
    return {.flags = IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_BIDIRECTIONAL,
            .path = std::bit_cast<ibv_path_record>(record)};
}

}  // namespace rdmacm::kernel
