#include <malloc.h>

#include "hosts.hpp"

namespace rdmacm::test {
namespace {

struct Connections : TwoHosts {
    void send(Host& from, const Id& id, const UdParam* to = nullptr) {
        ibv_sge piece = from.region->piece(Bytes{from.buffer}.first(16));
        ibv_send_wr request{.sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND};
        const auto handle = to != nullptr ? from.domain->create_ah(to->ah_attr) : nullptr;
        if (to != nullptr) request.wr.ud = {handle->get(), to->qp_num, to->qkey};
        ibv_send_wr* bad = nullptr;
        ASSERT_EQ(id.qp()->post_send(&request, &bad), 0);
        settle();
    }
    static bool received(const Host& host) {
        return std::ranges::any_of(host.completions, [](const ibv_wc& done) {
            return done.status == IBV_WC_SUCCESS && done.opcode == IBV_WC_RECV;
        });
    }
    static void ready(Host& host, Id& id) {
        host.create_qp(id);
        EXPECT_EQ(id.post_recv(1, host.region->piece(host.buffer)), 0);
    }
};

struct ConnectionsTo : Connections, testing::WithParamInterface<std::pair<const char*, bool>> {};

TEST_P(ConnectionsTo, CarryDataAndEndInLibrdmacmsOrder) {
    const Address to = at(GetParam().first, 7471);
    Host& caller = GetParam().second ? server : client;
    const auto listening = listener(at("::", 7471));
    const auto active = routed(caller, to);
    ready(caller, *active);
    active->connect({.private_data = {1, 2, 3}, .responder_resources = 5, .initiator_depth = 9});

    const Event request = next(server, RDMA_CM_EVENT_CONNECT_REQUEST);
    Id& passive = *request.request;
    EXPECT_EQ(request.conn.private_data.size(), 56U);
    EXPECT_EQ(request.conn.private_data[2], 3);
    EXPECT_EQ(std::pair(+request.conn.responder_resources, +request.conn.initiator_depth), std::pair(9, 5));
    EXPECT_EQ(passive.local_addr(), to);
    EXPECT_EQ(passive.peer_addr(), active->local_addr());
    ready(server, passive);
    passive.accept({.private_data = {4}});
    EXPECT_EQ(next(caller, RDMA_CM_EVENT_ESTABLISHED).conn.private_data.at(0), 4);
    EXPECT_EQ(next(server, RDMA_CM_EVENT_ESTABLISHED).id, &passive);

    send(caller, *active);
    EXPECT_TRUE(received(server));
    active->disconnect();
    EXPECT_EQ(next(server, RDMA_CM_EVENT_DISCONNECTED).id, &passive);
    passive.disconnect();
    EXPECT_EQ(next(caller, RDMA_CM_EVENT_DISCONNECTED).id, active.get());
    next(server, RDMA_CM_EVENT_TIMEWAIT_EXIT, 10s);
    next(caller, RDMA_CM_EVENT_TIMEWAIT_EXIT, 10s);
    EXPECT_EQ(caller.completions.back().status, IBV_WC_WR_FLUSH_ERR);
}

INSTANTIATE_TEST_SUITE_P(Peers, ConnectionsTo,
                         testing::Values(std::pair{"198.18.0.1", false}, std::pair{"2001:db8::1", false},
                                         std::pair{"198.18.0.1", true}, std::pair{"127.0.0.1", true},
                                         std::pair{"::1", true}));

TEST_F(Connections, RefusalsAreLinuxs) {
    const auto closed = routed(client, service);
    closed->connect({.qp_num = 70});
    EXPECT_EQ(next(client, RDMA_CM_EVENT_REJECTED).status, 8);

    const auto listening = listener(service);
    const auto refused = routed(client, service);
    refused->connect({.private_data = std::vector<uint8_t>(57), .qp_num = 71});
    const Event too_much = next(client, RDMA_CM_EVENT_CONNECT_ERROR);
    EXPECT_EQ(too_much.status, -EINVAL);
    EXPECT_THAT(too_much.why, testing::HasSubstr("holds 56"));
    refused->connect({.qp_num = 71});
    next(server, RDMA_CM_EVENT_CONNECT_REQUEST).request->reject({42});
    const Event rejection = next(client, RDMA_CM_EVENT_REJECTED);
    EXPECT_EQ(std::pair(rejection.status, +rejection.conn.private_data.at(0)), std::pair(28, 42));

    const auto other_address = routed(client, at("2001:db8::1", service.port));
    other_address->connect({.qp_num = 72});
    EXPECT_EQ(next(client, RDMA_CM_EVENT_REJECTED).status, 28);
}

TEST_F(Connections, ResourcesDefaultToTheMostThatBothSidesHave) {
    const auto listening = listener(service);
    const auto active = routed(client, service);
    client.create_qp(*active);
    active->connect({.initiator_depth = 17});
    EXPECT_EQ(outcome(client), EINVAL);
    active->connect({.initiator_depth = 3});
    const Event request = next(server, RDMA_CM_EVENT_CONNECT_REQUEST);
    server.create_qp(*request.request);
    request.request->accept({.private_data = std::vector<uint8_t>(197)});
    EXPECT_EQ(outcome(server), EINVAL);
    request.request->accept();
    next(client, RDMA_CM_EVENT_ESTABLISHED);
    const ibv_qp_attr passive = request.request->qp()->query();
    EXPECT_EQ(std::pair(+passive.max_dest_rd_atomic, +passive.max_rd_atomic), std::pair(3, 16));
    EXPECT_EQ(active->qp()->query().max_rd_atomic, 3);
}

TEST_F(Connections, DataBeforeTheRtuEstablishes) {
    const auto listening = listener(service);
    const auto active = routed(client, service);
    const auto qp =
        client.queue->create_qp(*client.domain, {.send_cq = client.cq.get(), .recv_cq = client.cq.get()});
    active->connect({.qp_num = raw(qp->qpn())});
    const Event request = next(server, RDMA_CM_EVENT_CONNECT_REQUEST);
    ready(server, *request.request);
    request.request->accept();
    next(client, RDMA_CM_EVENT_CONNECT_RESPONSE);
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
        const Transition step = active->init_qp_attr(state).value();
        qp->modify(step.attributes, step.mask);
    }
    ibv_send_wr empty{.opcode = IBV_WR_SEND};
    ibv_send_wr* bad = nullptr;
    ASSERT_EQ(qp->post_send(&empty, &bad), 0);
    next(server, RDMA_CM_EVENT_ESTABLISHED, 100ms);
    request.request->notify();
    EXPECT_EQ(outcome(server), EISCONN);
}

TEST_F(Connections, SdpTakesOnlyHellosOfVersionTwoAndWaitsForEstablish) {
    const auto listening = listener(service, port_space_sdp);
    const auto hello = [](uint8_t version) {
        std::vector<uint8_t> bytes(64);
        bytes[16] = version;
        return bytes;
    };
    for (const uint8_t answer : {0x22, 0x11}) {
        const auto active = routed(client, service, port_space_sdp);
        client.create_qp(*active);
        active->connect({.private_data = hello(0x11)});
        EXPECT_EQ(outcome(client), EINVAL);
        active->connect({.private_data = hello(0x22)});
        const Event request = next(server, RDMA_CM_EVENT_CONNECT_REQUEST);
        EXPECT_EQ(request.request->peer_addr(), active->local_addr());
        request.request->accept({.private_data = hello(answer), .qp_num = answer});
        if (answer == 0x11) {
            EXPECT_EQ(next(client, RDMA_CM_EVENT_CONNECT_ERROR).status, -EINVAL);
            next(server, RDMA_CM_EVENT_REJECTED);
        } else {
            next(client, RDMA_CM_EVENT_CONNECT_RESPONSE);
            active->establish();
            next(server, RDMA_CM_EVENT_ESTABLISHED);
        }
    }
}

TEST_F(Connections, APeerThatHasGoneIsATimeout) {
    const auto listening = listener(service);
    const auto established = routed(client, service);
    const auto late = routed(client, service);
    client.create_qp(*established);
    established->connect();
    const Event request = next(server, RDMA_CM_EVENT_CONNECT_REQUEST);
    request.request->accept({.qp_num = 70});
    next(client, RDMA_CM_EVENT_ESTABLISHED);

    a->link().stop();
    established->disconnect();
    late->connect({.qp_num = 71});
    loop.run_for(150s);
    client.poll();
    std::map<rdma_cm_event_type, int> heard;
    for (const Event& event : client.events) heard[event.event] = event.status;
    EXPECT_EQ(heard[RDMA_CM_EVENT_DISCONNECTED], -ETIMEDOUT);
    EXPECT_EQ(heard[RDMA_CM_EVENT_UNREACHABLE], -ETIMEDOUT);
}

TEST_F(Connections, RequestsPastTheBacklogAreRejected) {
    const auto listening = listener(service, RDMA_PS_TCP, 2);
    const std::array callers{routed(client, service), routed(client, service), routed(client, service)};
    for (uint32_t qpn = 70; const auto& caller : callers) caller->connect({.qp_num = ++qpn});
    loop.run_for(20ms);
    EXPECT_EQ(next(client, RDMA_CM_EVENT_REJECTED).id, callers[2].get());
    EXPECT_EQ(server.events.size(), 2U);
}

TEST_F(Connections, ACallerCanManageItsOwnQp) {
    const auto listening = listener(service);
    const auto active = routed(client, service);
    const auto qp =
        client.queue->create_qp(*client.domain, {.send_cq = client.cq.get(), .recv_cq = client.cq.get()});
    const auto move_to = [&](ibv_qp_state state) {
        const Transition step = active->init_qp_attr(state).value();
        qp->modify(step.attributes, step.mask);
    };
    move_to(IBV_QPS_INIT);
    active->connect({.qp_num = raw(qp->qpn())});
    const Event request = next(server, RDMA_CM_EVENT_CONNECT_REQUEST);
    ready(server, *request.request);
    request.request->accept();
    next(client, RDMA_CM_EVENT_CONNECT_RESPONSE);
    move_to(IBV_QPS_RTR);
    move_to(IBV_QPS_RTS);
    active->establish();
    next(server, RDMA_CM_EVENT_ESTABLISHED);
    EXPECT_EQ(request.request->qp()->query().dest_qp_num, raw(qp->qpn()));
}

TEST_F(Connections, DatagramServicesAreLookedUpAndGroupsCarryData) {
    const auto listening = listener(service, RDMA_PS_UDP);
    const auto active = routed(client, service, RDMA_PS_UDP);
    client.create_qp(*active);
    active->connect();
    const Event request = next(server, RDMA_CM_EVENT_CONNECT_REQUEST);
    ready(server, *request.request);
    request.request->accept();
    const Event found = next(client, RDMA_CM_EVENT_ESTABLISHED);
    send(client, *active, &found.ud);
    EXPECT_TRUE(received(server));

    const auto absent = routed(client, at("198.18.0.1", 9), RDMA_PS_UDP);
    absent->connect();
    EXPECT_EQ(next(client, RDMA_CM_EVENT_UNREACHABLE).status, 1);

    const auto member = client.channel.create_id(RDMA_PS_UDP);
    const auto sender = server.channel.create_id(RDMA_PS_UDP);
    member->bind_addr(at("198.18.0.2"));
    ready(client, *member);
    member->join_multicast(at("233.252.0.1").ip);
    next(client, RDMA_CM_EVENT_MULTICAST_JOIN);
    sender->bind_addr(at("198.18.0.1"));
    server.create_qp(*sender);
    sender->join_multicast(at("233.252.0.1").ip, JoinRequest::Role::send_only);
    const Event group = next(server, RDMA_CM_EVENT_MULTICAST_JOIN);
    send(server, *sender, &group.ud);
    EXPECT_TRUE(received(client));
}

TEST_F(Connections, AnIdMayEndAfterAnyNumberOfTurnsAndHearsNoMore) {
    const auto listening = listener(service);
    for (int turns = 0; turns < 16; ++turns) {
        for (const bool client_ends : {true, false}) {
            auto active = routed(client, service);
            std::unique_ptr<Id> passive;
            client.create_qp(*active);
            active->connect();
            for (int turn = 0; turn < turns; ++turn) {
                loop.turn({});
                if (auto event = server.channel.poll(); event && event->request) {
                    passive = std::move(event->request);
                    ready(server, *passive);
                    passive->accept();
                }
            }
            (client_ends ? active : passive).reset();
            settle();
            for (const Event& event : (client_ends ? client : server).events)
                EXPECT_EQ(event.id, listening.get());
            active.reset();
            passive.reset();
            server.events.clear();
            client.events.clear();
        }
    }
    loop.run_for(10s);
    EXPECT_EQ(counter(*IbCm::of(a.port), "cm_connections") + counter(*IbCm::of(b.port), "cm_connections"),
              0U);
}

// Runs whole connections as an application would, by events alone.
struct Churn : TwoHosts {
    void open() {
        auto id = client.channel.create_id();
        id->resolve_addr({}, service, 20s);
        ids.emplace(id.get(), std::move(id));
    }
    void answer(Host& host, Event event) {
        Id& id = event.request ? *event.request : *event.id;
        switch (event.event) {
        case RDMA_CM_EVENT_ADDR_RESOLVED:
            return id.resolve_route(20s);
        case RDMA_CM_EVENT_ROUTE_RESOLVED:
            return routes_found.push_back(&id);
        case RDMA_CM_EVENT_CONNECT_REQUEST:
            host.create_qp(id);
            id.accept();
            ids.emplace(&id, std::move(event.request));
            return;
        case RDMA_CM_EVENT_ESTABLISHED:
            ++established;
            return &host == &client ? id.disconnect() : void();
        default:
            ASSERT_EQ(event.event, RDMA_CM_EVENT_DISCONNECTED) << event.status << " " << event.why;
            ids.erase(&id);
        }
    }
    bool answer_until(const std::function<bool()>& done) {
        return poll_until([&] {
            for (Host* host : {&server, &client})
                for (Event& event : std::exchange(host->events, {})) answer(*host, std::move(event));
            return done();
        });
    }
    // All the connects are issued before any of their events is read.
    void connect_at_once(size_t count) {
        for (size_t i = 0; i < count; ++i) open();
        ASSERT_TRUE(answer_until([&] { return routes_found.size() == count; }));
        for (Id* id : std::exchange(routes_found, {})) {
            client.create_qp(*id);
            id->connect();
        }
    }

    std::unique_ptr<Id> listening = listener(service);
    std::map<Id*, std::unique_ptr<Id>> ids;
    std::vector<Id*> routes_found;
    size_t established = 0;
};

TEST_F(Churn, TenThousandConnectsAtOnceAllCompleteWhileArpAndTheSaAreServed) {
    connect_at_once(10'000);
    client.channel.sync();
    const auto bystander = client.ip->neighbor(at("2001:db8::1").ip);
    bool path_found = false;
    const auto query =
        SaClient::of(b.port)->find_path({b.gid(), a.gid(), Pkey::default_full, 0, 99},
                                        [&](const auto& path) { path_found = path.has_value(); });
    EXPECT_TRUE(run_until([&] { return path_found && client.ip->neighbors().size() == 2; }, 100ms));
    EXPECT_TRUE(answer_until([&] { return ids.empty(); }));
    EXPECT_EQ(established, 20'000U);
}

TEST_F(Churn, AHundredThousandCyclesLeakNothing) {
    const auto heap_after = [&](int rounds) {
        for (int round = 0; round < rounds; ++round) {
            connect_at_once(500);
            EXPECT_TRUE(answer_until([&] { return ids.empty(); }));
            if (round % 10 == 9) loop.run_for(3s);
        }
        return mallinfo2().uordblks;
    };
    const size_t warm = heap_after(20);
    // Less than a byte for each cycle. More cycles than there are ports, or QPs in a queue, have succeeded.
    EXPECT_LT(heap_after(180), warm + 90'000);
    EXPECT_EQ(established, 200'000U);
    EXPECT_EQ(counter(*IbCm::of(a.port), "cm_connections") + counter(*IbCm::of(b.port), "cm_connections"),
              0U);
}

}  // namespace
}  // namespace rdmacm::test
