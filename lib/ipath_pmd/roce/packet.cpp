#include "ipath/ipath_pmd/roce/packet.hpp"

#include "ipath/ipath_pmd/wire/crc.hpp"

namespace ipath::roce {
namespace {

using inet::Ipv4Header;
using inet::Ipv6Header;
using Refusal = tl::unexpected<Fault>;

struct IbHeaders {
    Lrh lrh;
    Grh grh;
};

// A copy with ones in the fields that a router may change, A17.3.3.
Ipv4Header masked(Ipv4Header header) {
    header.tos = header.ttl = 0xff;
    header.checksum = 0xffff;
    return header;
}
Ipv6Header masked(Ipv6Header header) {
    header.version_class_flow = header.version_class_flow.get() | 0x0fff'ffff;
    header.hop_limit = 0xff;
    return header;
}

// `transport` runs from the BTH through the padding. This overwrites what lies before it with the headers as
// the ICRC sees them, so that one pass covers everything.
template <class IpHeader>
uint32_t icrc_of(const IpHeader& ip, const UdpHeader& udp, MutableBytes transport) {
    struct Covered {
        std::array<uint8_t, sizeof(Lrh)> lrh;
        IpHeader ip;
        UdpHeader udp;
    } covered{{}, masked(ip), udp};
    covered.lrh.fill(0xff);
    covered.udp.checksum = 0xffff;
    uint8_t* start = transport.data() - sizeof covered;
    store(start, covered);

    uint8_t& congestion = transport[offsetof(Bth, congestion)];
    const uint8_t kept = std::exchange(congestion, 0xff);
    const uint32_t icrc = masked_icrc({start, sizeof covered + transport.size()});
    congestion = kept;
    return icrc;
}

// `ip` is a copy, and `rest` is what follows it.
template <class IpHeader>
tl::expected<MutableBytes, Fault> decapsulate(const IpHeader& ip, MutableBytes rest) {
    if (rest.size() < sizeof(UdpHeader)) return Refusal{Fault::bad_length};
    const auto udp = load<UdpHeader>(rest.data());
    if (udp.destination_port.get() != udp_port) return Refusal{Fault::not_roce};

    // The UDP checksum is ignored: senders leave it 0, and the ICRC covers the same bytes.
    const Grh grh = grh_for(ip);
    const size_t size = grh.payload_size.get();
    const size_t frame_size = sizeof(IbHeaders) + size + vcrc_size;
    if (size < sizeof(Bth) + icrc_size || size % 4 != 0 || frame_size > max_packet_size ||
        sizeof udp + size > rest.size() || sizeof udp + size != udp.length.get())
        return Refusal{Fault::bad_length};
    const MutableBytes transport = rest.subspan(sizeof udp, size - icrc_size);
    if (icrc_of(ip, udp, transport) != load<uint32_t>(transport.data() + transport.size()))
        return Refusal{Fault::bad_icrc};

    uint8_t* frame = transport.data() - sizeof(IbHeaders);
    store(frame, IbHeaders{{.sl_next = raw(NextHeader::grh), .words = uint16_t(frame_size / 4)}, grh});
    return MutableBytes{frame, frame_size};
}

// Routers spread flows by this, so it is the same for all of a connection's packets in one direction.
uint16_t source_port_for(const Grh& grh, Bytes transport) {
    constexpr uint16_t first_dynamic_port = 0xc000;
    const auto bth = load<Bth>(transport.data());
    uint32_t flow = grh.flow_label() << 12 ^ raw(bth.dest_qp.get());
    if (service_of(bth.opcode) == Service::ud)
        flow ^= raw(load<Deth>(&transport[sizeof bth]).source_qp.get()) << 8;
    return first_dynamic_port | uint16_t(flow * 0x9e37'79b9U >> 18);
}

template <class IpHeader>
MutableBytes encapsulate(const IpHeader& ip, const UdpHeader& udp, MutableBytes transport) {
    store(transport.data() + transport.size(), icrc_of(ip, udp, transport));
    uint8_t* packet = transport.data() - sizeof udp - sizeof ip;
    store(packet, ip);
    store(packet + sizeof ip, udp);
    return {packet, sizeof ip + udp.length.get()};
}

}  // namespace

tl::expected<MutableBytes, Fault> from_ip(MutableBytes packet) {
    if (packet.size() < sizeof(Ipv4Header)) return Refusal{Fault::bad_ip_header};
    if (inet::is_ipv4(packet.data())) {
        const auto ip = load<Ipv4Header>(packet.data());
        if (ip.protocol != inet::Protocol::udp) return Refusal{Fault::not_roce};
        // RoCE has neither options nor fragments.
        if (ip.version_ihl != plain_ipv4 || (ip.flags_offset.get() & ~Ipv4Header::dont_fragment) != 0 ||
            inet::internet_checksum(bytes_of(ip)) != 0)
            return Refusal{Fault::bad_ip_header};
        return decapsulate(ip, packet.subspan(sizeof ip));
    }
    if (packet.size() < sizeof(Ipv6Header) || packet[0] >> 4 != 6) return Refusal{Fault::bad_ip_header};
    const auto ip = load<Ipv6Header>(packet.data());
    if (ip.next_header != inet::Protocol::udp) return Refusal{Fault::not_roce};
    // As GIDs, these would pass for IPv4's.
    if (ip.source.is_v4() || ip.destination.is_v4()) return Refusal{Fault::bad_ip_header};
    return decapsulate(ip, packet.subspan(sizeof ip));
}

MutableBytes to_ip(MutableBytes frame, uint8_t traffic_class) {
    auto grh = load<Grh>(&frame[sizeof(Lrh)]);
    if (grh.traffic_class() != 0) traffic_class = grh.traffic_class();
    // We do not slow down for a congestion mark, so we must not invite one in place of a drop.
    grh.version_class_flow = 6U << 28 | uint32_t(traffic_class & ~ecn_bits) << 20 | grh.flow_label();
    if (grh.hop_limit == 0) grh.hop_limit = default_hop_limit;

    const MutableBytes transport = frame.first(frame.size() - crcs_size).subspan(sizeof(IbHeaders));
    const UdpHeader udp{source_port_for(grh, transport), udp_port,
                        uint16_t(sizeof udp + transport.size() + icrc_size)};
    return address_of(grh.dgid).is_v4() ? encapsulate(ipv4_header_for(grh), udp, transport)
                                        : encapsulate(ipv6_header_for(grh), udp, transport);
}

}  // namespace ipath::roce
