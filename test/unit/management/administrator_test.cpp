#include "mads.hpp"
#include "support/lab.hpp"

namespace ipath::test {
namespace {

constexpr uint64_t naming = UMAD_SA_MCM_COMP_MASK_MGID | UMAD_SA_MCM_COMP_MASK_PORT_GID |
                            UMAD_SA_MCM_COMP_MASK_PKEY | UMAD_SA_MCM_COMP_MASK_JOIN_STATE;
constexpr uint64_t founding = naming | UMAD_SA_MCM_COMP_MASK_QKEY | UMAD_SA_MCM_COMP_MASK_SL |
                              UMAD_SA_MCM_COMP_MASK_FLOW_LABEL | UMAD_SA_MCM_COMP_MASK_TCLASS;

// The subnet of the captures, with our subnet manager in OpenSM's place.
struct Administrator : testing::Test, EmptyLab {
    Administrator() {
        EXPECT_TRUE(run_until([this] { return client.is_active(); }));
    }

    Mad query(const Mad& request) { return ask(*client, request, {.lid = manager.lid()}).value(); }
    McMemberRecord member(const Gid& mgid, unsigned join_state) const {
        return {.mgid = mgid,
                .port_gid = client.gid(),
                .pkey = Pkey::default_full,
                .scope_join_state = {0, join_state}};
    }
    // One of UMAD_SA_STATUS_*.
    template <class Record>
    unsigned status(uint8_t method, uint64_t components, const Record& record) {
        return query(make_sa_request(method, components, record)).header.outcome() >> 8;
    }
    bool exists(const Gid& mgid) {
        return status(UMAD_METHOD_GET, UMAD_SA_MCM_COMP_MASK_MGID, member(mgid, 0)) == 0;
    }

    End manager = open(options(opensm_guid));
    End client = open(options(linux_guid));
};

// The top half of a transaction names an agent. Two servers would answer each other's answers for ever.
TEST_F(Administrator, IsNotGivenAResponseThatItDidNotAskFor) {
    constexpr uint64_t agents = 32;
    const auto stranger =
        client->open_agent({.management_class = UMAD_CLASS_SUBN_ADM, .class_version = UMAD_SA_CLASS_VERSION});
    Mad response = response_to(make_sa_request(UMAD_METHOD_GET, 0, member(broadcast_mgid, 0)));
    const uint64_t before = counter(*manager, "rx_drop_mad_no_agent");
    for (uint64_t agent = 1; agent <= agents; ++agent) {
        response.header.transaction = agent << 32;
        stranger->send(response, {.lid = manager.lid()});
    }
    loop.run_for(10ms);
    EXPECT_EQ(counter(*manager, "rx_drop_mad_no_agent") - before, agents);
}

TEST_F(Administrator, AnswersLinuxsJoinsWithOpenSmsRecords) {
    if (!have_captures()) return;
    for (const auto& [request, response] : {std::pair{22, 23}, {24, 27}, {30, 31}, {33, 34}}) {
        const Mad ours = query(captured_mad(sweep_capture, request));
        const Mad theirs = captured_mad(sweep_capture, response);
        EXPECT_EQ(ours.header.method, theirs.header.method);
        EXPECT_EQ(ours.header.status, theirs.header.status);
        auto record = ours.as<SaMad>().get<McMemberRecord>();
        const auto expected = theirs.as<SaMad>().get<McMemberRecord>();
        EXPECT_TRUE(is_multicast(record.mlid.get()));
        // In a group that Linux creates, OpenSM leaves the lifetime and the scope 0, as they came. We give
        // them the broadcast group's values.
        if (record.mgid != broadcast_mgid) {
            EXPECT_EQ(std::exchange(record.packet_lifetime, expected.packet_lifetime).value(), 18);
            EXPECT_EQ(record.scope_join_state.high(), UMAD_SA_MCM_ADDR_SCOPE_LINK_LOCAL);
            record.scope_join_state.set_high(0);
            record.mlid = expected.mlid;
        }
        EXPECT_EQ(as_vector(record), as_vector(expected)) << "frame " << request;
    }
}

TEST_F(Administrator, AnswersLinuxsAndSaquerysPathQueriesAsOpenSmDoes) {
    if (!have_captures()) return;
    for (const auto& [capture, frame] : {std::pair{sweep_capture, 45}, {"ib/sa-tables-rmpp.pcap", 12}}) {
        const auto ours = query(captured_mad(capture, frame)).as<SaMad>();
        const auto theirs = captured_mad(capture, frame + 1).as<SaMad>();
        EXPECT_EQ(ours.header.method, theirs.header.method);
        EXPECT_EQ(ours.record_stride, theirs.record_stride);
        EXPECT_EQ(ours.rmpp.time_flags & 7, theirs.rmpp.time_flags & 7);
        EXPECT_EQ(ours.rmpp.length_or_window, theirs.rmpp.length_or_window);
        EXPECT_EQ(as_vector(ours.get<PathRecord>()), as_vector(theirs.get<PathRecord>())) << capture;
    }
}

TEST_F(Administrator, OffersSendOnlyFullMembershipByOpenSmsBit) {
    if (!have_captures()) return;
    for (const Mad& mad : {query(captured_mad(sweep_capture, 20)), captured_mad(sweep_capture, 21)})
        EXPECT_NE(
            mad.as<SaMad>().get<ClassPortInfo>().capabilities2() & SaMad::send_only_full_member_capability,
            0);
}

TEST_F(Administrator, SaysWhyItRefusesAJoinOrALeave) {
    const Gid mgid = numbered_mgid(1);
    EXPECT_EQ(status(UMAD_METHOD_SET, naming, member(mgid, 1)), UMAD_SA_STATUS_INSUF_COMPS);
    EXPECT_EQ(status(UMAD_METHOD_SET, founding, member(mgid, 4)), UMAD_SA_STATUS_REQ_INVALID);
    EXPECT_EQ(status(UMAD_METHOD_SET, founding, member(client.gid(), 1)), UMAD_SA_STATUS_REQ_INVALID);
    EXPECT_EQ(status(UMAD_METHOD_SET, founding, member(broadcast_mgid, 1)), UMAD_SA_STATUS_REQ_INVALID)
        << "Q_Key";
    EXPECT_EQ(status(UMAD_SA_METHOD_DELETE, naming, member(broadcast_mgid, 1)), UMAD_SA_STATUS_REQ_INVALID);

    McMemberRecord record = member(mgid, 1);
    record.pkey = Pkey{0x8001};
    EXPECT_EQ(status(UMAD_METHOD_SET, founding, record), UMAD_SA_STATUS_REQ_INVALID);
    record.port_gid = Gid::of(Guid{99});
    EXPECT_EQ(status(UMAD_METHOD_SET, founding, record), UMAD_SA_STATUS_INVALID_GID);
    record.port_gid = manager.gid();
    EXPECT_EQ(status(UMAD_METHOD_SET, founding, record), UMAD_SA_STATUS_REQ_DENIED);
    EXPECT_FALSE(exists(mgid));
}

TEST_F(Administrator, EndsAGroupWithItsLastFullMemberButKeepsTheBroadcastGroup) {
    const Gid mgid = numbered_mgid(1);
    EXPECT_EQ(status(UMAD_METHOD_SET, founding, member(mgid, 8)), 0);
    EXPECT_EQ(status(UMAD_METHOD_SET, naming, member(mgid, 1 | 4)), 0);
    EXPECT_EQ(status(UMAD_SA_METHOD_DELETE, naming, member(mgid, 8)), 0);
    EXPECT_TRUE(exists(mgid));
    EXPECT_EQ(status(UMAD_SA_METHOD_DELETE, naming, member(mgid, 1)), 0);
    EXPECT_FALSE(exists(mgid));

    EXPECT_EQ(status(UMAD_METHOD_SET, naming, member(broadcast_mgid, 1)), 0);
    EXPECT_EQ(status(UMAD_SA_METHOD_DELETE, naming, member(broadcast_mgid, 1)), 0);
    EXPECT_TRUE(exists(broadcast_mgid));
}

TEST_F(Administrator, HonoursSelectorsAndHasNoPathToStrangers) {
    constexpr uint64_t components = PathRecord::has_dgid | PathRecord::has_mtu_selector | PathRecord::has_mtu;
    PathRecord asked{.dgid = manager.gid(), .mtu = {UMAD_SA_SELECTOR_LESS_THAN << 6 | IBV_MTU_2048}};
    EXPECT_EQ(
        query(make_sa_request(UMAD_METHOD_GET, components, asked)).as<SaMad>().get<PathRecord>().mtu.value(),
        IBV_MTU_1024);
    asked.mtu = {UMAD_SA_SELECTOR_GREATER_THAN << 6 | IBV_MTU_4096};
    EXPECT_EQ(status(UMAD_METHOD_GET, components, asked), UMAD_SA_STATUS_NO_RECORDS);
    EXPECT_EQ(status(UMAD_METHOD_GET, PathRecord::has_dgid, PathRecord{.dgid = Gid::of(Guid{99})}),
              UMAD_SA_STATUS_NO_RECORDS);
    EXPECT_EQ(status(UMAD_METHOD_GET, 0, PathRecord{}), UMAD_SA_STATUS_TOO_MANY_RECORDS);
}

}  // namespace
}  // namespace ipath::test
