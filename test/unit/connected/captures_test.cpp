#include "support/captures.hpp"

#include <map>
#include <set>
#include <sstream>

#include <infiniband/umad_cm.h>

#include "ipath/ipoib/connected/greeting.hpp"
#include "ipath/rdmacm/ib_cm/codec.hpp"

namespace ipath::test {
namespace {

// By tshark's names for them, less "infiniband.cm.".
using Fields = std::map<std::string, std::string>;

std::string text(uint64_t number) { return std::to_string(number); }
std::string text(const Gid& gid) { return to_string(inet::IpAddress::from_v6(&gid)); }
std::string text(Bytes bytes) {
    std::string digits;
    for (const uint8_t byte : bytes) digits += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    return digits;
}

Fields fields_of(const cm::Req& req) {
    const rdmacm::ConnectRequest request = rdmacm::ib_cm::read_req(req, {});
    const auto& [path, offer] = std::tie(request.path, request.offer);
    Fields fields{{"req", text(raw(req.ids.local.get()))},
                  {"req.localcaguid", text(raw(req.ca_guid.get()))},
                  {"req.localqpn", text(raw(offer.qpn))},
                  {"req.responderres", text(offer.responder_resources)},
                  {"req.initdepth", text(offer.initiator_depth)},
                  {"req.transpsvctype", text(request.type == IBV_QPT_RC ? 0 : 1)},
                  {"req.e2eflowctrl", text(uint8_t{offer.flow_control})},
                  {"req.startpsn", text(offer.starting_psn.value())},
                  {"req.localresptout", text(request.patience.response_timeout)},
                  {"req.retrcount", text(request.retries)},
                  {"req.pkey", text(raw(path.pkey))},
                  {"req.pppmtu", text(path.mtu)},
                  {"req.rnrretrcount", text(offer.rnr_retries)},
                  {"req.maxcmretr", text(request.patience.retries)},
                  {"req.srq", text(uint8_t{offer.srq})},
                  {"req.prim_locallid", text(raw(path.address.dlid))},
                  {"req.prim_remotelid", text(raw(path.slid))},
                  {"req.prim_localgid", text(path.dgid)},
                  {"req.prim_remotegid", text(path.sgid)},
                  {"req.prim_sl", text(path.address.sl)},
                  {"req.prim_localacktout", text(path.packet_lifetime + 1)}};
    // It takes an RDMA CM service apart.
    if (request.service_id >> 24 == 1) {
        fields["req.serviceid.dport"] = text(request.service_id & 0xffff);
    } else {
        fields["req.serviceid"] = text(request.service_id);
        fields["req.private"] = text(offer.private_data);
    }
    return fields;
}

Fields fields_of(const cm::Rep& rep) {
    const rdmacm::Offer offer = rdmacm::ib_cm::read_rep(rep);
    return {{"rep", text(raw(rep.ids.local.get()))},
            {"rep.remotecommid", text(raw(rep.ids.remote.get()))},
            {"rep.localqpn", text(raw(offer.qpn))},
            {"rep.startpsn", text(offer.starting_psn.value())},
            {"rep.respres", text(offer.responder_resources)},
            {"rep.initdepth", text(offer.initiator_depth)},
            {"rep.tgtackdelay", text(offer.ack_delay)},
            {"rep.e2eflowctrl", text(uint8_t{offer.flow_control})},
            {"rep.rnrretrcount", text(offer.rnr_retries)},
            {"rep.srq", text(uint8_t{offer.srq})},
            {"rep.localcaguid", text(raw(rep.ca_guid.get()))},
            {"rep.private", text(offer.private_data)}};
}

Fields fields_of(const Mad& mad) {
    const auto with_ids = [&ids = mad.as<cm::Ids>()](const std::string& message, Fields more = {}) {
        more[message + ".localcommid"] = text(raw(ids.local.get()));
        more[message + ".remotecommid"] = text(raw(ids.remote.get()));
        return more;
    };
    const auto& rej = mad.as<cm::Rej>();
    switch (mad.header.attribute.get()) {
    case UMAD_CM_ATTR_REQ:
        return fields_of(mad.as<cm::Req>());
    case UMAD_CM_ATTR_REP:
        return fields_of(mad.as<cm::Rep>());
    case UMAD_CM_ATTR_RTU:
        return with_ids("rtu");
    case UMAD_CM_ATTR_REJ:
        return with_ids(
            "rej", {{"rej.msgrej", text(rej.answered >> 6)}, {"rej.reason", text(raw(rej.reason.get()))}});
    case UMAD_CM_ATTR_DREQ:
        return with_ids("dreq", {{"req.remoteqpneecn", text(raw(mad.as<cm::Dreq>().remote_qpn.get()))}});
    case UMAD_CM_ATTR_DREP:
        return with_ids("drsp");
    default:
        return {};  // It has no dissector for SIDR.
    }
}

// By frame number.
std::map<size_t, Mad> cm_messages_in(const std::string& capture) {
    std::map<size_t, Mad> messages;
    size_t number = 0;
    for (const CapturedFrame& frame : read_capture(capture)) {
        ++number;
        const auto packet = parse_packet(frame.packet());
        if (!packet || packet->bth.dest_qp.get() != Qpn::gsi) continue;
        const Mad mad = load<Mad>(packet->payload.data());
        if (mad.header.management_class == UMAD_CLASS_CM) messages[number] = mad;
    }
    return messages;
}

std::map<size_t, Fields> ask_tshark(const std::string& capture, const Fields& wanted) {
    std::string command =
        "tshark -n --disable-protocol infiniband_sdp -Y infiniband.mad.mgmtclass==7 -T fields";
    command += " -r '" + capture_path(capture) + "' -e frame.number";
    for (const auto& [name, unused] : wanted) command += " -e infiniband.cm." + name;
    // NOLINTNEXTLINE(cert-env33-c)
    const std::unique_ptr<FILE, int (*)(FILE*)> output{popen(command.c_str(), "r"), pclose};

    std::map<size_t, Fields> frames;
    for (std::array<char, 4096> line{}; fgets(line.data(), line.size(), output.get()) != nullptr;) {
        std::istringstream cells{std::string{line.data(), strcspn(line.data(), "\n")}};
        std::string cell;
        std::getline(cells, cell, '\t');
        Fields& fields = frames[std::stoul(cell)];
        for (const auto& [name, unused] : wanted)
            if (std::getline(cells, cell, '\t') && !cell.empty())
                fields[name] = cell.starts_with("0x") ? text(std::stoull(cell, nullptr, 16)) : cell;
    }
    return frames;
}

struct CmCaptures : CaptureTest {};

TEST_F(CmCaptures, DecodeToWhatTsharkShows) {
    std::vector<std::string> captures = captures_in("ib");
    captures.emplace_back("public/infiniband.pcap");
    std::set<uint16_t> kinds;
    for (const std::string& capture : captures) {
        const auto messages = cm_messages_in(capture);
        Fields all;
        for (const auto& [number, mad] : messages) all.merge(fields_of(mad));
        if (all.empty()) continue;
        auto shown = ask_tshark(capture, all);
        ASSERT_EQ(shown.size(), messages.size()) << capture;
        for (const auto& [number, mad] : messages)
            for (const auto& [name, value] : fields_of(mad)) {
                EXPECT_EQ(value, shown[number][name]) << capture << ", frame " << number << ", " << name;
                kinds.insert(mad.header.attribute.get());
            }
    }
    EXPECT_EQ(kinds, (std::set<uint16_t>{UMAD_CM_ATTR_REQ, UMAD_CM_ATTR_REJ, UMAD_CM_ATTR_REP,
                                         UMAD_CM_ATTR_RTU, UMAD_CM_ATTR_DREQ, UMAD_CM_ATTR_DREP}));
}

TEST_F(CmCaptures, ARequestNamesTheQpThatItsReplyGreetsFrom) {
    using ipoib::connected::Greeting;
    for (const char* capture : {"ib/ipoib-cm.pcap", "public/infiniband.pcap"}) {
        std::map<cm::CommId, uint64_t> services;
        size_t replies = 0;
        for (const auto& [number, mad] : cm_messages_in(capture)) {
            const auto& ids = mad.as<cm::Ids>();
            if (mad.header.attribute.get() == UMAD_CM_ATTR_REQ)
                services[ids.local.get()] = mad.as<cm::Req>().service_id.get();
            if (mad.header.attribute.get() != UMAD_CM_ATTR_REP) continue;
            const Greeting greeting = Greeting::in(rdmacm::ib_cm::read_rep(mad.as<cm::Rep>()));
            EXPECT_EQ(ipoib::connected::service_of(greeting.qpn.get()), services[ids.remote.get()]);
            EXPECT_EQ(greeting.mtu(), 65520U);
            EXPECT_EQ(greeting.incarnation.get(), 0U);
            ++replies;
        }
        EXPECT_GE(replies, 2U) << capture;
    }
}

}  // namespace
}  // namespace ipath::test
