#pragma once

#include <tl/expected.hpp>

#include "ipath/core/counters.hpp"
#include "ipath/ipath_pmd/link/distributor.hpp"
#include "ipath/ipath_pmd/link/packet_copy.hpp"
#include "ipath/ipath_pmd/roce/headers.hpp"

// Translates between RoCEv2's IP packets and the packets with an LRH and a GRH that the rest of the stack
// knows. Packets come in trains with the same headers up to the BTH, so a translation is made once, with the
// ICRC of those headers, and kept for as long as it fits. A `crcs` is what with_crcs() gives.
namespace ipath::roce {

// A Congestion Notification Packet, A17.9.3.
inline constexpr Opcode cnp_opcode{0x81};

IPATH_COUNTER_NAMES(Fault, not_roce, bad_ip_header, bad_length, bad_icrc)

struct IbHeaders {
    Lrh lrh;
    Grh grh;
};

// What comes before the BTH, in both forms.
class Translation {
protected:
    // Those of IPv4 take 28 bytes.
    using IpHeaders = std::array<uint8_t, sizeof(inet::Ipv6Header) + sizeof(UdpHeader)>;

    template <class IpHeader>
    void set_ip_headers(const IpHeader& ip, const UdpHeader& udp);

    // For 16 to 48 bytes.
    static bool are_equal(const uint8_t* one, const uint8_t* other, size_t size) {
        const auto difference = [&](size_t at) {
            return load<__m128i>(one + at) ^ load<__m128i>(other + at);
        };
        const size_t last = size - sizeof(__m128i);
        const __m128i differences = difference(0) | difference(last / 2) | difference(last);
        return _mm_testz_si128(differences, differences) != 0;
    }

    alignas(16) IbHeaders ib_{};
    IpHeaders ip_{};
    uint32_t ip_size_ = sizeof ip_;
    uint32_t transport_size_ = 0;  // From the BTH through the padding.
    uint32_t icrc_so_far_ = 0;
};

// From IP packets. The packets that it makes have no LIDs.
class Inbound : Translation {
public:
    // Fits nothing.
    Inbound() = default;
    // Checks all but the ICRC. `packet` starts at its IP header, and may be any bytes.
    static tl::expected<Inbound, Fault> of(Bytes packet);

    [[nodiscard]] bool fits(Bytes packet) const {
        return packet.size() >= least_size_ && are_equal(packet.data(), ip_.data(), ip_size_);
    }
    [[nodiscard]] const Grh& grh() const { return ib_.grh; }
    [[nodiscard]] uint32_t size() const { return sizeof ib_ + transport_size_; }

    // Of a packet that fits: from the BTH through the padding. The calls below take this.
    [[nodiscard]] Bytes transport_in(Bytes packet) const { return packet.subspan(ip_size_, transport_size_); }
    [[nodiscard]] bool is_intact(auto crcs, Bytes transport) const {
        return crcs.continue_icrc(icrc_so_far_, transport) ==
               load<uint32_t>(std::to_address(transport.end()));
    }
    // Writes size() bytes.
    template <size_t width = 16>
    void write(uint8_t* to, Bytes transport) const {
        store(to, ib_);
        copy_payload<width>(to + sizeof ib_, transport.data(), transport.size());
    }

private:
    template <class IpHeader>
    static tl::expected<Inbound, Fault> of(const IpHeader& ip, Bytes rest);

    size_t least_size_ = SIZE_MAX;
};

// To IP packets.
class Outbound : Translation {
public:
    // Fits nothing, as no packet's LRH is all zeros.
    Outbound() = default;
    // `packet` has a GRH whose GIDs are of one family, and a BTH. `traffic_class` is for one that has none.
    Outbound(Bytes packet, uint8_t traffic_class);

    [[nodiscard]] bool fits(Bytes packet) const {
        return packet.size() == sizeof ib_ + transport_size_ &&
               are_equal(packet.data(), bytes_of(ib_).data(), sizeof ib_) && flow_of(packet) == flow_;
    }
    [[nodiscard]] uint32_t size() const { return ip_size_ + transport_size_ + icrc_size; }

    // Writes size() bytes for a packet that fits, and needs room for at least 48.
    template <class Crcs>
    void write(Crcs crcs, uint8_t* to, Bytes packet) const {
        const Bytes transport = packet.subspan(sizeof ib_);
        const uint32_t icrc = crcs.continue_icrc(icrc_so_far_, transport);
        uint8_t* const bth = to + ip_size_;
        store(to, ip_);
        copy_payload<Crcs::copy_width>(bth, transport.data(), transport.size());
        store(bth + transport.size(), icrc);
    }

private:
    // The same for all of a connection's packets in one direction.
    static uint32_t flow_of(Bytes packet) {
        const Bytes transport = packet.subspan(sizeof(IbHeaders));
        const uint32_t destination = raw(destination_in(transport));
        if (service_of(Opcode{transport[0]}) != Service::ud || transport.size() < sizeof(Bth) + sizeof(Deth))
            return destination;
        return destination ^ raw(load<Deth>(&transport[sizeof(Bth)]).source_qp.get()) << 8;
    }

    uint32_t flow_ = 0;
};

}  // namespace ipath::roce
