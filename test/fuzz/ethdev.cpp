// net_ipoib between a link and an application that both say anything: the datagram receiver, the resolver,
// ARP and ND translation in both directions, IGMP and MLD snooping, and the offloads.
#include "ipath/fabric/subnet_manager.hpp"
#include "ipath/inet/arp.hpp"
#include "ipath/inet/nd.hpp"
#include "ipath/inet/steering.hpp"
#include "ipath/ipoib/ethdev/bridge.hpp"

#include "local_peer.hpp"
#include "support/pool.hpp"
#include "tap.hpp"
#include "unit/inet/packets.hpp"
#include "unit/management/mads.hpp"

namespace ipath::fuzz {
namespace {

using namespace ipoib::ethdev;  // NOLINT(google-build-using-namespace)
using inet::EtherType;

enum class Action : uint8_t { arrive, transmit, wait, count };

struct Network {
    Network() {
        tap.plug_in();
        link_of(*port).accept_data();
        tap.pass();
    }

    // The LocalPeer, so that what is sent to it can be seen.
    [[nodiscard]] ipoib::HardwareAddress neighbor() const {
        return {0, peer.qpn(), port->attributes().gids.front()};
    }

    test::Pool receive_pool{127, 512};
    test::Pool send_pool{2047, 1024};
    ControlLoop loop{ControlLoop::Time::simulated};
    Tap tap{loop, {}};
    std::shared_ptr<SoftPort> port = tap.add_adapter(Guid{0xa});
    std::shared_ptr<SoftPort> other = tap.add_adapter(Guid{0xb});
    Subscription enabled = port->enable();
    SubnetManager manager{*other};
    LocalPeer peer{loop, port->link()};
};

// The rest of the step is the packet.
struct Passage {
    BigEndian<EtherType> type;
    uint8_t repair = 1;
    // From the link, bits for a ring and for multicast. From the application, which MAC.
    uint8_t way = 0;
    uint8_t first_size = 0;
    uint8_t offloads = 0;
    uint16_t padding = 0;
    // Copies that go ahead of it, unspoiled, so that it ends a train.
    uint8_t leaders = 0;
    uint8_t spoiled_offset = 0;
    uint8_t spoiled_bits = 0;
};

class Nic {
public:
    explicit Nic(Step& step) {
        const std::string addresses = ",ip=198.18.0.1/24,ip=2001:db8::1/64,gateway=198.18.0.2";
        settings_ = {"fuzz",
                     Arguments::parse("fuzz", "link=shm:/unused" + (step.flag() ? addresses : "")),
                     {2, 0, 0, 0, 0, 1}};
        const bool offloads = step.flag();
        // Segmentation's pool is slow to make.
        const uint64_t segments = step.byte() == 'S' ? RTE_ETH_TX_OFFLOAD_TCP_TSO : 0;
        if (step.flag()) settings_.mtu = 68;
        queues_.rx = {{.pool = network_.receive_pool.get(), .offloads = offloads ? RxQueue::offloads : 0}};
        queues_.tx = {{.offloads = (offloads ? TxQueue::checksum_offloads : 0) | segments}};
        bridge_ = std::make_unique<Bridge>(network_.port, settings_, queues_, learned_);
        network_.tap.pass();
        REQUIRE(bridge_->is_up());
    }

    void play(Step& step) {
        const auto action = step.choose<Action>();
        if (action == Action::wait) {
            network_.loop.run_for(budget_.spend(step));
        } else {
            const auto passage = step.take<Passage>();
            Buffer body = step.rest();
            body.resize(body.size() + passage.padding % 2400);
            if (passage.repair % 2 != 0) repair_ip(body);
            action == Action::arrive ? arrive(passage, body) : transmit(passage, body);
        }
        receive();
        network_.tap.pass();
        receive();
    }

    void finish() {
        bridge_.reset();
        network_.tap.pass();
        network_.tap.forget();
        network_.peer.receive([](const PacketView&) {});
        REQUIRE(rte_mempool_full(network_.receive_pool.get()) && rte_mempool_full(network_.send_pool.get()));
    }

private:
    void arrive(const Passage& passage, const Buffer& body) {
        using inet::operator+;
        // The LocalPeer has the first lane.
        constexpr Qpn own_qpn = qpn_at(Lane{2}, 0);
        constexpr Qkey broadcast_qkey{0x0b1b};
        const PortAttributes& port = network_.port->attributes();
        HeaderTemplate::Fields fields{
            .slid = port.lid, .dlid = port.lid, .pkey = Pkey::default_full, .dest_qp = own_qpn};
        if ((passage.way & 2) != 0) {
            fields.dlid = Lid::first_multicast;
            fields.dest_qp = Qpn::multicast;
            fields.global = GlobalRoute{port.gids.front(), test::broadcast_mgid};
        }
        Buffer packet = make_datagram(HeaderTemplate{fields}, broadcast_qkey, network_.peer.qpn(),
                                      buffer_of(ipoib::tag_of(passage.type.get())) + body);
        for (int left = passage.leaders % 10; left > 0; --left)
            network_.peer.send(Plane::datagram, own_qpn, packet);
        packet[passage.spoiled_offset % packet.size()] ^= passage.spoiled_bits;
        if ((passage.way & 1) != 0) {
            network_.peer.send(Plane::datagram, own_qpn, packet);
        } else {
            link_of(*network_.port).hear(sealed(packet));
        }
    }

    void transmit(const Passage& passage, const Buffer& body) {
        using inet::operator+;
        const std::array macs{alias_of(network_.neighbor()), broadcast_mac, Mac{2}};
        const EthernetHeader header{macs.at(passage.way % macs.size()), settings_.mac, passage.type};
        Buffer frame = buffer_of(bytes_of(header)) + body;
        if (rte_mempool_avail_count(network_.send_pool.get()) < 256) return;
        std::vector<rte_mbuf*> burst(1 + passage.leaders % 10);
        for (rte_mbuf*& packet : burst) {
            const bool is_last = &packet == &burst.back();
            if (is_last) frame[passage.spoiled_offset % frame.size()] ^= passage.spoiled_bits;
            packet = is_last ? exact_packet(network_.send_pool.get(), frame, passage.first_size).release()
                             : network_.send_pool.packet(frame);
            if ((passage.offloads & 1) != 0)
                packet->ol_flags |= RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_TCP_CKSUM;
            if ((passage.offloads & 2) != 0) packet->ol_flags |= RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_TCP_SEG;
            packet->tx_offload = rte_mbuf_tx_offload(frame_header, 20, 20, 256 + passage.offloads, 0, 0, 0);
        }
        const size_t sent = TxQueue::burst(&bridge_->tx_queue(0), burst.data(), burst.size());
        rte_pktmbuf_free_bulk(burst.data() + sent, burst.size() - sent);
    }

    // The application sees only frames that Ethernet could have carried.
    void receive() {
        std::array<rte_mbuf*, 16> room{};
        for (rte_mbuf* packet :
             Burst{room}.first(RxQueue::burst(&bridge_->rx_queue(0), room.data(), room.size()))) {
            rte_mbuf_sanity_check(packet, 1);
            const Buffer frame = test::contents(Owned<rte_mbuf>{packet}.get());
            REQUIRE(frame.size() >= frame_header + sizeof(inet::Ipv4Header));
            const auto header = load<EthernetHeader>(frame.data());
            const Bytes body = Bytes{frame}.subspan(frame_header);
            REQUIRE(!is_group(header.source) &&
                    (is_group(header.destination) || header.destination == settings_.mac));
            if (header.type.get() == EtherType::arp) {
                REQUIRE(inet::ArpMessage::parse(body, sizeof(Mac)));
            } else if (inet::is_address_resolution(header.type.get(), body)) {
                REQUIRE(inet::NdMessage::parse(body, sizeof(Mac)));
            }
        }
        network_.peer.receive(
            [](const PacketView& packet) { REQUIRE(packet.payload.size() <= mtu_bytes(IBV_MTU_2048)); });
    }

    Network& network_ = shared<Network>();
    Settings settings_;
    QueueSettings queues_;
    Learned learned_;
    std::unique_ptr<Bridge> bridge_;
    TimeBudget budget_{1100ms};
};

std::vector<Script> seeds() {
    std::vector<Script> all;
    const auto from_link = samples(shared<Network>().neighbor().link_address(), 2, 1);
    const auto from_application = samples(inet::LinkAddress::of(Mac{2, 0, 0, 0, 0, 1}), 1, 2);
    const auto start = [&](bool has_addresses, int segments) -> Script& {
        return all.emplace_back()(has_addresses, all.size() % 3 == 0, segments)(
            Action::arrive, Passage{EtherType::arp}, from_link.front().body);
    };
    for (const bool has_addresses : {false, true})
        for (size_t i = 0; i < from_link.size(); ++i) {
            const auto way = uint8_t(i + size_t{has_addresses});
            start(has_addresses, 0)(Action::transmit,
                                    Passage{from_application[i].type, 1, way, 0, way, 0, way},
                                    from_application[i].body)(
                Action::arrive, Passage{from_link[i].type, 1, way, 0, 0, 0, way}, from_link[i].body);
        }
    const auto segment = inet::ip_packet(inet::ip("198.18.0.1"), inet::ip("198.18.0.2"), inet::Protocol::tcp,
                                         Buffer(20, 0x50));
    start(true, 'S')(Action::transmit, Passage{EtherType::ipv4, 1, 0, 0, 2, 900}, segment)(
        Action::arrive, Passage{EtherType::ipv4, 1, 1, 0, 0, 480}, segment);
    return all;
}

const Target target{"ethdev", play<Nic>, seeds};

}  // namespace
}  // namespace ipath::fuzz
