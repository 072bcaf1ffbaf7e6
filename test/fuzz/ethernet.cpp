// Frames from an Ethernet device: the cable's framing and RoCE's, with the distributor behind them, and the
// VLANs, ARP and ND of the Ethernet interface under RoCE.
#include "ipath/inet/ip.hpp"
#include "ipath/ipath_pmd/link/cable.hpp"
#include "ipath/ipath_pmd/roce/link.hpp"
#include "ipath/ipath_pmd/wire/crc.hpp"

#include "forgery.hpp"
#include "support/pool.hpp"
#include "support/roce_packets.hpp"
#include "target.hpp"
#include "unit/fabric/raw_end.hpp"
#include "unit/fabric/wire_pair.hpp"
#include "unit/inet/packets.hpp"

namespace ipath::fuzz {
namespace {

using inet::EtherType;
using inet::operator+;

enum class Kind : uint8_t { cable, roce, roce_on_vlan, count };
// What the rest of a step is. The first two are given good lengths and checksums.
enum class Content : uint8_t { ib_packet, typed_body, frame, count };

constexpr uint16_t vlan = 7;
constexpr inet::MacAddress stranger{2, 0, 0, 0, 0, 2};

template <Kind kind>
struct Device {
    Device() {
        link->report_to({[] {}, [this](Bytes) { ++control_packets; }});
        link->start();
        loop.run_for(10ms);
        REQUIRE(link->is_up());
    }

    std::unique_ptr<DeviceLink> open() {
        if (kind == Kind::cable) return open_cable(loop, wire.name(0));
        return roce::open_link(loop, wire.name(0),
                               {.addresses = {{inet::ip("198.18.0.1"), 24}, {inet::ip("2001:db8::1"), 64}},
                                .vlan = kind == Kind::roce_on_vlan ? std::optional{vlan} : std::nullopt});
    }
    [[nodiscard]] inet::Interface& interface() const {
        return static_cast<roce::Host&>(link->framing()).interface();
    }

    [[nodiscard]] Buffer frame_of(EtherType type, const Buffer& body) const {
        const auto own =
            kind == Kind::cable ? stranger : load<inet::MacAddress>(interface().link_address().bytes.data());
        if (kind != Kind::roce_on_vlan)
            return Buffer{} + bytes_of(inet::EthernetHeader{own, stranger, type}) + body;
        return Buffer{} + bytes_of(inet::EthernetHeader{own, stranger, EtherType::vlan}) +
               bytes_of(BigEndian{vlan}) + bytes_of(BigEndian{type}) + body;
    }

    // Empty for a packet that RoCE has no form for.
    [[nodiscard]] Buffer frame_of(const Buffer& packet) const {
        if (kind == Kind::cable) {
            Buffer frame = packet + Buffer(crcs_size);
            add_crcs(frame);
            return frame_of(EtherType{0x88b5}, frame);
        }
        if (packet.size() < sizeof(roce::IbHeaders) + sizeof(Bth)) return {};
        const Buffer ip = test::to_ip(packet);
        return frame_of(inet::ether_type_of(ip.data()), ip);
    }

    // Gives how many packets came of it.
    size_t hear(const Buffer& frame) {
        // The data path reads the EtherType before it has checked the length.
        rte_mbuf* mbuf = exact_packet(pool.get(), frame, 0, sizeof(inet::EthernetHeader)).release();
        REQUIRE(rte_ring_enqueue(wire.towards(0), mbuf) == 0);
        const size_t packets = queues.receive(0).size() + queues.receive(1).size();
        loop.run_for(1ms);
        for (void* sent = nullptr; rte_ring_dequeue(wire.towards(1), &sent) == 0;)
            rte_pktmbuf_free(static_cast<rte_mbuf*>(sent));
        return packets + std::exchange(control_packets, 0);
    }

    // A packet is passed on or counted, once.
    void play(Step& step) {
        const auto content = step.choose<Content>();
        const auto type = step.take<BigEndian<EtherType>>().get();
        Buffer bytes = step.rest();
        if (content == Content::typed_body) repair_ip(bytes), bytes = frame_of(type, bytes);
        if (content == Content::ib_packet) bytes = frame_of(sealed(bytes));
        if (content != Content::ib_packet && kind != Kind::cable) return void(hear(bytes));
        const uint64_t before = refused();
        const size_t passed = hear(bytes);
        REQUIRE(passed + refused() == before + 1);
    }

    [[nodiscard]] uint64_t refused() const { return total(*link, "rx_drop_", "rx_congestion_notifications"); }

    void finish() {
        REQUIRE(rte_mempool_full(pool.get()));
        if (kind == Kind::cable) return;
        for (const auto& neighbor : interface().neighbors())
            interface().set_neighbor(neighbor.address, std::nullopt);
    }

    test::Pool pool{63, 0};
    ControlLoop loop{ControlLoop::Time::simulated};
    test::WirePair wire;
    std::unique_ptr<DeviceLink> link = open();
    test::RawQueues queues{loop, *link, 2};
    size_t control_packets = 0;
};

template <Kind kind>
void run_on(std::span<Step> steps) {
    play_in(shared<Device<kind>>(), steps);
    shared<Device<kind>>().finish();
}

void run(Bytes input) {
    std::vector<Step> steps = steps_of(input);
    constexpr std::array runs{run_on<Kind::cable>, run_on<Kind::roce>, run_on<Kind::roce_on_vlan>};
    steps.front().among(runs)(steps);
}

std::vector<Script> seeds() {
    std::vector<Script> all;
    for (const Kind kind : {Kind::cable, Kind::roce, Kind::roce_on_vlan}) {
        for (const char* prefix : {"198.18.0.", "2001:db8::"})
            for (const Qpn qpn : {test::ip_qpn, Qpn::gsi, Qpn::multicast}) {
                const GlobalRoute route{{inet::ip(std::string{prefix} + "2").bytes},
                                        {inet::ip(std::string{prefix} + "1").bytes}};
                const Buffer packet =
                    test::tagged_packet({.global = route, .dest_qp = qpn}, raw(EtherType::ipv4), 1, 64);
                all.emplace_back()(kind)(Content::ib_packet, uint16_t{}, packet);
            }
        for (const Sample& sample : samples(inet::LinkAddress::of(stranger), 2, 1))
            if (kind != Kind::cable)
                all.emplace_back()(kind)(Content::typed_body, BigEndian{sample.type}, sample.body);
    }
    const Buffer packet = test::tagged_packet({.dest_qp = test::ip_qpn}, raw(EtherType::arp), 1, 64);
    all.emplace_back()(Kind::cable)(Content::frame, uint16_t{},
                                    shared<Device<Kind::cable>>().frame_of(packet));
    return all;
}

const Target target{"ethernet", run, seeds};

}  // namespace
}  // namespace ipath::fuzz
