#include "ipath/ipath_pmd/roce/packet.hpp"

#include "ipath/ipath_pmd/wire/crc_paths.hpp"

namespace ipath::roce {
namespace {

using inet::Ipv4Header;
using inet::Ipv6Header;
using Refusal = tl::unexpected<Fault>;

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

// Routers spread flows by this.
uint16_t source_port_for(const Grh& grh, uint32_t flow) {
    constexpr uint16_t first_dynamic_port = 0xc000;
    return first_dynamic_port | uint16_t((grh.flow_label() << 12 ^ flow) * 0x9e37'79b9U >> 18);
}

}  // namespace

template <class IpHeader>
void Translation::set_ip_headers(const IpHeader& ip, const UdpHeader& udp) {
    store(ip_.data(), ip);
    store(&ip_[sizeof ip], udp);
    ip_size_ = sizeof ip + sizeof udp;
    transport_size_ = udp.length.get() - sizeof udp - icrc_size;

    struct Covered {
        std::array<uint8_t, sizeof(Lrh)> lrh;
        IpHeader ip;
        UdpHeader udp;
    } covered{{}, masked(ip), udp};
    covered.lrh.fill(0xff);
    covered.udp.checksum = 0xffff;
    icrc_so_far_ = chosen_crc_path().continue_icrc(0, bytes_of(covered));
}

// `rest` is what follows `ip`.
template <class IpHeader>
tl::expected<Inbound, Fault> Inbound::of(const IpHeader& ip, Bytes rest) {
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

    Inbound made;
    made.ib_ = {{.sl_next = raw(NextHeader::grh), .words = uint16_t(frame_size / 4)}, grh};
    made.set_ip_headers(ip, udp);
    made.least_size_ = sizeof ip + sizeof udp + size;
    return made;
}

tl::expected<Inbound, Fault> Inbound::of(Bytes packet) {
    if (packet.size() < sizeof(Ipv4Header)) return Refusal{Fault::bad_ip_header};
    if (inet::is_ipv4(packet.data())) {
        const auto ip = load<Ipv4Header>(packet.data());
        if (ip.protocol != inet::Protocol::udp) return Refusal{Fault::not_roce};
        // RoCE has neither options nor fragments.
        if (ip.version_ihl != plain_ipv4 || (ip.flags_offset.get() & ~Ipv4Header::dont_fragment) != 0 ||
            inet::internet_checksum(bytes_of(ip)) != 0)
            return Refusal{Fault::bad_ip_header};
        return of(ip, packet.subspan(sizeof ip));
    }
    if (packet.size() < sizeof(Ipv6Header) || packet[0] >> 4 != 6) return Refusal{Fault::bad_ip_header};
    const auto ip = load<Ipv6Header>(packet.data());
    if (ip.next_header != inet::Protocol::udp) return Refusal{Fault::not_roce};
    // As GIDs, these would pass for IPv4's.
    if (ip.source.is_v4() || ip.destination.is_v4()) return Refusal{Fault::bad_ip_header};
    return of(ip, packet.subspan(sizeof ip));
}

Outbound::Outbound(Bytes packet, uint8_t traffic_class) : flow_{flow_of(packet)} {
    ib_ = load<IbHeaders>(packet.data());
    Grh grh = ib_.grh;
    if (grh.traffic_class() != 0) traffic_class = grh.traffic_class();
    // We do not slow down for a congestion mark, so we must not invite one in place of a drop.
    grh.version_class_flow = 6U << 28 | uint32_t(traffic_class & ~ecn_bits) << 20 | grh.flow_label();
    if (grh.hop_limit == 0) grh.hop_limit = default_hop_limit;

    const UdpHeader udp{source_port_for(grh, flow_), udp_port,
                        uint16_t(sizeof udp + packet.size() - sizeof ib_ + icrc_size)};
    if (address_of(grh.dgid).is_v4()) {
        set_ip_headers(ipv4_header_for(grh), udp);
    } else {
        set_ip_headers(ipv6_header_for(grh), udp);
    }
}

}  // namespace ipath::roce
