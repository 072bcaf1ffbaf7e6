#include "ipath/ipoib/ethdev/offloads.hpp"

#include <rte_gro.h>
#include <rte_tcp.h>

#include "ethdev.hpp"

namespace ipoib::ethdev {
namespace {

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
    Packet data(19'001);  // DPDK 24.11's GRO joins at most 20 segments.
    for (size_t i = 0; i < data.size(); ++i) data[i] = uint8_t(i % 251);
    a->send(large_segment(*a, data, 0));
    a->send(large_segment(*a, data, 1000));
    EXPECT_THAT(a->drops(), ElementsAre(Pair("tx_drop_cannot_segment", 1)));

    std::array<rte_mbuf*, 20> segments{};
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

TEST_F(Ethdev, CutsACloneIntoPiecesThatOwnTheirHeaders) {
    plug();
    const auto pool = Segmenter::make_pool(SOCKET_ID_ANY);
    const Owned<rte_mbuf> original{large_segment(*a, Packet(3000, 7), 1000)};
    Segmenter segmenter{pool.get()};
    ASSERT_EQ(segmenter.cut(rte_pktmbuf_clone(original.get(), original->pool)), Segmenter::Outcome::done);
    for (const rte_mbuf* piece : segmenter.pending()) {
        EXPECT_TRUE(RTE_MBUF_DIRECT(piece));
        const Packet bytes = test::contents(piece);
        EXPECT_EQ(Packet(bytes.begin() + 54, bytes.end()), Packet(1000, 7));
    }
    EXPECT_EQ(segmenter.discard(), 3U);
    EXPECT_EQ(rte_mbuf_refcnt_read(original.get()), 1);
    EXPECT_TRUE(rte_mempool_full(pool.get()));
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
