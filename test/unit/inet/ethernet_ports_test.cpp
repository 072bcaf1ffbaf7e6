#include <thread>

#include <fcntl.h>
#include <gmock/gmock.h>
#include <rte_ethdev.h>
#include <sched.h>
#include <sys/syscall.h>

#include "ipath/core/dpdk_versions.hpp"
#include "ipath/core/error.hpp"
#include "ipath/core/temporary_folder.hpp"
#include "ipath/inet/icmp.hpp"

#include "ethernet_end.hpp"
#include "support/captures.hpp"

namespace ipath::inet {
namespace {

using testing::HasSubstr;

struct Ports : testing::Test {
    std::string refusal(const EthernetDeviceOptions& options) {
        try {
            const EthernetDevice device{loop, options};
        } catch (const SetupError& error) {
            return error.what();
        }
        return "accepted";
    }

    TemporaryFolder folder;
    test::Pool pool;
    ControlLoop loop;
    std::array<Prefix, 2> ours{Prefix::parse("198.18.0.1/24"), Prefix::parse("2001:db8::1/64")};
    std::array<Prefix, 2> theirs{Prefix::parse("198.18.0.2/24"), Prefix::parse("2001:db8::2/64")};
};

TEST_F(Ports, AreProbedOwnedAndRemoved) {
    const unsigned before = rte_eth_dev_count_total();
    for (const char* owner : {"", "a cable"}) {
        const EthernetDevice device{loop,
                                    {.device = "net_null7,no-rx=1", .pool = pool.get(), .owner = owner}};
        EXPECT_EQ(rte_eth_dev_count_avail(), before + (*owner == 0 ? 1 : 0));
        EXPECT_THAT(refusal({"net_null7", pool.get()}), HasSubstr("use a device only once"));
        EXPECT_TRUE(device.link_up());
    }
    EXPECT_EQ(rte_eth_dev_count_total(), before);
    EXPECT_THAT(refusal({"net_nonesuch0", pool.get()}), HasSubstr("net_tap0,iface=NAME"));
}

TEST_F(Ports, ABondIsCalledEvenWithNothingToSend) {
    ASSERT_EQ(rte_dev_probe("net_null8,no-rx=1"), 0);
    {
        const std::string bond = "net_bonding7,mode=0," + std::string{bond_member_key} + "=net_null8";
        const EthernetEnd end{loop, {bond, pool.get()}, {}};
        uint16_t port = 0;
        ASSERT_EQ(rte_eth_dev_get_port_by_name("net_bonding7", &port), 0);
        unsigned empty_bursts = 0;
        const auto count = [](uint16_t, uint16_t, rte_mbuf**, uint16_t packets, void* counter) {
            *static_cast<unsigned*>(counter) += unsigned{packets == 0};
            return packets;
        };
        const auto* callback = rte_eth_add_tx_callback(port, 0, count, &empty_bursts);
        ASSERT_TRUE(loop.run_until([&] { return end.interface->is_up(); }, 30s));
        end.interface->tx_queue(0).send({}, nullptr);
        EXPECT_EQ(empty_bursts, 1U);
        rte_eth_remove_tx_callback(port, 0, callback);
    }
    EXPECT_EQ(rte_eal_hotplug_remove("vdev", "net_null8"), 0);
}

TEST_F(Ports, PcapRecordsAChain) {
    const Packet packet = udp(ours[0].address, all_hosts, 9000, 5);
    const std::string file = folder / "sent.pcap";
    EthernetEnd{loop, {.device = "net_pcap7,tx_pcap=" + file, .pool = pool.get(), .mtu = 9000}, {}}.send(
        packet);
    const Packet frame = test::read_capture(file).at(0).bytes;
    EXPECT_EQ(Packet(frame.begin() + sizeof(EthernetHeader), frame.end()), packet);
}

TEST_F(Ports, TwoMemifEndsResolveEachOtherAndCarryJumboFrames) {
    const auto options = [&](const std::string& device) {
        return EthernetDeviceOptions{.device = device + ",socket-abstract=no,socket=" + folder / "memif",
                                     .pool = pool.get(),
                                     .mtu = 9000};
    };
    EthernetEnd a{loop, options("net_memif7,role=server"), {ours.begin(), ours.end()}};
    EthernetEnd b{loop, options("net_memif8,role=client"), {theirs.begin(), theirs.end()}};
    ASSERT_TRUE(loop.run_until([&] { return a.interface->is_up() && b.interface->is_up(); }, 30s));
    for (size_t family = 0; family < 2; ++family) {
        const Packet packet = udp(ours.at(family).address, theirs.at(family).address, 9000, 5);
        ASSERT_TRUE(a.send(packet));
        const auto arrived = [&] {
            a.poll();
            b.poll();
            return b.received.size() > family;
        };
        ASSERT_TRUE(loop.run_until(arrived, 30s));
        EXPECT_EQ(b.received.back(), packet);
    }
    b.interface.reset();
    EXPECT_TRUE(loop.run_until([&] { return !a.interface->is_up(); }, 30s));
}

TEST_F(Ports, AMemifPeerMayHangUpInTheMiddleOfABurst) {
    const std::string socket = ",socket-abstract=no,socket=" + folder / "memif";
    const EthernetDevice server{loop, {"net_memif7,role=server" + socket, pool.get()}};
    Gate gate{loop.readers()};
    const test::Pool large{63, 60'000};
    for (int round = 0; round < 20; ++round) {
        // Such frames keep the worker inside the driver nearly all the time.
        std::optional<EthernetDevice> client{
            std::in_place, loop,
            EthernetDeviceOptions{"net_memif8,bsize=60032,rsize=8" + socket, pool.get()}};
        const std::jthread worker{[&](const std::stop_token& stop) {
            const Owned<rte_mbuf> frame{large.packet(Packet(60'000))};
            while (!stop.stop_requested()) {
                std::array<rte_mbuf*, 256> burst{};
                burst.fill(frame.get());
                rte_mbuf_refcnt_set(frame.get(), burst.size() + 1);
                const Gate::Pass pass{gate};
                rte_eth_tx_burst(server.port(), 0, burst.data(), burst.size());
                rte_mbuf_refcnt_set(frame.get(), 1);
            }
        }};
        ASSERT_TRUE(loop.run_until([&] { return client->link_up() && server.link_up(); }, 30s));
        loop.run_for(2ms);
        rte_mbuf* none = nullptr;
        std::ignore = rte_eth_rx_burst(client->port(), 0, &none, 0);  // This offers the client's buffers.
        client.reset();
        ASSERT_TRUE(loop.run_until([&] { return !server.link_up(); }, 30s));
        loop.run_for(2ms);
    }
}

// Linux is the neighbour, in a network namespace that this thread alone is in.
struct KernelPorts : Ports {
    void SetUp() override {
        if (unshare(CLONE_NEWNET) == 0) return;
        ASSERT_EQ(getenv("CI"), nullptr) << "cannot make a network namespace";
        GTEST_SKIP() << "cannot make a network namespace";
    }
    void TearDown() override { setns(home.get(), CLONE_NEWNET); }

    static void shell(const std::string& command) { ASSERT_EQ(std::system(command.c_str()), 0) << command; }

    // Each side has to resolve the other, and to accept what the other builds.
    void converse(EthernetEnd& end) {
        shell("ip address add 198.18.0.2/24 dev peer && ip address add 2001:db8::2/64 dev peer nodad");
        end.interface->set_addresses({ours.begin(), ours.end()});
        for (size_t family = 0; family < 2; ++family) {
            const Packet packet = udp(ours.at(family).address, theirs.at(family).address, 9000, 5);
            const auto refused_by_linux = [&] {
                end.poll();
                return std::any_of(end.received.begin(), end.received.end(), [&](const Packet& error) {
                    return std::search(error.begin(), error.end(), packet.begin(), packet.begin() + 500) !=
                           error.end();
                });
            };
            ASSERT_TRUE(loop.run_until([&] { return end.send(packet); }, 30s));
            ASSERT_TRUE(loop.run_until(refused_by_linux, 30s));
            shell("ip neigh flush dev peer");
            answer_ping(end, ours.at(family).address);
        }
        EXPECT_EQ(end.count("resolver_malformed") + end.count("resolver_address_conflicts"), 0U);
    }

    void answer_ping(EthernetEnd& end, const IpAddress& address) {
        FILE* ping = popen(("ping -q -c 1 -w 30 -M do -s 8951 " + to_string(address)).c_str(), "r");
        const auto answered = [&] {
            end.poll();
            for (const Packet& packet : std::exchange(end.received, {}))
                if (auto reply = make_echo_reply(pool.get(), make_packet(pool.get(), packet).get(), address))
                    return end.send(std::move(reply));
            return false;
        };
        EXPECT_TRUE(loop.run_until(answered, 30s));
        std::array<char, 1024> summary{};
        std::ignore = fread(summary.data(), 1, summary.size() - 1, ping);
        EXPECT_EQ(pclose(ping), 0) << summary.data();
    }

    FileDescriptor home{open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC)};
};

TEST_F(KernelPorts, TapCarriesJumboFramesToLinux) {
    EthernetEnd end{
        loop, {.device = "net_tap7,iface=peer", .pool = pool.get(), .tx_queues = 2, .mtu = 9000}, {}};
    converse(end);
}

TEST_F(KernelPorts, AfPacketSaysWhatLimitsItsMtuAndThenCarriesJumboFrames) {
    shell("ip link add port up type veth peer name peer && ip link set peer up");
    const test::Pool large{1023, 16384};
    EthernetDeviceOptions options{.device = "net_af_packet7,iface=port", .pool = pool.get(), .mtu = 9000};
    EXPECT_THAT(refusal(options), HasSubstr("use 1500 or less, or raise the MTU of port"));
    shell("ip link set port mtu 9000 && ip link set peer mtu 9000");
    EXPECT_THAT(refusal(options), HasSubstr("use 1968 or less, or raise the device's blocksz= and framesz="));
    options.settle_for_less = true;
    EXPECT_EQ(EthernetDevice(loop, options).mtu(), 1968);

    options = {.device = options.device + ",blocksz=16384,framesz=16384", .pool = pool.get(), .mtu = 9000};
    EXPECT_THAT(refusal(options), HasSubstr("larger mbufs"));
    options.pool = large.get();
    options.mac = MacAddress{2, 0, 0, 0, 1, 1};
    EthernetEnd end{loop, options, {}};
    EXPECT_EQ(end.interface->link_address(), LinkAddress::of(*options.mac));
    converse(end);
}

TEST_F(KernelPorts, AfPacketReceivesFragmentsAsTheyWereSentOnAnyNumberOfQueues) {
    shell("ip link add port up type veth peer name peer && ip link set peer up && ethtool -K port gro on");
    shell("ip address add 198.18.0.2/24 dev peer");
    for (const uint16_t queues : {1, 2}) {
        EthernetEnd end{loop, {"net_af_packet7,iface=port,qpairs=2", pool.get(), queues}, {ours[0]}};
        shell("ethtool -k port | grep -q 'generic-receive-offload: off' && ip neigh flush dev peer");
        shell("bash -c 'for flow in $(seq 16); do head -c 4000 /dev/zero >/dev/udp/198.18.0.1/9; done'");
        std::vector<size_t> sizes;
        const auto has_all = [&] {
            for (uint16_t queue = 0; queue < queues; ++queue)
                for (rte_mbuf* packet = nullptr; end.interface->rx_queue(queue).receive({&packet, 1}) == 1;)
                    sizes.push_back(Owned<rte_mbuf> { packet } -> pkt_len);
            return sizes.size() >= size_t{3} * 16;
        };
        EXPECT_TRUE(loop.run_until(has_all, 10s));
        EXPECT_EQ(std::ranges::count(sizes, 1500), 2 * 16);
        EXPECT_EQ(std::ranges::count(sizes, 1068), 16);
    }
    shell("ethtool -k port | grep -q 'generic-receive-offload: off'");
}

// The namespace keeps the abstract socket to this test.
TEST_F(KernelPorts, AMemifServerTakesAnotherUserOnlyWithASecret) {
    for (const bool has_secret : {false, true}) {
        const std::string more = has_secret ? ",socket=closed,secret=shared" : ",socket=open";
        const EthernetDevice server{loop, {"net_memif7,role=server" + more, pool.get()}};
        constexpr uid_t nobody = 65534;
        ASSERT_EQ(syscall(SYS_setresuid, -1, nobody, -1), 0);  // This thread's alone, unlike seteuid().
        const EthernetDevice client{loop, {"net_memif8,role=client" + more, pool.get()}};
        ASSERT_EQ(syscall(SYS_setresuid, -1, 0, -1), 0);
        for (const Instant end = std::chrono::steady_clock::now() + 30s;
             !client.link_up() && std::chrono::steady_clock::now() < end;)
            std::this_thread::sleep_for(1ms);
        ASSERT_TRUE(server.link_up());
        EXPECT_EQ(loop.run_until([&] { return !client.link_up(); }, has_secret ? 100ms : 30s), !has_secret);
        loop.run_for(2ms);
    }
}

}  // namespace
}  // namespace ipath::inet
