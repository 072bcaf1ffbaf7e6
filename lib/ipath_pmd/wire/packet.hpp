#pragma once

#include <optional>
#include <vector>

#include <tl/expected.hpp>

#include "ipath/core/counters.hpp"
#include "ipath/ipath_pmd/wire/headers.hpp"

// Inside the stack, a packet runs from its LRH through its padding. The CRCs are the link's business.
namespace ipath {

IPATH_COUNTER_NAMES(WireFault, truncated, bad_length, bad_header, bad_opcode)

// A packet whose headers are whole and agree with its length. The headers are copies, so they can be trusted
// even when the packet lies in memory that a peer can write.
struct PacketView {
    Lrh lrh;
    std::optional<Grh> grh;
    Bth bth;
    std::array<uint8_t, sizeof(AtomicEth)> extensions;  // What the opcode puts between BTH and payload.
    Bytes payload;                                      // Without padding.

    template <class Header>
    [[nodiscard]] Header extension(size_t offset = 0) const {
        return load<Header>(&extensions[offset]);
    }
    [[nodiscard]] Deth deth() const { return extension<Deth>(); }
};

tl::expected<PacketView, WireFault> parse_packet(Bytes packet);

struct GlobalRoute {
    Gid sgid;
    Gid dgid;
    uint32_t flow_label = 0;
    uint8_t traffic_class = 0;
    uint8_t hop_limit = 0;

    bool operator==(const GlobalRoute&) const = default;
};

// The LRH, any GRH and the BTH of the packets that take one route to one QP, ready to be stamped out.
class HeaderTemplate {
public:
    static constexpr size_t max_size = sizeof(Lrh) + sizeof(Grh) + sizeof(Bth);

    struct Fields {
        Lid slid;
        Lid dlid;
        uint8_t sl = 0;
        std::optional<GlobalRoute> global;
        Pkey pkey;
        Qpn dest_qp;
    };

    HeaderTemplate() = default;
    explicit HeaderTemplate(const Fields& fields);

    [[nodiscard]] uint32_t size() const { return size_; }
    [[nodiscard]] bool is_global() const { return size_ == max_size; }
    [[nodiscard]] Lrh lrh() const { return load<Lrh>(bytes_.data()); }
    [[nodiscard]] Bth bth() const { return load<Bth>(&bytes_[size_ - sizeof(Bth)]); }

    // The size of a packet with `rest` bytes of extension headers and payload.
    [[nodiscard]] uint32_t packet_size(uint32_t rest) const { return size_ + round_up(rest, 4); }

    // Writes the headers and zeroes the padding. The caller then writes `rest` bytes at the result.
    uint8_t* stamp(uint8_t* packet, Opcode opcode, Psn psn, uint32_t rest, uint8_t flags = 0,
                   bool ack_request = false) const {
        const uint32_t total = packet_size(rest);
        store(packet + total - 4, uint32_t{0});
        if (is_global()) {
            std::memcpy(packet, bytes_.data(), max_size);
            reinterpret_cast<Grh*>(packet + sizeof(Lrh))->payload_size =
                uint16_t(total + icrc_size - sizeof(Lrh) - sizeof(Grh));
        } else {
            std::memcpy(packet, bytes_.data(), sizeof(Lrh) + sizeof(Bth));
        }
        reinterpret_cast<Lrh*>(packet)->words = uint16_t((total + icrc_size) / 4);
        auto* bth = reinterpret_cast<Bth*>(packet + size_ - sizeof(Bth));
        bth->opcode = opcode;
        bth->flags = uint8_t(flags | Bth::migrated_bit | (-rest & 3) << Bth::pad_shift);
        store(&bth->ack_request, BigEndian{uint32_t(ack_request) << 31 | psn.value()});
        return packet + size_;
    }

private:
    std::array<uint8_t, max_size> bytes_{};
    uint32_t size_ = 0;
};

// A whole UD Send, for the control path.
std::vector<uint8_t> make_datagram(const HeaderTemplate& headers, Qkey qkey, Qpn source, Bytes payload);

}  // namespace ipath
