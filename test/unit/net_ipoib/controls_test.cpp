#include "ipath/rte_pmd_ipoib.h"

#include "ethdev.hpp"

namespace ipoib::ethdev {
namespace {

rte_pmd_ipoib_info info_of(const Nic& nic) {
    rte_pmd_ipoib_info info{};
    EXPECT_EQ(rte_pmd_ipoib_get_info(nic.id, &info), 0);
    return info;
}

std::string why_down(const Nic& nic, size_t room = 256) {
    std::vector<char> text(room, 'x');
    EXPECT_EQ(rte_pmd_ipoib_why_down(nic.id, text.data(), room), 0);
    return text.data();
}

HardwareAddress address_of(const Nic& nic) {
    const auto info = info_of(nic);
    return load<HardwareAddress>(&info.addr);
}

int family_of(const IpAddress& address) { return address.is_v4() ? AF_INET : AF_INET6; }

int resolve(const Nic& nic, const IpAddress& address, rte_pmd_ipoib_addr& found) {
    return rte_pmd_ipoib_resolve(nic.id, family_of(address), address.wire().data(), &found);
}

int join(const Nic& nic, const IpAddress& group) {
    return rte_pmd_ipoib_join(nic.id, family_of(group), group.wire().data());
}

TEST_F(Ethdev, ControlsShowThePortFromProbeToLinkUp) {
    plug();
    EXPECT_EQ(info_of(*b).guid, 2);
    EXPECT_EQ(info_of(*b).port_state, IBV_PORT_DOWN);
    EXPECT_EQ(address_of(*b), HardwareAddress{});
    EXPECT_THAT(why_down(*b), HasSubstr("rte_eth_dev_start"));
    EXPECT_EQ(why_down(*b, 4), "the");
    b->start({});
    EXPECT_THAT(why_down(*b), HasSubstr("lab.sock"));

    a->start({});
    ASSERT_TRUE(eventually([&] { return a->is_up() && b->is_up(); }));
    const auto info = info_of(*b);
    EXPECT_EQ(why_down(*b), "");
    EXPECT_EQ(info.port_state, IBV_PORT_ACTIVE);
    EXPECT_EQ(info.sm_lid, info_of(*a).lid);
    EXPECT_NE(info.lid, info.sm_lid);
    EXPECT_EQ(info.pkey, 0xffff);
    EXPECT_EQ(info.datagram_mtu, 2044);
    EXPECT_EQ(address_of(*b).gid, Gid::of(Guid{2}));
}

TEST_F(Ethdev, ControlsResolveNeighborsOfBothFamilies) {
    start();
    rte_pmd_ipoib_addr found{};
    for (const IpAddress& peer : {two, two6}) {
        found = {};
        ASSERT_TRUE(eventually([&] { return resolve(*a, peer, found) == 0; }));
        EXPECT_EQ(load<HardwareAddress>(&found), address_of(*b));
    }
    EXPECT_EQ(resolve(*a, ip("198.18.0.9"), found), -EAGAIN);
    EXPECT_EQ(resolve(*a, ip("198.18.1.2"), found), -ENETUNREACH);
}

TEST_F(Ethdev, ControlsGiveAnAliasThatNeedsNoArp) {
    plug("", "");
    start();
    const auto theirs = info_of(*b).addr;
    rte_ether_addr alias{};
    rte_pmd_ipoib_addr found{};
    EXPECT_EQ(resolve(*a, ip("fe80::1"), found), -ENETUNREACH);
    EXPECT_EQ(rte_pmd_ipoib_alias_to_addr(a->id, &alias, &found), -ENOENT);
    EXPECT_EQ(rte_pmd_ipoib_addr_to_alias(a->id, &found, &alias), -EINVAL);

    ASSERT_EQ(rte_pmd_ipoib_addr_to_alias(a->id, &theirs, &alias), 0);
    expect_carried(udp(one, two), load<Mac>(&alias));
    ASSERT_EQ(rte_pmd_ipoib_alias_to_addr(a->id, &alias, &found), 0);
    EXPECT_EQ(load<HardwareAddress>(&found), address_of(*b));
}

TEST_F(Ethdev, ControlsChangeTheModeOfAStoppedPort) {
    plug();
    for (const Nic* nic : {a.get(), b.get()})
        ASSERT_EQ(rte_pmd_ipoib_set_mode(nic->id, RTE_PMD_IPOIB_MODE_CONNECTED), 0);
    start({.mtu = 9000}, {.mtu = 9000});
    EXPECT_EQ(info_of(*a).mode, RTE_PMD_IPOIB_MODE_CONNECTED);
    expect_carried(udp(one, two, 8000));

    EXPECT_EQ(rte_pmd_ipoib_set_mode(a->id, RTE_PMD_IPOIB_MODE_DATAGRAM), -EBUSY);
    ASSERT_EQ(rte_eth_dev_stop(a->id), 0);
    EXPECT_EQ(rte_pmd_ipoib_set_mode(a->id, RTE_PMD_IPOIB_MODE_DATAGRAM), -EINVAL);
    ASSERT_EQ(rte_eth_dev_set_mtu(a->id, 2044), 0);
    ASSERT_EQ(rte_pmd_ipoib_set_mode(a->id, RTE_PMD_IPOIB_MODE_DATAGRAM), 0);
    a->start({});
    EXPECT_EQ(address_of(*a).flags, 0);
}

TEST_F(Ethdev, ControlsJoinAndLeaveAGroup) {
    start();
    const IpAddress group = ip("233.252.0.1");
    const Packet bytes = frame(stock_peer, udp(one, group));
    ASSERT_EQ(join(*b, group), 0);
    EXPECT_EQ(header_of(insist(bytes)).destination, inet::group_mac(group));

    ASSERT_EQ(rte_pmd_ipoib_leave(b->id, AF_INET, group.wire().data()), 0);
    EXPECT_TRUE(eventually([&] {
        a->send(bytes);
        while (b->poll()) continue;
        return b->xstats().at("rx_multicast_filtered") > 0;
    }));
}

TEST_F(Ethdev, ControlsRefuseWrongPortsAndArguments) {
    plug();
    const Nic other{"net_null0", ""};
    rte_pmd_ipoib_info info{};
    EXPECT_EQ(rte_pmd_ipoib_get_info(other.id, &info), -ENOTSUP);
    EXPECT_EQ(rte_pmd_ipoib_get_info(RTE_MAX_ETHPORTS - 1, &info), -ENODEV);
    EXPECT_EQ(rte_pmd_ipoib_get_info(UINT16_MAX, &info), -ENODEV);
    EXPECT_EQ(rte_pmd_ipoib_get_info(a->id, nullptr), -EINVAL);
    EXPECT_EQ(rte_pmd_ipoib_why_down(a->id, nullptr, 1), -EINVAL);
    EXPECT_EQ(rte_pmd_ipoib_resolve(a->id, AF_UNIX, two.wire().data(), &info.addr), -EINVAL);
    EXPECT_EQ(resolve(*a, two, info.addr), -ENETDOWN);
    EXPECT_EQ(join(*a, two), -EINVAL);
}

}  // namespace
}  // namespace ipoib::ethdev
