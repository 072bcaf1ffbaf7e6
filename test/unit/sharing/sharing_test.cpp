// Lcores share no written cache line on the data path, which is what lets it scale with cores.

#include <list>
#include <thread>

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>

#include "ipath/core/control_thread.hpp"
#include "ipath/core/ethernet_device.hpp"
#include "ipath/ipoib/interface.hpp"

#include "access_trace.hpp"
#include "control/devices.hpp"
#include "control/router.hpp"
#include "support/lab.hpp"
#include "support/pool.hpp"
#include "unit/inet/packets.hpp"

namespace ipath::test {
namespace {

using inet::ip;
using inet::Packet;
using inet::operator+;
using testing::Each;
using testing::ElementsAre;
using testing::Gt;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr size_t burst = 8;
constexpr unsigned warm_up_rounds = 50;
constexpr unsigned traced_rounds = 2;

// Small and large packets of several flows in both families, between hosts given as SUBNET.HOST.
std::vector<Packet> flows(const std::string& from, const std::string& to, unsigned first_port = 0) {
    std::vector<Packet> packets;
    for (unsigned flow = 0; flow < burst; ++flow) {
        const bool v4 = flow < burst / 2;
        const auto address = [&](const std::string& host) {
            return ip(v4 ? "198.18." + host : "2001:db8:" + host.substr(0, 1) + "::" + host.substr(2));
        };
        Packet& packet =
            packets.emplace_back(inet::udp(address(from), address(to), flow % 4 == 3 ? 600 : 64));
        store(&packet[v4 ? sizeof(inet::Ipv4Header) : sizeof(inet::Ipv6Header)],
              BigEndian{uint16_t(first_port + flow + 1)});
    }
    return packets;
}

std::vector<Packet> framed(std::vector<Packet> packets) {
    const Packet addresses{2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2};
    for (Packet& packet : packets)
        packet = addresses + bytes_of(BigEndian{inet::ether_type_of(packet.data())}) + packet;
    return packets;
}

// `send` takes a burst, and says how much of it went.
template <class Send>
size_t offer(const Pool& pool, const std::vector<Packet>& packets, Send send) {
    std::array<rte_mbuf*, burst> room{};
    for (size_t i = 0; i < burst; ++i) room.at(i) = pool.packet(packets[i]);
    const size_t sent = send(Burst{room});
    rte_pktmbuf_free_bulk(room.data() + sent, burst - sent);
    return sent;
}

template <class Receive>
size_t discard(Receive receive) {
    std::array<rte_mbuf*, max_burst> room{};
    const size_t count = receive(Burst{room});
    rte_pktmbuf_free_bulk(room.data(), count);
    return count;
}

void expect_nothing_shared(const std::vector<Lcore>& lcores) {
    take_turns(lcores, warm_up_rounds);
    const Sharing sharing = trace_turns(lcores, traced_rounds);
    EXPECT_THAT(sharing.conflicts, IsEmpty());
    EXPECT_THAT(sharing.moved, Each(Gt(0)));
    EXPECT_GT(sharing.ring_lines, 0U);
}

struct alignas(cache_line) Lines {
    std::array<volatile uint32_t, 2 * cache_line / sizeof(uint32_t)> words{};
};

TEST(Trace, FindsALineThatOneLcoreWritesAndAnotherUses) {
    const auto lines = std::make_unique<Lines>();
    auto& words = lines->words;
    const auto conflicts_with = [&](const std::function<size_t()>& turn) {
        // It stores what is there already, which no comparison of memory would show.
        return trace_turns({{"first", [&] { return words[16] = 0, 1; }}, {"second", turn}}, 1).conflicts;
    };
    EXPECT_THAT(conflicts_with([&] { return words[31] = 0, 1; }), ElementsAre(HasSubstr("second writes")));
    EXPECT_THAT(conflicts_with([&] { return words[31]; }), ElementsAre(HasSubstr("second reads")));
    EXPECT_THAT(conflicts_with([&] { return words[15] = 1, 1; }), IsEmpty());
    const auto straddle = [&] { return *reinterpret_cast<volatile uint64_t*>(&words[15]) = UINT64_MAX, 1; };
    EXPECT_THAT(conflicts_with(straddle), ElementsAre(HasSubstr("second writes")));
}

// Two net_ipoib ports that send to each other, with an lcore for each queue.
struct NetIpoib : testing::TestWithParam<const char*> {
    static constexpr uint16_t queues = 3;

    NetIpoib() {
        for (const int host : {1, 2}) {
            const std::string arguments =
                fmt::format("net_ipoib{0},link=shm:{1},guid=0x{0},ip=198.18.0.{0}/24,ip=2001:db8::{0}/64,{2}",
                            host, std::string{folder / "lab.sock"}, GetParam());
            const uint16_t port =
                ports.emplace_back(idle_loop, EthernetDeviceOptions{arguments, pool.get(), queues, queues})
                    .port();
            for (uint16_t queue = 0; queue < queues; ++queue) {
                const auto send = [=](Burst all) {
                    return rte_eth_tx_burst(port, queue, all.data(), all.size());
                };
                const auto receive = [=](Burst room) {
                    return rte_eth_rx_burst(port, queue, room.data(), room.size());
                };
                const auto frames =
                    framed(flows(fmt::format("0.{}", host), fmt::format("0.{}", 3 - host), burst * queue));
                lcores.push_back(
                    {fmt::format("tx {}.{}", host, queue), [=, this] { return offer(pool, frames, send); }});
                lcores.push_back({fmt::format("rx {}.{}", host, queue), [=] { return discard(receive); }});
            }
        }
    }

    // Runs `work` once traffic has settled, while the control thread stands still.
    void when_settled(const std::function<void()>& work) {
        const auto deadline = std::chrono::steady_clock::now() + 30s;
        for (unsigned steady = 0; steady < warm_up_rounds; std::this_thread::sleep_for(2ms)) {
            ASSERT_LT(std::chrono::steady_clock::now(), deadline);
            const auto moved = take_turns(lcores, 1);
            steady = std::ranges::count(moved, 0) == 0 ? steady + 1 : 0;
        }
        const auto loop = background_control_loop();
        std::atomic<bool> standing{false};
        std::unique_lock lock{*loop};
        Timer stand{*loop, [&] {
                        for (standing = true; standing;) std::this_thread::sleep_for(1ms);
                    }};
        stand.start();
        lock.unlock();
        while (!standing) std::this_thread::yield();
        work();
        standing = false;
        lock.lock();
    }

    TemporaryFolder folder;
    Pool pool{16383};
    ControlLoop idle_loop;  // net_ipoib ports need nothing of it.
    std::list<EthernetDevice> ports;
    std::vector<Lcore> lcores;
};

TEST_P(NetIpoib, QueuesShareOnlyTheirRings) {
    when_settled([this] { expect_nothing_shared(lcores); });
}
INSTANTIATE_TEST_SUITE_P(, NetIpoib, testing::Values("mode=datagram", "mode=connected", "crc=on"));

// Two workers between a host on shm and a net_ring port, each with a queue of both.
struct RouterWorkers : testing::Test, EmptyLab {
    RouterWorkers() {
        std::array<rte_ring*, 2> in{wires[0].get(), wires[1].get()};
        std::array<rte_ring*, 2> out{wires[2].get(), wires[3].get()};
        const std::string name = unique_name("wire");
        ethernet = rte_eth_from_rings(name.c_str(), in.data(), 2, out.data(), 2, 0);
        router.emplace(loop, devices, std::array{1U, 2U});
        router->apply(router::parse_config(fmt::format(config, path, name), "test.toml"));
        host->set_addresses({{ip("198.18.0.2"), 24}, {ip("2001:db8::2"), 64}});
        EXPECT_TRUE(run_until([&] { return host->is_up() && router->port("ib0").interface().is_up(); }));

        const auto next_hops = std::make_shared<std::array<const inet::Adjacency*, burst>>();
        next_hops->fill(gateway.get());
        const auto send = [=, this](Burst all) { return host->tx_queue(0).send(all, next_hops->data()); };
        const auto receive = [this](Burst room) { return host->rx_queue(0).receive(room); };
        lcores.push_back(
            {"host tx", [=, this, all = flows("0.2", "1.2")] { return offer(pool, all, send); }});
        lcores.push_back({"host rx", [=] { return discard(receive); }});
        for (size_t index = 0; index < 2; ++index)
            lcores.push_back(
                {fmt::format("worker {}", index),
                 [=, this, frames = framed(flows("1.2", "0.2"))] { return work(index, frames); }});
    }
    ~RouterWorkers() override {
        router.reset();
        rte_eth_dev_close(ethernet);
    }

    // The adapter's part falls to the worker's own lcore. Says how many went each way, or the fewer.
    size_t work(size_t index, const std::vector<Packet>& frames) {
        const auto as_objects = [](Burst packets) { return reinterpret_cast<void**>(packets.data()); };
        const size_t given = offer(pool, frames, [&](Burst all) {
            return rte_ring_enqueue_burst(wires.at(index).get(), as_objects(all), all.size(), nullptr);
        });
        for (int turn = 0; turn < 16; ++turn) router->workers()[index]->turn();  // Enough for its chores.
        return std::min(given, discard([&](Burst room) {
                            return rte_ring_dequeue_burst(wires.at(2 + index).get(), as_objects(room),
                                                          room.size(), nullptr);
                        }));
    }

    static Owned<rte_ring> wire() { return make_ring(256, sizeof(void*), 0, RING_F_SP_ENQ | RING_F_SC_DEQ); }
    static constexpr std::string_view config = R"(
neighbor = [{{address = "198.18.1.2", mac = "02:00:00:00:00:02"}},
            {{address = "2001:db8:1::2", mac = "02:00:00:00:00:02"}}]
[[port]]
name = "ib0"
link = "shm:{}"
addresses = ["198.18.0.1/24", "2001:db8::1/64"]
[[port]]
name = "eth0"
device = "net_ring_{}"
mac = "02:00:00:00:00:01"
addresses = ["198.18.1.1/24", "2001:db8:1::1/64"]
)";

    Pool pool{16383};
    std::array<Owned<rte_ring>, 4> wires{wire(), wire(), wire(), wire()};
    int ethernet = 0;
    router::Devices devices{loop};
    std::optional<router::Router> router;
    std::unique_ptr<ipoib::Interface> host = ipoib::Interface::open("host", open_port(loop, options(Guid{2})),
                                                                    {}, {{pool.get()}, {SOCKET_ID_ANY}});
    inet::NeighborHandle gateway = host->neighbor(ip("198.18.0.1"));
    std::vector<Lcore> lcores;
};

TEST_F(RouterWorkers, ShareNothing) {
    for (unsigned round = 0; round < warm_up_rounds; ++round, loop.run_for(2ms)) take_turns(lcores, 1);
    expect_nothing_shared(lcores);
    EXPECT_EQ(router->accounts().dropped, 0U);
}

TEST_F(RouterWorkers, WouldShareAQueueThatTwoLcoresUsed) {
    lcores.push_back({"intruder", lcores.front().turn});
    EXPECT_THAT(trace_turns(lcores, 1).conflicts, testing::Contains(HasSubstr("intruder writes")));
}

}  // namespace
}  // namespace ipath::test
