#include "ipath/rdmacm/ib_cm.hpp"

#include <list>
#include <random>

#include <gmock/gmock.h>
#include <infiniband/umad_cm.h>

#include "ipath/core/error.hpp"

#include "support/fateful_port.hpp"
#include "support/lab.hpp"

namespace rdmacm {
namespace {

using namespace ipath;  // NOLINT(google-build-using-namespace)
using test::FatefulPort;
using Kind = CmEvent::Kind;
using Kinds = std::vector<Kind>;
constexpr uint64_t service = 0x1234;

// A user of one connection, who answers at once unless told not to.
struct User {
    Connection::Handler handler() {
        return [this](const CmEvent& event) {
            events.push_back(event.kind);
            reason = event.reason;
            if (!event.offer.private_data.empty()) first_byte = event.offer.private_data[0];
            if (event.kind == Kind::replied && answers) connection->confirm();
            if (event.kind == Kind::disconnect_requested && answers) connection->disconnect();
        };
    }
    [[nodiscard]] bool thinks_connected() const {
        return connection && !events.empty() &&
               (events.back() == Kind::replied || events.back() == Kind::established);
    }

    std::unique_ptr<Connection> connection;
    Kinds events;
    RejectReason reason{};
    uint8_t first_byte = 0;
    bool answers = true;
};

struct Cm : testing::Test {
    Cm() {
        listening =
            passive->listen(service, {.connect = [this](auto connection, const ConnectRequest& request) {
                                heard = request;
                                User& server = servers.emplace_back(User{std::move(connection)});
                                server.first_byte = request.offer.private_data[0];
                                server.connection->on_event(server.handler());
                                if (accepts) accept(server);
                            }});
    }

    void accept(User& server) {
        server.connection->accept({.qpn = Qpn(++next_qpn),
                                   .starting_psn = Psn{222},
                                   .responder_resources = 3,
                                   .initiator_depth = 2,
                                   .rnr_retries = 4,
                                   .private_data = bytes_of("pong")});
    }
    [[nodiscard]] Path path() const {
        const PortAttributes& from = lab.a->attributes();
        const PortAttributes& to = lab.b->attributes();
        return {{.dlid = to.lid}, from.gids[0], to.gids[0], from.lid, Pkey::default_full, IBV_MTU_2048, 10};
    }
    ConnectRequest request() {
        return {.service_id = service,
                .path = path(),
                .retries = 6,
                .patience = {14, 15},
                .offer = {.qpn = Qpn(++next_qpn),
                          .starting_psn = Psn{111},
                          .responder_resources = 5,
                          .initiator_depth = 9,
                          .rnr_retries = 1,
                          .private_data = bytes_of("hello")}};
    }
    User& connect(const ConnectRequest& what) {
        User& client = clients.emplace_back();
        client.connection = active->connect(what, client.handler());
        return client;
    }
    void lose_first(uint16_t attribute) {
        fate = [attribute, lost = false](const Mad& mad) mutable {
            const bool loses = mad.header.attribute.get() == attribute && !std::exchange(lost, true);
            return std::vector<Duration>(loses ? 0 : 1);
        };
    }
    void TearDown() override {
        clients.clear();
        servers.clear();
        lab.loop.run_for(5s);
        EXPECT_EQ(test::counter(*active, "cm_connections") + test::counter(*passive, "cm_connections"), 0U);
    }

    test::Lab lab;
    FatefulPort::Fate fate = [](const Mad&) { return std::vector<Duration>(1); };
    std::shared_ptr<IbCm> active = IbCm::of(std::make_shared<FatefulPort>(lab.a.port, fate));
    std::shared_ptr<IbCm> passive = IbCm::of(std::make_shared<FatefulPort>(lab.b.port, fate));
    Subscription listening;
    std::list<User> clients;
    std::list<User> servers;
    ConnectRequest heard;
    bool accepts = true;
    uint32_t next_qpn = 100;
};

TEST_F(Cm, BothSidesGetQpAttributesThatFitEachOther) {
    User& client = connect(request());
    lab.loop.run_for(10ms);
    ASSERT_EQ(servers.size(), 1U);
    User& server = servers.front();
    EXPECT_EQ(client.first_byte, 'p');
    EXPECT_EQ(heard.path.sgid, path().dgid);

    const auto attributes = [](User& user, ibv_qp_state state) {
        return user.connection->transition_to(state).attributes;
    };
    const ibv_qp_attr client_receives = attributes(client, IBV_QPS_RTR);
    const ibv_qp_attr client_sends = attributes(client, IBV_QPS_RTS);
    const ibv_qp_attr server_receives = attributes(server, IBV_QPS_RTR);
    const ibv_qp_attr server_sends = attributes(server, IBV_QPS_RTS);
    // A starting PSN is what its sender expects to receive.
    EXPECT_EQ(std::pair(client_receives.rq_psn, server_sends.sq_psn), std::pair(111U, 111U));
    EXPECT_EQ(std::pair(server_receives.rq_psn, client_sends.sq_psn), std::pair(222U, 222U));
    EXPECT_EQ(std::pair(client_receives.dest_qp_num, server_receives.dest_qp_num), std::pair(102U, 101U));
    EXPECT_EQ(server_receives.ah_attr.dlid, raw(path().slid));
    EXPECT_EQ(server_receives.path_mtu, IBV_MTU_2048);
    EXPECT_EQ(std::pair(+client_sends.max_rd_atomic, +client_receives.max_dest_rd_atomic), std::pair(3, 2));
    EXPECT_EQ(std::pair(+client_sends.rnr_retry, +server_sends.rnr_retry), std::pair(4, 1));
    EXPECT_EQ(std::pair(+client_sends.retry_cnt, +server_sends.retry_cnt), std::pair(6, 6));
}

struct CmLosing : Cm, testing::WithParamInterface<uint16_t> {};

TEST_P(CmLosing, AnyOneMessageChangesNoEvent) {
    lose_first(GetParam());
    User& client = connect(request());
    lab.loop.run_for(1s);
    client.connection->disconnect();
    lab.loop.run_for(1s);
    EXPECT_EQ(client.events, (Kinds{Kind::replied, Kind::disconnected, Kind::timewait_exit}));
    ASSERT_EQ(servers.size(), 1U);
    EXPECT_EQ(servers.front().events,
              (Kinds{Kind::established, Kind::disconnect_requested, Kind::timewait_exit}));
    EXPECT_GT(test::counter(*active, "cm_retransmissions") + test::counter(*passive, "cm_retransmissions"),
              0U);
}

INSTANTIATE_TEST_SUITE_P(Cm, CmLosing,
                         testing::Values(UMAD_CM_ATTR_REQ, UMAD_CM_ATTR_REP, UMAD_CM_ATTR_RTU,
                                         UMAD_CM_ATTR_DREQ, UMAD_CM_ATTR_DREP));

TEST_F(Cm, FirstDataEstablishesWithoutTheRtu) {
    lose_first(UMAD_CM_ATTR_RTU);
    connect(request());
    lab.loop.run_for(10ms);
    EXPECT_TRUE(servers.front().connection->establish_by_data());
    lab.loop.run_for(5s);
    EXPECT_EQ(test::counter(*passive, "cm_retransmissions"), 0U);
}

TEST_F(Cm, AnMraBuysASlowServerTime) {
    accepts = false;
    const User& client = connect(request());
    lab.loop.run_for(20s);
    EXPECT_EQ(test::counter(*active, "cm_retransmissions"), 1U);
    accept(servers.front());
    lab.loop.run_for(10ms);
    EXPECT_EQ(client.events, Kinds{Kind::replied});
}

TEST_F(Cm, RefusalsSayWhy) {
    const auto reason_for = [&](auto spoil) {
        ConnectRequest spoiled = request();
        spoil(spoiled);
        const User& client = connect(spoiled);
        lab.loop.run_for(10ms);
        EXPECT_EQ(client.events, Kinds{Kind::rejected});
        return client.reason;
    };
    EXPECT_EQ(reason_for([](auto& it) { ++it.service_id; }), RejectReason::invalid_service_id);
    EXPECT_EQ(reason_for([](auto& it) { it.path.dgid = Gid::of(Guid{99}); }), RejectReason::invalid_gid);
    EXPECT_EQ(reason_for([](auto& it) { it.path.mtu = ibv_mtu(6); }), RejectReason::invalid_mtu);

    accepts = false;
    const User& client = connect(request());
    lab.loop.run_for(10ms);
    servers.front().connection->reject(RejectReason::consumer, bytes_of("no"));
    lab.loop.run_for(10ms);
    EXPECT_EQ(std::pair(client.reason, char(client.first_byte)), std::pair(RejectReason::consumer, 'n'));
}

TEST_F(Cm, TooMuchPrivateDataIsRefusedWithTheLimit) {
    ConnectRequest large = request();
    const std::array<uint8_t, 93> data{};
    large.offer.private_data = data;
    EXPECT_THAT([&] { connect(large); }, testing::ThrowsMessage<SetupError>(testing::HasSubstr("holds 92")));
}

TEST_F(Cm, SilenceIsUnreachableAndGivingUpTellsTheServer) {
    accepts = false;
    User& impatient = connect(request());
    lab.loop.run_for(10ms);
    impatient.connection.reset();
    lab.loop.run_for(10ms);
    EXPECT_EQ(servers.front().reason, RejectReason::timeout);

    fate = [](const Mad&) { return std::vector<Duration>{}; };
    const User& client = connect(request());
    lab.loop.run_for(3s);
    EXPECT_EQ(client.events, (Kinds{Kind::unreachable, Kind::timewait_exit}));
    EXPECT_EQ(test::counter(*active, "cm_retransmissions"), 15U);
}

TEST_F(Cm, AReusedQpEndsTheStaleConnectionAndThenConnects) {
    const ConnectRequest same = request();
    connect(same);
    lab.loop.run_for(10ms);
    const User& refused = connect(same);
    lab.loop.run_for(10ms);
    EXPECT_EQ(refused.reason, RejectReason::stale_connection);
    EXPECT_EQ(servers.front().events.back(), Kind::disconnected);
    const User& again = connect(same);
    lab.loop.run_for(10ms);
    EXPECT_TRUE(again.thinks_connected());
}

TEST_F(Cm, UnderLossDuplicationAndDelayBothEndsAgree) {
    for (unsigned seed = 0; seed < 4; ++seed) {
        SCOPED_TRACE(seed);
        std::mt19937 random{seed};
        fate = [random](const Mad&) mutable {
            std::vector<Duration> copies(std::array{0, 0, 1, 1, 1, 1, 1, 1, 2, 3}.at(random() % 10));
            for (Duration& delay : copies) delay = 1ms * (random() % 4 == 0 ? random() % 500 : 0);
            return copies;
        };
        // Somebody gives up or disconnects, in whatever state, after every other connect.
        for (int i = 0; i < 300; ++i) {
            connect(request());
            lab.loop.run_for(1ms * (random() % 20));
            std::list<User>& side = random() % 2 == 0 ? clients : servers;
            if (side.empty() || random() % 2 == 0) continue;
            User& user = *std::next(side.rbegin(), long(random() % std::min<size_t>(side.size(), 8)));
            user.thinks_connected() && random() % 2 == 0 ? user.connection->disconnect()
                                                         : user.connection.reset();
        }
        lab.loop.run_for(8s);

        const auto connected = [](const std::list<User>& side) {
            return std::ranges::count_if(side, &User::thinks_connected);
        };
        EXPECT_GT(connected(clients), 100);
        EXPECT_EQ(connected(clients), connected(servers));
        TearDown();
    }
}

TEST_F(Cm, ServicesAreLookedUpThroughLossAndRefusedWhenAbsent) {
    std::vector<std::unique_ptr<PendingLookup>> pending;
    const auto serving =
        passive->listen(service + 1, {.look_up = [&](auto lookup, const LookupRequest& request) {
                            EXPECT_EQ(request.private_data[0], 'q');
                            pending.push_back(std::move(lookup));
                        }});
    std::vector<std::optional<LookupReply>> answers;
    const auto ask = [&](uint64_t id) {
        auto query = active->look_up({id, path(), {14, 15}, bytes_of("q")},
                                     [&](const auto& reply) { answers.push_back(reply); });
        lab.loop.run_for(300ms);
        return query;
    };
    lose_first(UMAD_CM_ATTR_SIDR_REQ);
    const auto answered = ask(service + 1);
    ASSERT_EQ(pending.size(), 1U);
    pending[0]->reply({.qpn = Qpn{7}, .qkey = Qkey{8}});
    const auto absent = ask(service);
    const auto abandoned = ask(service + 1);
    pending.clear();
    lab.loop.run_for(10ms);
    const auto ignored = ask(service + 1);
    lab.loop.run_for(2s);

    ASSERT_EQ(answers.size(), 4U);
    EXPECT_EQ(std::pair(answers[0].value().qpn, answers[0].value().qkey), std::pair(Qpn{7}, Qkey{8}));
    EXPECT_EQ(answers[1].value().status, LookupStatus::unsupported);
    EXPECT_EQ(answers[2].value().status, LookupStatus::rejected);
    EXPECT_FALSE(answers[3]);
}

}  // namespace
}  // namespace rdmacm
