#pragma once

#include "ipath/rdmacm/ib_cm.hpp"

// Between the CM's messages and what its users say.
namespace rdmacm::ib_cm {

using ipath::Bytes;
using ipath::Guid;
using ipath::Mad;
using ipath::cm::Answered;
using ipath::cm::CommId;

// What every message of one exchange repeats.
struct Exchange {
    uint64_t transaction = 0;
    CommId local{};
    CommId remote{};

    // For an answer to `received`.
    static Exchange answering(const Mad& received);
};

// The ACK timeout for a path and a responder: at least the round trip plus the delay, IBA 12.7.34.
uint8_t ack_timeout(uint8_t packet_lifetime, uint8_t ack_delay);
ipath::Duration duration_of(uint8_t exponent);

Mad make_req(const Exchange& exchange, Guid ca_guid, const ConnectRequest& request);
Mad make_rep(const Exchange& exchange, Guid ca_guid, const Offer& offer);
Mad make_mra(const Exchange& exchange, Answered answered, uint8_t service_timeout);
Mad make_rej(const Exchange& exchange, Answered answered, RejectReason reason, Bytes information = {},
             Bytes private_data = {});
Mad make_rtu(const Exchange& exchange);
Mad make_dreq(const Exchange& exchange, ipath::Qpn remote_qpn);
Mad make_drep(const Exchange& exchange);
Mad make_sidr_req(CommId id, const LookupRequest& request);
Mad make_sidr_rep(const ipath::cm::SidrReq& request, const LookupReply& reply);

// The results point into the message.
ConnectRequest read_req(const ipath::cm::Req& req, const ipath::MadAddress& from);
Offer read_rep(const ipath::cm::Rep& rep);
LookupReply read_sidr_rep(const ipath::cm::SidrRep& rep);

}  // namespace rdmacm::ib_cm
