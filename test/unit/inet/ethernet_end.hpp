#pragma once

#include "ipath/inet/ethernet_interface.hpp"

#include "packets.hpp"
#include "support/pool.hpp"

namespace ipath::inet {

// An interface, driven as a worker would.
struct EthernetEnd {
    EthernetEnd(ControlLoop& loop, const EthernetDeviceOptions& device, const std::vector<Prefix>& addresses)
        : pool{device.pool}, interface{make_ethernet_interface(loop, {.device = device})} {
        interface->set_addresses(addresses);
    }

    EthernetEnd(const EthernetEnd& untagged, uint16_t vlan, const std::vector<Prefix>& addresses)
        : pool{untagged.pool}, interface{make_vlan_interface(*untagged.interface, {.vlan = vlan})} {
        interface->set_addresses(addresses);
    }

    // A refused packet must be as it was.
    bool send(Owned<rte_mbuf> packet, const Adjacency* next_hop = nullptr) const {
        const Packet before = test::contents(packet.get());
        rte_mbuf* given = packet.release();
        if (interface->tx_queue(0).send({&given, 1}, &next_hop) == 1) return true;
        packet.reset(given);
        EXPECT_EQ(test::contents(given), before);
        return false;
    }
    bool send(const Packet& packet, const Adjacency* next_hop = nullptr) const {
        return send(make_packet(pool, packet), next_hop);
    }

    void poll() {
        std::array<rte_mbuf*, 32> room{};
        for (rte_mbuf* packet : Burst{room}.first(interface->rx_queue(0).receive(room))) {
            const Packet& bytes = received.emplace_back(test::contents(packet));
            EXPECT_EQ(RTE_ETH_IS_IPV4_HDR(packet->packet_type) != 0, is_ipv4(bytes.data()));
            multicasts += size_t{(packet->ol_flags & link_multicast_flag) != 0};
            rte_pktmbuf_free(packet);
        }
    }

    [[nodiscard]] uint64_t count(const std::string& name) const {
        Tally tally;
        interface->report(tally);
        return tally.at(name);
    }

    rte_mempool* pool;
    std::unique_ptr<Interface> interface;
    std::vector<Packet> received;
    size_t multicasts = 0;
};

}  // namespace ipath::inet
