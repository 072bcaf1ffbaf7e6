#include "ipath/rdmacm/ib_cm/codec.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <infiniband/umad_cm.h>

#include "ipath/core/error.hpp"
#include "ipath/rdmacm/rate.hpp"

namespace rdmacm::ib_cm {
namespace {

using namespace ipath;  // NOLINT(google-build-using-namespace)

constexpr uint8_t longest_exponent = 31;
constexpr uint8_t rc_service = 0;
constexpr uint8_t uc_service = 1;

Mad blank(uint16_t attribute, const Exchange& exchange) {
    Mad mad{.header = {.base_version = UMAD_BASE_VERSION,
                       .management_class = UMAD_CLASS_CM,
                       .class_version = cm::class_version,
                       .method = UMAD_METHOD_SEND,
                       .transaction = exchange.transaction,
                       .attribute = attribute}};
    mad.as<cm::Ids>().local = exchange.local;
    mad.as<cm::Ids>().remote = exchange.remote;
    return mad;
}

void fill(MutableBytes field, Bytes private_data) {
    if (private_data.size() > field.size())
        throw SetupError{fmt::format("{} bytes of private data", private_data.size()),
                         fmt::format("this message holds {}", field.size())};
    std::ranges::copy(private_data, field.begin());
}

uint8_t three_bits(uint8_t count) { return std::min<uint8_t>(count, 7); }

cm::ReqPath write_path(const Path& path, uint8_t ack_delay) {
    const GlobalRoute global = path.address.global.value_or(GlobalRoute{});
    return {.local_lid = path.slid,
            .remote_lid = path.address.dlid,
            .local_gid = path.sgid,
            .remote_gid = path.dgid,
            .flow_label_rate = global.flow_label << 12 | (path.address.rate & 0x3fU),
            .traffic_class = global.traffic_class,
            .hop_limit = global.hop_limit,
            .sl_subnet_local = uint8_t(path.address.sl << 4 | uint8_t(global.hop_limit <= 1) << 3),
            .ack_timeout = uint8_t(ack_timeout(path.packet_lifetime, ack_delay) << 3)};
}

Path read_path(const cm::Req& req, const cm::ReqPath& theirs, const MadAddress& from) {
    const Lid dlid = theirs.local_lid.get();
    Path path{.address = {.dlid = dlid == Lid::permissive ? from.lid : dlid,
                          .sl = uint8_t(theirs.sl_subnet_local >> 4),
                          .rate = rate_of(theirs.flow_label_rate.get() & 0x3f)},
              .sgid = theirs.remote_gid,
              .dgid = theirs.local_gid,
              .slid = theirs.remote_lid.get(),
              .pkey = req.pkey.get(),
              // 6 and up are all reserved.
              .mtu = ibv_mtu(std::min(req.mtu_rnr_retries >> 4, IBV_MTU_4096 + 1)),
              .packet_lifetime = uint8_t(std::max(theirs.ack_timeout >> 3, 1) - 1)};
    // A REQ with no source LID came by RoCE, where every path is global.
    if (theirs.hop_limit > 1 || (from.lid == Lid::none && from.global))
        path.address.global = {path.sgid, path.dgid, theirs.flow_label_rate.get() >> 12, theirs.traffic_class,
                               theirs.hop_limit};
    return path;
}

}  // namespace

Exchange Exchange::answering(const Mad& received) {
    const auto& ids = received.as<cm::Ids>();
    const bool is_req = received.header.attribute.get() == UMAD_CM_ATTR_REQ;
    return {received.header.transaction.get(), is_req ? CommId::none : ids.remote.get(), ids.local.get()};
}

uint8_t ack_timeout(uint8_t packet_lifetime, uint8_t ack_delay) {
    const int round_trip = packet_lifetime + 1;
    // The sum of two powers of two, to the nearest.
    const int sum = std::max<int>(round_trip, ack_delay) + int(std::abs(round_trip - ack_delay) <= 1);
    return uint8_t(std::min<int>(sum, longest_exponent));
}

Duration duration_of(uint8_t exponent) {
    return Duration{int64_t{4096} << std::min(exponent, longest_exponent)};
}

Mad make_req(const Exchange& exchange, Guid ca_guid, const ConnectRequest& request) {
    Mad mad = blank(UMAD_CM_ATTR_REQ, exchange);
    auto& req = mad.as<cm::Req>();
    const Offer& offer = request.offer;
    const bool reliable = request.type == IBV_QPT_RC;
    const auto timeout = uint8_t(request.patience.response_timeout << 3);
    req.service_id = request.service_id;
    req.ca_guid = ca_guid;
    req.qpn = offer.qpn;
    req.responder_resources = offer.responder_resources;
    req.initiator_depth = offer.initiator_depth;
    req.remote_timeout_transport_flow =
        timeout | (reliable ? rc_service : uc_service) << 1 | uint8_t(offer.flow_control);
    req.starting_psn = offer.starting_psn;
    req.local_timeout_retries = timeout | three_bits(request.retries);
    req.pkey = request.path.pkey;
    req.mtu_rnr_retries = request.path.mtu << 4 | three_bits(offer.rnr_retries);
    req.cm_retries_srq = std::min<uint8_t>(request.patience.retries, 15) << 4 | uint8_t(offer.srq) << 3;
    req.primary = write_path(request.path, offer.ack_delay);
    if (request.alternate) req.alternate = write_path(*request.alternate, offer.ack_delay);
    fill(req.private_data, offer.private_data);
    return mad;
}

ConnectRequest read_req(const cm::Req& req, const MadAddress& from) {
    const uint8_t service = req.remote_timeout_transport_flow >> 1 & 3;
    ConnectRequest request{
        .service_id = req.service_id.get(),
        .path = read_path(req, req.primary, from),
        .type = service == rc_service   ? IBV_QPT_RC
                : service == uc_service ? IBV_QPT_UC
                                        : IBV_QPT_DRIVER,
        .retries = uint8_t(req.local_timeout_retries & 7),
        .patience = {uint8_t(req.local_timeout_retries >> 3), uint8_t(req.cm_retries_srq >> 4)},
        .offer = {.qpn = req.qpn.get(),
                  .starting_psn = req.starting_psn.get(),
                  .responder_resources = req.responder_resources,
                  .initiator_depth = req.initiator_depth,
                  .rnr_retries = uint8_t(req.mtu_rnr_retries & 7),
                  .ack_delay = 0,  // The path's ACK timeout includes it.
                  .flow_control = (req.remote_timeout_transport_flow & 1) != 0,
                  .srq = (req.cm_retries_srq & 8) != 0,
                  .private_data = req.private_data}};
    if (req.alternate.local_lid.get() != Lid::none) request.alternate = read_path(req, req.alternate, from);
    return request;
}

Mad make_rep(const Exchange& exchange, Guid ca_guid, const Offer& offer) {
    Mad mad = blank(UMAD_CM_ATTR_REP, exchange);
    auto& rep = mad.as<cm::Rep>();
    rep.qpn = offer.qpn;
    rep.starting_psn = offer.starting_psn;
    rep.responder_resources = offer.responder_resources;
    rep.initiator_depth = offer.initiator_depth;
    rep.ack_delay_failover_flow = offer.ack_delay << 3 | uint8_t(offer.flow_control);
    rep.rnr_retries_srq = three_bits(offer.rnr_retries) << 5 | uint8_t(offer.srq) << 4;
    rep.ca_guid = ca_guid;
    fill(rep.private_data, offer.private_data);
    return mad;
}

Offer read_rep(const cm::Rep& rep) {
    return {.qpn = rep.qpn.get(),
            .starting_psn = rep.starting_psn.get(),
            .responder_resources = rep.responder_resources,
            .initiator_depth = rep.initiator_depth,
            .rnr_retries = uint8_t(rep.rnr_retries_srq >> 5),
            .ack_delay = uint8_t(rep.ack_delay_failover_flow >> 3),
            .flow_control = (rep.ack_delay_failover_flow & 1) != 0,
            .srq = (rep.rnr_retries_srq & 0x10) != 0,
            .private_data = rep.private_data};
}

Mad make_mra(const Exchange& exchange, Answered answered, uint8_t service_timeout) {
    Mad mad = blank(UMAD_CM_ATTR_MRA, exchange);
    mad.as<cm::Mra>().answered = raw(answered) << 6;
    mad.as<cm::Mra>().service_timeout = service_timeout << 3;
    return mad;
}

Mad make_rej(const Exchange& exchange, Answered answered, RejectReason reason, Bytes information,
             Bytes private_data) {
    Mad mad = blank(UMAD_CM_ATTR_REJ, exchange);
    auto& rej = mad.as<cm::Rej>();
    rej.answered = raw(answered) << 6;
    rej.information_size = information.size() << 1;
    rej.reason = reason;
    fill(rej.information, information);
    fill(rej.private_data, private_data);
    return mad;
}

Mad make_rtu(const Exchange& exchange) { return blank(UMAD_CM_ATTR_RTU, exchange); }

Mad make_dreq(const Exchange& exchange, Qpn remote_qpn) {
    Mad mad = blank(UMAD_CM_ATTR_DREQ, exchange);
    mad.as<cm::Dreq>().remote_qpn = remote_qpn;
    return mad;
}

Mad make_drep(const Exchange& exchange) { return blank(UMAD_CM_ATTR_DREP, exchange); }

Mad make_sidr_req(CommId id, const LookupRequest& request) {
    Mad mad = blank(UMAD_CM_ATTR_SIDR_REQ, {raw(id), id});
    auto& req = mad.as<cm::SidrReq>();
    req.pkey = request.path.pkey;
    req.service_id = request.service_id;
    fill(req.private_data, request.private_data);
    return mad;
}

Mad make_sidr_rep(const cm::SidrReq& request, const LookupReply& reply) {
    Mad mad = blank(UMAD_CM_ATTR_SIDR_REP, {request.header.transaction.get(), request.request.get()});
    auto& rep = mad.as<cm::SidrRep>();
    rep.status = reply.status;
    rep.qpn = reply.qpn;
    rep.service_id = request.service_id;
    rep.qkey = reply.qkey;
    fill(rep.private_data, reply.private_data);
    return mad;
}

LookupReply read_sidr_rep(const cm::SidrRep& rep) {
    return {rep.status, rep.qpn.get(), rep.qkey.get(), rep.private_data};
}

}  // namespace rdmacm::ib_cm
