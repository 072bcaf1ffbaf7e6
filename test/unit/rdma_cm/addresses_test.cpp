#include "ipath/core/error.hpp"
#include "ipath/stack/stack.hpp"

#include "hosts.hpp"

namespace rdmacm::test {
namespace {

using Addresses = TwoHosts;

TEST_F(Addresses, PortsFollowTheRulesOfSockets) {
    std::vector<std::unique_ptr<Id>> ids;
    const auto bind = [&](const Address& address, std::optional<Option> option = {},
                          rdma_port_space space = RDMA_PS_TCP) {
        Id& id = *ids.emplace_back(server.channel.create_id(space));
        if (option) id.set_option(*option, 1);
        id.bind_addr(address);
        return outcome(server);
    };
    EXPECT_EQ(bind(at("198.18.0.1", 1)), 0);
    EXPECT_EQ(ids.back()->port(), a.port.get());
    EXPECT_EQ(bind(at("198.18.0.1", 1)), EADDRINUSE);
    EXPECT_EQ(bind(at("0.0.0.0", 1)), EADDRINUSE);
    EXPECT_EQ(bind(at("::", 1)), EADDRINUSE);
    EXPECT_EQ(bind(at("::", 1), Option::afonly), 0);
    EXPECT_EQ(bind(at("198.18.0.1", 1), {}, RDMA_PS_UDP), 0);
    EXPECT_EQ(bind(at("198.18.0.9", 2)), EADDRNOTAVAIL);

    EXPECT_EQ(bind(at("0.0.0.0", 3), Option::reuseaddr), 0);
    EXPECT_EQ(bind(at("0.0.0.0", 3), Option::reuseaddr), 0);
    ids.back()->listen();
    EXPECT_EQ(outcome(server), EADDRINUSE);

    EXPECT_EQ(bind(at("2001:db8::1")), 0);
    EXPECT_GE(ids.back()->local_addr().port, 32768);
    ids.clear();
    EXPECT_EQ(bind(at("::", 1)), 0);
}

TEST_F(Addresses, CallsBehindAFailedOneAreLeftUndone) {
    const auto first = listener(service);
    const auto second = server.channel.create_id();
    second->bind_addr(service);
    second->listen();
    const Event failure = next(server, RDMA_CM_EVENT_ADDR_ERROR);
    EXPECT_STREQ(failure.failed_call, "bind_addr");
    EXPECT_THAT(failure.why, testing::HasSubstr("port 7471 of 198.18.0.1 is in use"));
    second->bind_addr(at("198.18.0.1", 7472));
    EXPECT_EQ(outcome(server), 0);
    EXPECT_EQ(second->local_addr().port, 7472);
    EXPECT_TRUE(server.channel.settled());
}

TEST_F(Addresses, DeadOnesTimeOutAndDoNotDelayALiveOne) {
    std::vector<std::unique_ptr<Id>> dead;
    for (int host = 100; host < 200; ++host)
        dead.emplace_back(client.channel.create_id())
            ->resolve_addr({}, at("198.18.0." + std::to_string(host), 1), 2s);
    const Instant start = loop.now();
    const auto live = routed(client, service);
    EXPECT_LT(loop.now() - start, 20ms);
    EXPECT_EQ(live->local_addr().ip, at("198.18.0.2").ip);
    for (size_t i = 0; i < dead.size(); ++i)
        EXPECT_EQ(next(client, RDMA_CM_EVENT_ADDR_ERROR).status, -ETIMEDOUT);

    dead.front()->resolve_addr({}, at("198.19.0.1", 1), 2s);
    EXPECT_EQ(next(client, RDMA_CM_EVENT_ADDR_ERROR).status, -ENETUNREACH);
}

TEST_F(Addresses, ARemovedAddressOrDeviceIsAnEventAndAWildcardListenerTakesInANewDevice) {
    const auto specific = listener(at("198.18.0.1", 1));
    const auto wildcard = listener(at("::", 2));
    server.ip->set_addresses({inet::Prefix::parse("198.18.0.7/24")});
    EXPECT_EQ(next(server, RDMA_CM_EVENT_ADDR_CHANGE).id, specific.get());
    server.device.reset();
    EXPECT_EQ(next(server, RDMA_CM_EVENT_DEVICE_REMOVAL).id, specific.get());
    specific->listen();
    EXPECT_EQ(outcome(server), ENODEV);

    server.device = server.provider->add(server.ip->cm_network());
    const auto caller = routed(client, at("198.18.0.7", 2));
    caller->connect({.qp_num = 77});
    EXPECT_EQ(next(server, RDMA_CM_EVENT_CONNECT_REQUEST).id, wildcard.get());
}

TEST_F(Addresses, GroupsAreMappedAsLinuxMapsThem) {
    const auto mgid_of = [&](rdma_port_space space, std::string_view group, uint32_t qkey) {
        const auto id = client.channel.create_id(space);
        id->resolve_addr({}, at(group), 2s);
        next(client, RDMA_CM_EVENT_ADDR_RESOLVED);
        id->join_multicast(at(group).ip);
        const Event joined = next(client, RDMA_CM_EVENT_MULTICAST_JOIN);
        EXPECT_EQ(std::pair(joined.ud.qp_num, joined.ud.qkey), std::pair(0xff'ffffU, qkey));
        return to_string(load<Gid>(&joined.ud.ah_attr.grh.dgid));
    };
    EXPECT_EQ(mgid_of(RDMA_PS_UDP, "233.252.0.1", RDMA_UDP_QKEY), "ff12:4001:ffff::9fc:1");
    EXPECT_EQ(mgid_of(RDMA_PS_UDP, "ff05::db8:1", RDMA_UDP_QKEY), "ff12:6001:ffff::db8:1");
    EXPECT_EQ(mgid_of(RDMA_PS_IPOIB, "233.252.0.1", 0x0b1b), "ff12:401b:ffff::9fc:1");
}

TEST_F(Addresses, EachJoinOfTheWildcardGetsANewGroupThatOthersCanJoinByName) {
    const auto join = [&](Host& host, Id& id, const inet::IpAddress& group) {
        id.bind_addr(at(&host == &server ? "198.18.0.1" : "198.18.0.2"));
        id.join_multicast(group);
        return next(host, RDMA_CM_EVENT_MULTICAST_JOIN).ud.ah_attr;
    };
    const auto first = client.channel.create_id(RDMA_PS_UDP);
    const auto second = client.channel.create_id(RDMA_PS_UDP);
    const auto guest = server.channel.create_id(RDMA_PS_UDP);
    const ibv_ah_attr group = join(client, *first, {});
    EXPECT_NE(join(client, *second, {}).dlid, group.dlid);
    EXPECT_EQ(join(server, *guest, load<inet::IpAddress>(&group.grh.dgid)).dlid, group.dlid);

    first->leave_multicast({});
    EXPECT_EQ(outcome(client), 0);
    first->leave_multicast({});
    EXPECT_EQ(outcome(client), EADDRNOTAVAIL);
}

TEST_F(Addresses, TheTypeOfServiceGoesIntoThePathQuery) {
    const auto id = client.channel.create_id();
    id->set_option(Option::tos, 0x68);
    id->resolve_addr({}, service, 2s);
    next(client, RDMA_CM_EVENT_ADDR_RESOLVED);
    id->resolve_route(2s);
    next(client, RDMA_CM_EVENT_ROUTE_RESOLVED);

    // Only the very same query is in the cache.
    const auto sa = SaClient::of(b.port);
    const uint64_t hits = counter(*sa, "sa_path_cache_hits");
    const auto again =
        sa->find_path({b.gid(), a.gid(), Pkey::default_full, 0x68, 0x0106'1d2f, 0x68}, [](const auto&) {});
    EXPECT_EQ(counter(*sa, "sa_path_cache_hits"), hits + 1);
}

TEST_F(Addresses, ARouteMayBeTheCallersOwn) {
    const auto listening = listener(service);
    const auto active = client.channel.create_id();
    active->resolve_addr({}, service, 2s);
    next(client, RDMA_CM_EVENT_ADDR_RESOLVED);
    const Path primary{{a.lid(), 3}, b.gid(), a.gid(), b.lid(), Pkey::default_full, IBV_MTU_1024, 10};
    Path alternate = primary;
    alternate.address.sl = 5;
    active->set_paths(primary, alternate);
    next(client, RDMA_CM_EVENT_ROUTE_RESOLVED);
    active->connect({.qp_num = 70});
    const ibv_qp_attr theirs =
        next(server, RDMA_CM_EVENT_CONNECT_REQUEST).request->init_qp_attr(IBV_QPS_RTR).value().attributes;
    EXPECT_EQ(std::tuple(+theirs.ah_attr.sl, +theirs.alt_ah_attr.sl, theirs.path_mtu),
              std::tuple(3, 5, IBV_MTU_1024));
}

TEST(DeviceOptions, MistakesNameTheirRemedy) {
    const auto refusal =
        [](std::initializer_list<std::pair<const char*, const char*>> settings) -> std::string {
        DeviceOptions options;
        try {
            for (const auto& [key, value] : settings) options.set(key, value);
            options.validate();
        } catch (const SetupError& error) {
            return error.what();
        }
        return {};
    };
    EXPECT_THAT(refusal({{"link", "shm:/run/x"}}), testing::HasSubstr("has no IP address"));
    EXPECT_THAT(refusal({{"link", "verbs:a/1"}, {"pkey", "0x8001"}}), testing::HasSubstr("leave pkey out"));
    EXPECT_EQ(refusal({{"link", "verbs:a/1"}}), "");
}

}  // namespace
}  // namespace rdmacm::test
