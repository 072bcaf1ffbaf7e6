#pragma once

#include "ipath/inet/arp.hpp"
#include "ipath/inet/nd.hpp"
#include "ipath/ipoib/ethdev/bridge.hpp"

#include "ethdev.hpp"
#include "unit/ipoib/subnet.hpp"

namespace ipoib::ethdev {

using inet::ArpMessage;
using inet::LinkAddress;

// The driver below its ethdev shell, on port `a` of a subnet in simulated time. It has no ip=.
struct Bridged : Subnet {
    Bridged() { activate(); }

    void start(std::shared_ptr<Port> port) {
        bridge = std::make_unique<Bridge>(std::move(port), settings, QueueSettings{0, {{pool.get()}}, {{}}},
                                          learned);
        EXPECT_TRUE(run_until([this] { return bridge->is_up(); }));
    }
    // Whether it was accepted.
    bool send(const Packet& bytes) const {
        rte_mbuf* packet = pool.packet(bytes);
        return TxQueue::burst(&bridge->tx_queue(0), &packet, 1) == 1 || (rte_pktmbuf_free(packet), false);
    }
    [[nodiscard]] std::vector<Packet> receive() const {
        std::vector<Packet> frames;
        for (rte_mbuf* packet = nullptr; RxQueue::burst(&bridge->rx_queue(0), &packet, 1) == 1;)
            frames.push_back(test::contents(Owned<rte_mbuf>{packet}.get()));
        return frames;
    }
    [[nodiscard]] uint64_t count(const std::string& name) const { return test::counter(*bridge, name); }

    // Has a bare QP on port `b` ask for us, as the host at this address.
    void introduce(const RawPeer& peer, const IpAddress& address, const HardwareAddress& as) {
        const auto ours = bridge->engine().address().link_address();
        if (address.is_v4())
            peer.send(
                a.lid(), ours, EtherType::arp,
                ArpMessage{ArpMessage::Operation::request, as.link_address(), address, {}, one}.build());
        else
            peer.send(a.lid(), ours, EtherType::ipv6,
                      inet::NdMessage{inet::NdType::neighbor_solicitation, address, one6, one6, 0,
                                      as.link_address()}
                          .build());
    }

    test::Pool pool;
    Settings settings{.name = "net_ipoib0", .mac = {2, 0, 0, 0, 1, 1}};
    Learned learned;
    std::unique_ptr<Bridge> bridge;
};

}  // namespace ipoib::ethdev
