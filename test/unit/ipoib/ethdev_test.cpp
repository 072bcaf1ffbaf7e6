#include <thread>

#include <rte_bus_vdev.h>
#include <rte_ethdev.h>
#include <rte_gro.h>
#include <rte_tcp.h>

#include "ipath/core/temporary_folder.hpp"
#include "ipath/inet/arp.hpp"
#include "ipath/inet/nd.hpp"
#include "ipath/inet/steering.hpp"
#include "ipath/ipoib/ethdev/mac.hpp"
#include "ipath/ipoib/ethdev/snooping.hpp"

#include "host.hpp"

namespace {
rte_proc_type_t process_type = RTE_PROC_PRIMARY;
}

// In place of EAL's, since a real secondary process needs hugepages.
extern "C" rte_proc_type_t rte_eal_process_type() { return process_type; }

namespace ipoib::ethdev {
namespace {

using inet::ArpMessage;
using inet::LinkAddress;
using inet::NdMessage;
using inet::NdType;
using inet::Protocol;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;

constexpr Mac stock_peer{0x02, 0, 0, 0, 0, 0};  // testpmd's.
const IpAddress one = ip("198.18.0.1");
const IpAddress two = ip("198.18.0.2");
const IpAddress one6 = ip("2001:db8::1");
const IpAddress two6 = ip("2001:db8::2");

bool eventually(const std::function<bool()>& done) {
    for (const auto end = std::chrono::steady_clock::now() + 20s; !done(); std::this_thread::sleep_for(200us))
        if (std::chrono::steady_clock::now() > end) return false;
    return true;
}

Packet frame(const Mac& to, const Packet& body, std::optional<EtherType> type = {}, const Mac& from = {}) {
    return Packet{} + bytes_of(EthernetHeader{to, from, type.value_or(inet::ether_type_of(body.data()))}) +
           body;
}
EthernetHeader header_of(const Packet& bytes) { return load<EthernetHeader>(bytes.data()); }
Packet body_of(const Packet& bytes) { return {bytes.begin() + frame_header, bytes.end()}; }

// A net_ipoib port, used only through ethdev.
struct Nic : Pinned {
    struct Config {
        uint16_t queues = 1;
        uint64_t rx_offloads = 0;
        uint64_t tx_offloads = 0;
        uint32_t mtu = 0;
        bool deferred = false;
    };

    Nic(std::string vdev, const std::string& arguments) : name{std::move(vdev)} {
        EXPECT_EQ(rte_vdev_init(name.c_str(), arguments.c_str()), 0);
        EXPECT_EQ(rte_eth_dev_get_port_by_name(name.c_str(), &id), 0);
    }
    ~Nic() {
        rte_eth_dev_stop(id);
        EXPECT_EQ(rte_vdev_uninit(name.c_str()), 0);
    }

    void start(const Config& config) const {
        rte_eth_conf conf{};
        conf.rxmode = {.mq_mode = RTE_ETH_MQ_RX_RSS, .mtu = config.mtu, .offloads = config.rx_offloads};
        conf.txmode.offloads = config.tx_offloads;
        conf.intr_conf.lsc = 1;
        ASSERT_EQ(rte_eth_dev_configure(id, config.queues, config.queues, &conf), 0);
        const rte_eth_rxconf rx{.rx_deferred_start = uint8_t(config.deferred)};
        for (uint16_t queue = 0; queue < config.queues; ++queue) {
            ASSERT_EQ(rte_eth_rx_queue_setup(id, queue, 512, 0, &rx, pool.get()), 0);
            ASSERT_EQ(rte_eth_tx_queue_setup(id, queue, 512, 0, nullptr), 0);
        }
        ASSERT_EQ(rte_eth_dev_start(id), 0);
    }

    [[nodiscard]] bool is_up() const {
        rte_eth_link link{};
        return rte_eth_link_get_nowait(id, &link) == 0 && link.link_status == RTE_ETH_LINK_UP;
    }
    [[nodiscard]] Mac mac() const {
        rte_ether_addr address{};
        rte_eth_macaddr_get(id, &address);
        return load<Mac>(&address);
    }

    void send(rte_mbuf* packet, uint16_t queue = 0) const {
        ASSERT_TRUE(eventually([&] { return rte_eth_tx_burst(id, queue, &packet, 1) == 1; }));
    }
    void send(const Packet& bytes, uint16_t queue = 0) const { send(pool.packet(bytes), queue); }
    [[nodiscard]] Owned<rte_mbuf> poll(uint16_t queue = 0) const {
        rte_mbuf* packet = nullptr;
        return Owned<rte_mbuf>{rte_eth_rx_burst(id, queue, &packet, 1) == 1 ? packet : nullptr};
    }
    [[nodiscard]] Owned<rte_mbuf> next() const {
        Owned<rte_mbuf> packet;
        if (!eventually([&] { return (packet = poll()) != nullptr; }))
            throw std::runtime_error{"nothing arrived"};
        return packet;
    }
    [[nodiscard]] Packet receive() const { return test::contents(next().get()); }

    [[nodiscard]] Tally xstats() const {
        const int count = rte_eth_xstats_get(id, nullptr, 0);
        std::vector<rte_eth_xstat> values(count);
        std::vector<rte_eth_xstat_name> names(count);
        EXPECT_EQ(rte_eth_xstats_get(id, values.data(), count), count);
        EXPECT_EQ(rte_eth_xstats_get_names(id, names.data(), count), count);
        Tally tally;
        for (const auto& [index, value] : values) tally[names.at(index).name] = value;
        return tally;
    }
    [[nodiscard]] Tally drops() const { return drops_in(xstats()); }
    [[nodiscard]] rte_eth_stats stats() const {
        rte_eth_stats stats{};
        EXPECT_EQ(rte_eth_stats_get(id, &stats), 0);
        return stats;
    }

    test::Pool pool{8191};
    std::string name;
    uint16_t id = RTE_MAX_ETHPORTS;
};

struct Ethdev : testing::Test {
    // By default each has addresses of its own.
    void plug(const std::string& for_a = ",ip=198.18.0.1/24,ip=2001:db8::1/64",
              const std::string& for_b = ",ip=198.18.0.2/24,ip=2001:db8::2/64") {
        a = std::make_unique<Nic>("net_ipoib0", link + ",guid=0x1" + for_a);
        b = std::make_unique<Nic>("net_ipoib1", link + ",guid=0x2" + for_b);
    }
    void start(const Nic::Config& for_a = {}, const Nic::Config& for_b = {}) {
        if (!a) plug();
        a->start(for_a);
        b->start(for_b);
        ASSERT_TRUE(eventually([&] { return a->is_up() && b->is_up(); }));
    }
    void expect_carried(const Packet& packet, const Mac& to = stock_peer) const {
        a->send(frame(to, packet));
        EXPECT_EQ(body_of(b->receive()), packet);
    }
    // Sends until it arrives, as groups are joined in the background. The result is the frame that did.
    [[nodiscard]] Packet insist(const Packet& bytes) const {
        Packet arrived;
        EXPECT_TRUE(eventually([&] {
            a->send(bytes);
            while (const auto packet = b->poll())
                if (packet->pkt_len == bytes.size()) arrived = test::contents(packet.get());
            return !arrived.empty();
        }));
        return arrived;
    }

    TemporaryFolder folder;
    std::string link = "link=shm:" + std::string{folder / "lab.sock"};
    std::unique_ptr<Nic> a;
    std::unique_ptr<Nic> b;
};

TEST_F(Ethdev, RefusesAWrongArgumentInOneLine) {
    for (const auto& [arguments, says] : std::vector<std::pair<std::string, std::string>>{
             {"", "link"},
             {"link=tcp:x", "shm:"},
             {link + ",speed=1", "speed=1: there is no such argument; use link, ip,"},
             {link + ",ip=198.18.0.1", "ip=198.18.0.1: "},
             {link + ",ip=224.0.0.1/4", "not a host's address"},
             {link + ",pkey=0", "pkey=0: "},
             {link + ",mtu=70000", "68 to"},
             {link + ",mtu", "68 to"},
             {link + ",mode=fast", "datagram or connected"},
             {link + ",mac=01:00:00:00:00:01", "unicast"},
             {link + ",crc=maybe", "crc=maybe: "},
             {link + ",mtu=1500,mtu=1400", "twice"},
             {link + ",ip=198.18.0.1/24,gateway=198.18.0.1", "not another host's"},
             {link + ",ip=198.18.0.1/24,gateway=198.18.0.255", "not another host's"},
             {link + ",ip=198.18.0.1/24,gateway=198.18.1.1", "add an ip="}}) {
        Log log;
        EXPECT_NE(rte_vdev_init("net_ipoib9", arguments.c_str()), 0) << arguments;
        EXPECT_THAT(log.lines_with("ipath"), ElementsAre(AllOf(HasSubstr("net_ipoib9"), HasSubstr(says))));
        EXPECT_EQ(rte_eth_dev_count_total(), 0);
    }
}

TEST_F(Ethdev, SaysWhichArgumentIsMissingWhenFramesHaveNowhereToGo) {
    Log log;
    plug(",ip=198.18.1.1/24", "");
    start();
    a->send(frame(stock_peer, udp(one, two, 50)));
    b->send(frame(stock_peer, udp(two, one, 50)));
    EXPECT_TRUE(eventually([&] { return log.lines_with(" drops ").size() == 2; }));
    EXPECT_THAT(log.lines_with("net_ipoib0 drops "), ElementsAre(HasSubstr("add a gateway=")));
    EXPECT_THAT(log.lines_with("net_ipoib1 drops "), ElementsAre(HasSubstr("give the port an ip=")));
    a.reset();  // The control thread must not outlive the log.
    b.reset();
}

TEST_F(Ethdev, RefusesASecondaryProcessInOneLine) {
    Log log;
    process_type = RTE_PROC_SECONDARY;
    const int result = rte_vdev_init("net_ipoib9", link.c_str());
    process_type = RTE_PROC_PRIMARY;
    EXPECT_EQ(result, -ENOTSUP);
    EXPECT_THAT(log.lines_with("ipath"),
                ElementsAre(AllOf(HasSubstr("secondary"), HasSubstr("--file-prefix"))));
    EXPECT_EQ(rte_eth_dev_count_total(), 0);
}

TEST_F(Ethdev, CarriesAGeneratorsTrafficWithNoLossFromTheFirstPacket) {
    plug();
    a->start({.tx_offloads = RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE});
    b->start({});
    const Packet bytes = frame(stock_peer, udp(one, two, 50));
    uint64_t sent = 0;
    uint64_t received = 0;
    ASSERT_TRUE(eventually([&] {
        std::array<rte_mbuf*, 200> burst{};
        if (sent < 20'000) {
            for (rte_mbuf*& packet : burst) packet = a->pool.packet(bytes);
            const uint16_t taken = rte_eth_tx_burst(a->id, 0, burst.data(), burst.size());
            rte_pktmbuf_free_bulk(&burst[taken], burst.size() - taken);
            sent += taken;
        }
        const uint16_t count = rte_eth_rx_burst(b->id, 0, burst.data(), burst.size());
        rte_pktmbuf_free_bulk(burst.data(), count);
        received += count;
        return sent >= 20'000 && received == sent;
    }));
    EXPECT_THAT(a->drops(), IsEmpty());
    EXPECT_THAT(b->drops(), IsEmpty());
    EXPECT_EQ(a->stats().opackets, sent);
    EXPECT_EQ(a->stats().q_obytes[0], 64 * sent);
    EXPECT_EQ(b->stats().ipackets, sent);
    EXPECT_EQ(b->stats().ibytes, 64 * sent);
    ASSERT_EQ(rte_eth_stats_reset(b->id), 0);
    EXPECT_EQ(b->stats().ipackets, 0U);
}

TEST_F(Ethdev, SendsEachFrameOfAMixedBurstItsOwnWay) {
    plug(",ip=198.18.0.1/24,ip=2001:db8::1/64,gateway=198.18.0.2");
    start();
    const std::vector carried{udp(one, two), udp(one, two, 100), udp(one6, two6), udp(one6, two6, 90),
                              udp(one, ip("198.19.0.1"))};
    for (const Packet& packet : carried) expect_carried(packet);

    std::vector<rte_mbuf*> burst;
    for (const Packet& packet : {carried[0], udp(one, two, 2045), carried[1], udp(one, ip("198.18.0.9")),
                                 carried[2], udp(one6, ip("2001:db8:1::2")), carried[3], carried[4]})
        burst.push_back(a->pool.packet(frame(stock_peer, packet)));
    burst.insert(burst.begin() + 1, {a->pool.packet(frame(stock_peer, carried[0], EtherType::vlan)),
                                     a->pool.packet(Packet(13))});
    size_t taken = 0;
    ASSERT_TRUE(eventually([&] {
        return (taken += rte_eth_tx_burst(a->id, 0, &burst[taken], burst.size() - taken)) == burst.size();
    }));
    for (const Packet& packet : carried) EXPECT_EQ(body_of(b->receive()), packet);
    ASSERT_EQ(rte_eth_dev_stop(a->id), 0);
    EXPECT_EQ(rte_mempool_in_use_count(a->pool.get()), 0U);
    EXPECT_THAT(a->drops(),
                AllOf(Contains(Pair("tx_drop_no_route", 1)), Contains(Pair("tx_drop_over_mtu", 1)),
                      Contains(Pair("tx_drop_runt", 1)), Contains(Pair("tx_drop_unsupported_protocol", 1))));
    EXPECT_EQ(a->stats().oerrors, 5U);
}

TEST_F(Ethdev, NeverWritesToAFrameAndTakesAnyChain) {
    start();
    const Packet bytes = frame(stock_peer, udp(one6, two6, 300));
    const Owned<rte_mbuf> chain{a->pool.packet(Bytes{bytes}.first(frame_header))};
    ASSERT_EQ(rte_pktmbuf_chain(chain.get(), a->pool.packet(body_of(bytes))), 0);
    rte_pktmbuf_refcnt_update(chain.get(), 1);
    a->send(chain.get());
    EXPECT_EQ(body_of(b->receive()), body_of(bytes));
    EXPECT_EQ(test::contents(chain.get()), bytes);
}

TEST_F(Ethdev, GivesFramesAddressesAndTypes) {
    plug(",ip=198.18.0.1/24,ip=2001:db8::1/64", ",ip=198.18.0.2/24,ip=2001:db8::2/64,mac=02:00:00:00:01:02");
    start();
    constexpr uint32_t v4 = RTE_PTYPE_L2_ETHER | RTE_PTYPE_L3_IPV4_EXT_UNKNOWN;
    constexpr uint32_t v6 = RTE_PTYPE_L2_ETHER | RTE_PTYPE_L3_IPV6_EXT_UNKNOWN;
    const Mac own{2, 0, 0, 0, 1, 2};
    Mac alias{};
    for (const auto& [packet, type, to] : std::vector<std::tuple<Packet, uint32_t, Mac>>{
             {udp(one, two), v4 | RTE_PTYPE_L4_UDP, own},
             {inet::ip_packet(one, two, Protocol::tcp, Packet(20), 0x2000), v4 | RTE_PTYPE_L4_FRAG, own},
             {inet::ip_packet(one6, two6, Protocol::tcp, Packet(20)), v6 | RTE_PTYPE_L4_TCP, own},
             {udp(one, ip("198.18.0.255")), v4 | RTE_PTYPE_L4_UDP, broadcast_mac},
             {udp(one6, inet::all_nodes), v6 | RTE_PTYPE_L4_UDP, {0x33, 0x33, 0, 0, 0, 1}}}) {
        a->send(frame(stock_peer, packet));
        const auto arrived = b->next();
        const Packet bytes = test::contents(arrived.get());
        alias = header_of(bytes).source;
        EXPECT_EQ(bytes, frame(to, packet, {}, alias));
        EXPECT_EQ(arrived->packet_type, type);
        EXPECT_EQ(arrived->port, b->id);
    }
    // A reflector's frame goes by the alias, whatever its IP destination.
    b->send(frame(alias, udp(two, ip("198.19.0.1"))));
    EXPECT_EQ(body_of(a->receive()), udp(two, ip("198.19.0.1")));

    rte_ether_addr other{{2, 0, 0, 0, 9, 9}};
    ASSERT_EQ(rte_eth_dev_default_mac_addr_set(b->id, &other), 0);
    a->send(frame(stock_peer, udp(one, two)));
    EXPECT_EQ(header_of(b->receive()).destination, load<Mac>(&other));
}

TEST_F(Ethdev, TranslatesArpBothWays) {
    plug("", "");
    start();
    a->send(frame(stock_peer, udp(one, two)));
    EXPECT_THAT(a->drops(), ElementsAre(Pair("tx_drop_unknown_alias", 1)));

    ArpMessage request{ArpMessage::Operation::request, LinkAddress::of(a->mac()), one, {}, two};
    a->send(frame(broadcast_mac, request.build(), EtherType::arp));
    const Packet asked = b->receive();
    const Mac alias_a = header_of(asked).source;
    request.sender_link = LinkAddress::of(alias_a);
    EXPECT_EQ(asked, frame(broadcast_mac, request.build(), EtherType::arp, alias_a));

    b->send(frame(
        alias_a,
        ArpMessage{ArpMessage::Operation::reply, LinkAddress::of(b->mac()), two, request.sender_link, one}
            .build(),
        EtherType::arp));
    const Packet answered = a->receive();
    const Mac alias_b = header_of(answered).source;
    const ArpMessage reply{ArpMessage::Operation::reply, LinkAddress::of(alias_b), two,
                           LinkAddress::of(a->mac()), one};
    EXPECT_EQ(answered, frame(a->mac(), reply.build(), EtherType::arp, alias_b));
    EXPECT_NE(alias_a, alias_b);
    expect_carried(udp(one, two), alias_b);

    // The application's ARP cache outlasts a restart of the port.
    ASSERT_EQ(rte_eth_dev_stop(a->id), 0);
    ASSERT_EQ(rte_eth_dev_start(a->id), 0);
    EXPECT_EQ(body_of(insist(frame(alias_b, udp(one, two)))), udp(one, two));
}

TEST_F(Ethdev, TranslatesNeighborDiscoveryForAPortWithAddresses) {
    plug("");
    start();
    const NdMessage question{NdType::neighbor_solicitation, one6, inet::solicited_node_group(two6), two6, 0,
                             LinkAddress::of(a->mac())};
    std::optional<NdMessage> answer;
    Mac source{};
    ASSERT_TRUE(eventually([&] {
        a->send(frame(inet::group_mac(question.destination), question.build()));
        const auto packet = a->poll();
        if (!packet) return false;
        const Packet bytes = test::contents(packet.get());
        source = header_of(bytes).source;
        answer = NdMessage::parse(body_of(bytes), sizeof(Mac));
        return answer && answer->destination == one6;
    }));
    EXPECT_EQ(answer->link_address, LinkAddress::of(source));
    expect_carried(udp(one6, two6), source);
}

// An IGMPv3 or MLDv2 report that changes one group to exclude or include mode, with no sources.
Packet report(const IpAddress& group, bool join) {
    const Packet record = Packet{uint8_t(join ? 4 : 3), 0, 0, 0} + group.wire();
    if (group.is_v4())
        return inet::ip_packet(two, ip("224.0.0.22"), Protocol::igmp,
                               Packet{0x22, 0, 0, 0, 0, 0, 0, 1} + record);
    return inet::ip_packet(two6, ip("ff02::16"), Protocol::hop_by_hop,
                           Packet{58, 0, 5, 2, 0, 0, 1, 0, 143, 0, 0, 0, 0, 0, 0, 1} + record);
}

TEST_F(Ethdev, JoinsAndLeavesAsTheApplicationsIgmpAndMldSay) {
    start();
    for (const IpAddress& group : {ip("233.252.0.1"), ip("ff05::db8:0:1")}) {
        const Packet bytes =
            frame(stock_peer, udp(group.is_v4() ? one : one6, group, group.is_v4() ? 70 : 80));
        b->send(frame(broadcast_mac, report(group, true)));
        EXPECT_EQ(header_of(insist(bytes)).destination, inet::group_mac(group));

        const uint64_t filtered = b->xstats().at("rx_multicast_filtered");
        b->send(frame(broadcast_mac, report(group, false)));
        EXPECT_TRUE(eventually([&] {
            for (int i = 0; i < 100; ++i) a->send(bytes);
            while (b->poll()) continue;
            return b->xstats().at("rx_multicast_filtered") > filtered + 200;
        }));
    }
}

TEST_F(Ethdev, HearsAReportThatCameBeforeTheLink) {
    plug();
    b->start({});
    rte_mbuf* refused = b->pool.packet(frame(broadcast_mac, report(ip("233.252.0.1"), true)));
    ASSERT_EQ(rte_eth_tx_burst(b->id, 0, &refused, 1), 0);
    rte_pktmbuf_free(refused);
    a->start({});
    EXPECT_THAT(insist(frame(stock_peer, udp(one, ip("233.252.0.1")))), testing::Not(IsEmpty()));
}

TEST_F(Ethdev, JoinsTheGroupsOfItsAddressList) {
    plug();
    std::array list{rte_ether_addr{{0x01, 0x00, 0x5e, 0x7c, 0, 7}},
                    rte_ether_addr{{0x33, 0x33, 0, 0, 0, 0xfb}}};
    ASSERT_EQ(rte_eth_dev_set_mc_addr_list(b->id, list.data(), list.size()), 0);
    start();
    EXPECT_EQ(header_of(insist(frame(stock_peer, udp(one, ip("233.252.0.7"))))).destination,
              load<Mac>(list.data()));
    EXPECT_EQ(header_of(insist(frame(stock_peer, udp(one6, ip("ff02::fb"), 99)))).destination,
              load<Mac>(&list[1]));
}

TEST(Snooping, ReadsOlderVersionsAndStopsAtTheEndOfAShortReport) {
    const test::Pool pool;
    const auto read = [&](const Packet& bytes) {
        std::vector<std::pair<IpAddress, bool>> found;
        for (const auto& [group, joined] : memberships_in(Owned<rte_mbuf>{pool.packet(bytes)}.get(), 0))
            found.emplace_back(group, joined);
        return found;
    };
    const IpAddress group = ip("233.252.0.1");
    for (const uint8_t type : {0x12, 0x16, 0x17})
        EXPECT_THAT(read(inet::ip_packet(one, group, Protocol::igmp, Packet{type, 0, 0, 0} + group.wire())),
                    ElementsAre(Pair(group, type != 0x17)));
    EXPECT_THAT(read(inet::ip_packet(one6, two6, Protocol::icmpv6,
                                     Packet{131, 0, 0, 0, 0, 0, 0, 0} + ip("ff05::3").wire())),
                ElementsAre(Pair(ip("ff05::3"), true)));
    for (Packet cut = report(ip("ff05::3"), true); cut.pop_back(), !cut.empty();)
        EXPECT_THAT(read(cut), IsEmpty());
}

TEST_F(Ethdev, SpreadsFlowsOverQueuesByTheHashThatItGives) {
    start({.queues = 2}, {.queues = 4, .rx_offloads = RTE_ETH_RX_OFFLOAD_RSS_HASH});
    for (unsigned flow = 0; flow < 100; ++flow)
        a->send(frame(stock_peer, udp(inet::host(flow), two)), flow % 2);
    size_t received = 0;
    ASSERT_TRUE(eventually([&] {
        for (uint16_t queue = 0; queue < 4; ++queue)
            for (; const auto packet = b->poll(queue); ++received) {
                EXPECT_NE(packet->ol_flags & RTE_MBUF_F_RX_RSS_HASH, 0U);
                EXPECT_EQ(inet::queue_for(packet->hash.rss, 4), queue);
            }
        return received == 100;
    }));
    for (size_t queue = 0; queue < 4; ++queue) EXPECT_GT(b->stats().q_ipackets[queue], 5U);
}

TEST_F(Ethdev, RaisesLinkEventsAndRestartsWithOtherQueues) {
    plug();
    std::atomic<int> events{0};
    const auto count = [](uint16_t, rte_eth_event_type, void* counter, void*) {
        return ++*static_cast<std::atomic<int>*>(counter);
    };
    ASSERT_EQ(rte_eth_dev_callback_register(a->id, RTE_ETH_EVENT_INTR_LSC, count, &events), 0);
    a->start({});
    for (uint16_t round = 1; round <= 3; ++round) {
        b->start({.queues = uint16_t(round % 2 + 1)});
        ASSERT_TRUE(eventually([&] { return events == 2 * round - 1 && a->is_up(); }));
        b->send(frame(stock_peer, udp(two, one)));
        EXPECT_EQ(body_of(a->receive()), udp(two, one));
        ASSERT_EQ(rte_eth_dev_stop(b->id), 0);
        ASSERT_TRUE(eventually([&] { return events == 2 * round && !a->is_up(); }));
        EXPECT_EQ(b->stats().opackets, round);
    }
    EXPECT_TRUE(eventually(
        [&] { return rte_eth_dev_callback_unregister(a->id, RTE_ETH_EVENT_INTR_LSC, count, &events) == 0; }));
}

TEST_F(Ethdev, IsUnpluggedAndPluggedInAgain) {
    start();
    expect_carried(udp(one, two));
    const Mac mac = b->mac();
    ASSERT_EQ(rte_eth_dev_stop(b->id), 0);
    ASSERT_EQ(rte_eth_dev_close(b->id), 0);
    b.reset();
    EXPECT_EQ(rte_eth_dev_count_total(), 1);
    b = std::make_unique<Nic>("net_ipoib1", link + ",guid=0x2,ip=198.18.0.2/24");
    b->start({});
    EXPECT_EQ(header_of(insist(frame(stock_peer, udp(one, two)))).destination, mac);
}

TEST_F(Ethdev, StopsAndStartsSingleQueues) {
    start({}, {.deferred = true});
    a->send(frame(stock_peer, udp(one, two)));
    ASSERT_TRUE(eventually([&] { return a->stats().opackets == 1; }));
    EXPECT_EQ(b->poll(), nullptr);
    ASSERT_EQ(rte_eth_dev_rx_queue_start(b->id, 0), 0);
    EXPECT_EQ(body_of(b->receive()), udp(one, two));

    ASSERT_EQ(rte_eth_dev_tx_queue_stop(a->id, 0), 0);
    rte_mbuf* packet = a->pool.packet(frame(stock_peer, udp(one, two)));
    EXPECT_EQ(rte_eth_tx_burst(a->id, 0, &packet, 1), 0);
    ASSERT_EQ(rte_eth_dev_tx_queue_start(a->id, 0), 0);
    a->send(packet);
    EXPECT_EQ(body_of(b->receive()), udp(one, two));
}

TEST_F(Ethdev, ADefaultMbufTakesTheLinksMtuUnchainedAndALowerMtuIsKeptTo) {
    start();
    for (const size_t size : {2034, 2035, 2044}) {
        a->send(frame(stock_peer, udp(one, two, size)));
        const auto received = b->next();
        EXPECT_EQ(body_of(test::contents(received.get())), udp(one, two, size));
        EXPECT_EQ(received->nb_segs, 1);
    }
    ASSERT_EQ(rte_eth_dev_set_mtu(b->id, 2044), 0);
    expect_carried(udp(one, two, 2044));
    ASSERT_EQ(rte_eth_dev_set_mtu(b->id, 1000), 0);
    a->send(frame(stock_peer, udp(one, two, 1001)));
    expect_carried(udp(one, two, 1000));
    EXPECT_THAT(b->drops(), ElementsAre(Pair("rx_drop_over_mtu", 1)));
    EXPECT_EQ(b->stats().ierrors, 1U);
}

TEST_F(Ethdev, WritesAndChecksChecksums) {
    start({.tx_offloads = RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM},
          {.rx_offloads = RTE_ETH_RX_OFFLOAD_CHECKSUM});
    constexpr uint64_t verdicts = RTE_MBUF_F_RX_IP_CKSUM_MASK | RTE_MBUF_F_RX_L4_CKSUM_MASK;
    for (const bool v4 : {true, false})
        for (const bool asked : {true, false}) {
            const Packet good = udp(v4 ? one : one6, v4 ? two : two6, 101, 7);
            Packet spoiled = good;
            ++spoiled[v4 ? 26 : 46];
            if (v4) ++spoiled[10];
            rte_mbuf* packet = a->pool.packet(frame(stock_peer, spoiled));
            if (asked)
                packet->ol_flags = RTE_MBUF_F_TX_UDP_CKSUM |
                                   (v4 ? RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM : RTE_MBUF_F_TX_IPV6);
            a->send(packet);

            const auto arrived = b->next();
            EXPECT_EQ(body_of(test::contents(arrived.get())), asked ? good : spoiled);
            const uint64_t header = asked ? RTE_MBUF_F_RX_IP_CKSUM_GOOD : RTE_MBUF_F_RX_IP_CKSUM_BAD;
            EXPECT_EQ(arrived->ol_flags & verdicts,
                      (v4 ? header : 0) | (asked ? RTE_MBUF_F_RX_L4_CKSUM_GOOD : RTE_MBUF_F_RX_L4_CKSUM_BAD));
        }
}

rte_mbuf* large_segment(const Nic& nic, const Packet& data, uint16_t mss) {
    const rte_tcp_hdr tcp{.data_off = 5 << 4, .tcp_flags = RTE_TCP_ACK_FLAG};
    rte_mbuf* packet = nic.pool.packet(
        frame(stock_peer, inet::ip_packet(one, two, Protocol::tcp, Packet{} + bytes_of(tcp) + data)));
    packet->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_TCP_SEG;
    packet->tx_offload = rte_mbuf_tx_offload(frame_header, 20, sizeof tcp, mss, 0, 0, 0);
    return packet;
}

TEST_F(Ethdev, SegmentsTcpThatGroPutsTogetherAgain) {
    start({.tx_offloads = RTE_ETH_TX_OFFLOAD_TCP_TSO | RTE_ETH_TX_OFFLOAD_MULTI_SEGS},
          {.rx_offloads = RTE_ETH_RX_OFFLOAD_CHECKSUM});
    Packet data(20'001);
    for (size_t i = 0; i < data.size(); ++i) data[i] = uint8_t(i % 251);
    a->send(large_segment(*a, data, 0));
    a->send(large_segment(*a, data, 1000));
    EXPECT_THAT(a->drops(), ElementsAre(Pair("tx_drop_cannot_segment", 1)));

    std::array<rte_mbuf*, 21> segments{};
    for (rte_mbuf*& segment : segments) {
        segment = b->next().release();
        const auto* header = rte_pktmbuf_mtod_offset(segment, const rte_ipv4_hdr*, frame_header);
        EXPECT_EQ(rte_ipv4_cksum(header), 0);
        EXPECT_EQ(rte_ipv4_udptcp_cksum_verify(header, header + 1), 0);
    }
    const rte_gro_param gro{.gro_types = RTE_GRO_TCP_IPV4, .max_flow_num = 4, .max_item_per_flow = 32};
    ASSERT_EQ(rte_gro_reassemble_burst(segments.data(), segments.size(), &gro), 1);
    const Packet whole = test::contents(Owned<rte_mbuf>{segments[0]}.get());
    EXPECT_EQ(Packet(whole.begin() + 54, whole.end()), data);
}

TEST_F(Ethdev, LosesNoSegmentToAFullLink) {
    start({.tx_offloads = RTE_ETH_TX_OFFLOAD_TCP_TSO | RTE_ETH_TX_OFFLOAD_MULTI_SEGS});
    expect_carried(udp(one, two));
    size_t accepted = 0;
    rte_mbuf* packet = nullptr;
    while (packet = large_segment(*a, Packet(60'000), 1000), rte_eth_tx_burst(a->id, 0, &packet, 1) == 1)
        ASSERT_LT(++accepted, 1000U);
    rte_pktmbuf_free(packet);
    // The last ones leave with no further call of ours.
    for (size_t segment = 0; segment < 60 * accepted; ++segment) ASSERT_EQ(b->next()->pkt_len, 1054U);
    EXPECT_EQ(b->poll(), nullptr);
}

}  // namespace
}  // namespace ipoib::ethdev
