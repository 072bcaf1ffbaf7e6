// What the RDMA CM does when something runs out, and afterwards.
#include "ipath/core/error.hpp"
#include "ipath/rdmacm/ib_cm.hpp"

#include "hosts.hpp"
#include "support/scarcity.hpp"

namespace rdmacm::test {
namespace {

struct Exhaustion : TwoHosts {
    std::unique_ptr<Id> call() {
        auto id = routed(client, service);
        id->connect({.qp_num = ++qpn});
        return id;
    }

    uint32_t qpn = 70;
};

TEST_F(Exhaustion, ABindFailsUntilAnEphemeralPortIsFree) {
    std::vector<std::unique_ptr<Id>> ids;
    const auto bind_one = [&] { ids.emplace_back(client.channel.create_id())->bind_addr(at("198.18.0.2")); };
    for (int port = 32768; port <= 60999; ++port) bind_one();
    client.channel.sync();
    ASSERT_EQ(outcome(client), 0);
    bind_one();
    EXPECT_EQ(outcome(client), EADDRNOTAVAIL);
    ids.front().reset();
    bind_one();
    EXPECT_EQ(outcome(client), 0);
}

TEST_F(Exhaustion, AFullBacklogRejectsRequestsUntilItIsRead) {
    const auto listening = listener(service, RDMA_PS_TCP, 1);
    const std::array callers{routed(client, service), routed(client, service)};
    for (const auto& caller : callers) caller->connect({.qp_num = ++qpn});
    loop.run_for(20ms);
    EXPECT_EQ(next(client, RDMA_CM_EVENT_REJECTED).id, callers[1].get());
    const Event first = next(server, RDMA_CM_EVENT_CONNECT_REQUEST);
    const auto later = call();
    next(server, RDMA_CM_EVENT_CONNECT_REQUEST);
}

TEST_F(Exhaustion, AQpIsRefusedUntilItsQueueHasRoom) {
    std::vector<std::unique_ptr<QueuePair>> qps(client.queue->limits().qps);
    for (auto& qp : qps)
        qp = client.queue->create_qp(
            *client.domain, {.send_cq = client.cq.get(), .recv_cq = client.cq.get(), .cap = {1, 1, 1, 1}});
    const auto id = routed(client, service);
    client.create_qp(*id);
    EXPECT_EQ(outcome(client), ENOMEM);
    qps.pop_back();
    settle();
    client.create_qp(*id);
    EXPECT_EQ(outcome(client), 0);
    EXPECT_NE(id->qp(), nullptr);
}

TEST_F(Exhaustion, APortWithAllItsConnectionsRefusesBothWaysUntilOneEnds) {
    const auto listening = listener(service);
    const auto outgoing = routed(server, at("198.18.0.2", 7471));
    const auto refused = routed(client, service);
    const auto accepted = routed(client, service);

    // Their requests go to a LID that nobody has, and are not repeated meanwhile.
    const auto cm = IbCm::of(server.port);
    const Path nowhere{.address = {.dlid = Lid{99}},
                       .sgid = a.gid(),
                       .dgid = b.gid(),
                       .slid = a.lid(),
                       .pkey = Pkey::default_full,
                       .mtu = IBV_MTU_2048,
                       .packet_lifetime = 20};
    std::vector<std::unique_ptr<Connection>> others(IbCm::max_connections);
    for (uint32_t number = 1000; auto& other : others)
        other = cm->connect({.service_id = 1, .path = nowhere, .offer = {.qpn = Qpn{++number}}},
                            [](const CmEvent&) {});
    settle();

    outgoing->connect({.qp_num = ++qpn});
    EXPECT_EQ(outcome(server), ENOMEM);
    refused->connect({.qp_num = ++qpn});
    EXPECT_EQ(next(client, RDMA_CM_EVENT_REJECTED).status, int(RejectReason::no_resources));
    others.pop_back();
    accepted->connect({.qp_num = ++qpn});
    next(server, RDMA_CM_EVENT_CONNECT_REQUEST);
}

TEST_F(Exhaustion, AJoinFailsUntilTheSubnetHasAMulticastLid) {
    const auto hog = client.channel.create_id(RDMA_PS_UDP);
    hog->bind_addr(at("198.18.0.2"));
    unsigned groups = 0;
    for (;; ++groups, client.events.clear()) {
        ASSERT_LT(groups, 4096U);
        hog->join_multicast(numbered_group(groups));
        ASSERT_TRUE(poll_until([&] { return !client.events.empty(); }));
        if (client.events.front().event != RDMA_CM_EVENT_MULTICAST_JOIN) break;
    }
    EXPECT_GT(groups, 4080U);
    next(client, RDMA_CM_EVENT_MULTICAST_ERROR);
    hog->leave_multicast(numbered_group(0));
    EXPECT_EQ(next(client, RDMA_CM_EVENT_MULTICAST_JOIN).group, numbered_group(groups));
}

TEST_F(Exhaustion, AChannelIsRefusedUntilThereIsMemory) {
    const auto listening = listener(service);
    EXPECT_GT(refusals_for_want_of_memory([&] { const EventChannel channel{*client.provider}; }), 0U);
    const auto caller = call();
    next(server, RDMA_CM_EVENT_CONNECT_REQUEST);
}

}  // namespace
}  // namespace rdmacm::test
