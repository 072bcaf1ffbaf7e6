#pragma once

#include <rte_bus_vdev.h>
#include <rte_ethdev.h>

#include "ipath/core/temporary_folder.hpp"
#include "ipath/ipoib/ethdev/mac.hpp"

#include "support/lcore.hpp"
#include "unit/ipoib/host.hpp"

namespace ipoib::ethdev {

using inet::Protocol;
using test::eventually;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;

inline constexpr Mac stock_peer{0x02, 0, 0, 0, 0, 0};  // testpmd's.
inline const IpAddress one = ip("198.18.0.1");
inline const IpAddress two = ip("198.18.0.2");
inline const IpAddress one6 = ip("2001:db8::1");
inline const IpAddress two6 = ip("2001:db8::2");

inline Packet frame(const Mac& to, const Packet& body, std::optional<EtherType> type = {},
                    const Mac& from = {}) {
    return Packet{} + bytes_of(EthernetHeader{to, from, type.value_or(inet::ether_type_of(body.data()))}) +
           body;
}
inline EthernetHeader header_of(const Packet& bytes) { return load<EthernetHeader>(bytes.data()); }
inline Packet body_of(const Packet& bytes) { return {bytes.begin() + frame_header, bytes.end()}; }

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

}  // namespace ipoib::ethdev
