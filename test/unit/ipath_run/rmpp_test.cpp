#include "rmpp.hpp"

#include <numeric>
#include <random>

#include <infiniband/umad_sa.h>

#include "support/captures.hpp"
#include "support/lab.hpp"
#include "user_agent.hpp"

namespace ipath::run {
namespace {

constexpr size_t sa_headers = sizeof(Mad) - UMAD_LEN_SA_DATA;
constexpr size_t rmpp_flags = offsetof(umad_rmpp_packet, rmpp_hdr.rmpp_rtime_flags);

std::vector<uint8_t> table_of(size_t data_size) {
    std::vector<uint8_t> message(sa_headers + data_size);
    std::iota(message.begin() + sa_headers, message.end(), 0);
    store(message.data(), MadHeader{1, UMAD_CLASS_SUBN_ADM, 2, UMAD_SA_METHOD_GET_TABLE_RESP});
    message[rmpp_flags] = UMAD_RMPP_FLAG_ACTIVE;
    return message;
}

Mad front_of(Bytes message) {
    Mad mad{};
    std::memcpy(&mad, message.data(), std::min(message.size(), sizeof mad));
    return mad;
}

std::vector<uint8_t> data_of(Bytes message) { return {message.begin() + sa_headers, message.end()}; }

using Rmpp = test::CaptureTest;

TEST_F(Rmpp, LinuxsTablesAreReassembledAndCutUpAgainIntoTheSameSegments) {
    RmppReceiver receiver;
    std::vector<Mad> theirs;
    size_t longest = 0;
    for (const auto& frame : test::read_capture("ib/sa-tables-rmpp.pcap")) {
        const Mad mad = front_of(parse_packet(frame.packet()).value().payload);
        if (rmpp_type_of(mad) != RmppType::data) continue;
        theirs.push_back(mad);
        receiver.on_segment(mad);
        if (!receiver.finished()) continue;

        const auto message = std::exchange(receiver, {}).take_message();
        RmppSender sender{theirs.front(), message};
        RmppReceiver again;
        for (size_t next = 0; !sender.finished();)
            for (const Mad& ours : sender.take_segments()) {
                // The segment number and the payload length, then the data.
                EXPECT_EQ(load<uint64_t>(&ours.data[4]), load<uint64_t>(&theirs.at(next).data[4]));
                EXPECT_EQ(data_of(bytes_of(ours)), data_of(bytes_of(theirs.at(next++))));
                if (const auto ack = again.on_segment(ours)) sender.on_ack(*ack);
            }
        longest = std::max(longest, std::exchange(theirs, {}).size());
    }
    EXPECT_GT(longest, 1U);
}

TEST(RmppUnderLoss, TablesOfAnySizeArriveWhole) {
    std::mt19937 random{1};
    const auto arrives = [&] { return random() % 10 != 0; };
    for (const size_t size : {0, 1, 199, 200, 201, 400, 50'000}) {
        const auto message = table_of(size);
        RmppSender sender{front_of(message), message};
        RmppReceiver receiver;
        for (int timeouts = 0; !sender.finished(); sender.go_back()) {
            ASSERT_LT(++timeouts, 1000);
            for (const Mad& segment : sender.take_segments())
                if (const auto ack = arrives() ? receiver.on_segment(segment) : std::nullopt;
                    ack && arrives())
                    sender.on_ack(*ack);
        }
        EXPECT_EQ(data_of(receiver.take_message()), data_of(message));
    }
}

TEST(UserAgent, AnUnansweredRequestIsRetriedAndThenHandedBack) {
    test::Lab lab;
    unsigned heard = 0;
    std::vector<uint32_t> statuses;
    const umad_reg_attr client{.mgmt_class = UMAD_CLASS_VENDOR_RANGE1_START, .mgmt_class_version = 1};
    umad_reg_attr server = client;
    server.method_mask[0] = 1U << UMAD_METHOD_GET;
    const UserAgent deaf{*lab.b, server, [&](const ib_user_mad&, Bytes) { ++heard; }};
    UserAgent asker{*lab.a, client,
                    [&](const ib_user_mad& envelope, Bytes) { statuses.push_back(envelope.status); }};

    asker.send(
        ib_user_mad{
            .timeout_ms = 100, .retries = 2, .addr = {.qpn = htobe32(1), .lid = htobe16(raw(lab.b.lid()))}},
        bytes_of(Mad{{1, client.mgmt_class, 1, UMAD_METHOD_GET}}));
    lab.loop.run_for(299ms);
    EXPECT_TRUE(statuses.empty());
    lab.loop.run_for(1s);
    EXPECT_EQ(heard, 3U);
    EXPECT_EQ(statuses, std::vector<uint32_t>{ETIMEDOUT});
}

}  // namespace
}  // namespace ipath::run
