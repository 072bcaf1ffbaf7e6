#include "ipath/ipath_pmd/wire/packet.hpp"

#include <algorithm>

namespace ipath {
namespace {

// The bytes between the BTH and the payload, IBA table 38; none for an opcode that we do not know.
std::optional<size_t> extensions_size(Opcode opcode) {
    constexpr uint8_t immediate = sizeof(Immediate);
    constexpr uint8_t reth = sizeof(Reth);
    constexpr uint8_t aeth = sizeof(Aeth);
    constexpr std::array<uint8_t, raw(Operation::fetch_add) + 1> by_operation{0,
                                                                              0,
                                                                              0,
                                                                              immediate,
                                                                              0,
                                                                              immediate,  // Send
                                                                              reth,
                                                                              0,
                                                                              0,
                                                                              immediate,
                                                                              reth,
                                                                              reth + immediate,  // Write
                                                                              reth,
                                                                              aeth,
                                                                              0,
                                                                              aeth,
                                                                              aeth,  // Read
                                                                              aeth,
                                                                              aeth + sizeof(AtomicAckEth),
                                                                              sizeof(AtomicEth),
                                                                              sizeof(AtomicEth)};

    const Operation operation = operation_of(opcode);
    const Service service = service_of(opcode);
    if ((service == Service::rc && operation <= Operation::fetch_add) ||
        (service == Service::uc && operation <= Operation::write_only_immediate))
        return by_operation[raw(operation)];
    if (opcode == Opcode::ud_send_only || opcode == Opcode::ud_send_only_immediate)
        return sizeof(Deth) + by_operation[raw(operation)];
    return std::nullopt;
}

template <class Header>
Header take(Bytes& bytes) {
    const auto header = load<Header>(bytes.data());
    bytes = bytes.subspan(sizeof header);
    return header;
}

}  // namespace

tl::expected<PacketView, WireFault> parse_packet(Bytes packet) {
    using Fault = tl::unexpected<WireFault>;
    if (packet.size() < sizeof(Lrh) + sizeof(Bth)) return Fault{WireFault::truncated};

    PacketView view;
    Bytes rest = packet;
    view.lrh = take<Lrh>(rest);
    if (view.lrh.version() != 0 || view.lrh.next() < NextHeader::bth) return Fault{WireFault::bad_header};
    if (view.lrh.wire_size() != packet.size() + crcs_size) return Fault{WireFault::bad_length};

    if (view.lrh.next() == NextHeader::grh) {
        if (rest.size() < sizeof(Grh) + sizeof(Bth)) return Fault{WireFault::truncated};
        const Grh& grh = view.grh.emplace(take<Grh>(rest));
        if (grh.version() != 6 || grh.next_header != Grh::next_is_bth) return Fault{WireFault::bad_header};
        if (grh.payload_size.get() != rest.size() + icrc_size) return Fault{WireFault::bad_length};
    }

    view.bth = take<Bth>(rest);
    if (view.bth.version() != 0) return Fault{WireFault::bad_header};
    const auto extensions = extensions_size(view.bth.opcode);
    if (!extensions) return Fault{WireFault::bad_opcode};
    if (rest.size() < *extensions + view.bth.pad()) return Fault{WireFault::truncated};

    std::copy_n(rest.data(), *extensions, view.extensions.data());
    view.payload = rest.subspan(*extensions, rest.size() - *extensions - view.bth.pad());
    if (view.payload.size() > max_payload) return Fault{WireFault::bad_length};
    return view;
}

HeaderTemplate::HeaderTemplate(const Fields& fields) {
    const auto put = [this](const auto& header) {
        store(&bytes_[size_], header);
        size_ += sizeof header;
    };
    const NextHeader next = fields.global ? NextHeader::grh : NextHeader::bth;
    put(Lrh{.vl_version = uint8_t(fields.dest_qp == Qpn::smi ? management_vl << 4 : 0),
            .sl_next = uint8_t(fields.sl << 4 | raw(next)),
            .dlid = fields.dlid,
            .slid = fields.slid});
    if (const auto& global = fields.global)
        put(Grh{
            .version_class_flow = 6U << 28 | global->traffic_class << 20 | (global->flow_label & 0xf'ffff),
            .next_header = Grh::next_is_bth,
            .hop_limit = global->hop_limit,
            .sgid = global->sgid,
            .dgid = global->dgid});
    put(Bth{.pkey = fields.pkey, .dest_qp = fields.dest_qp});
}

std::vector<uint8_t> make_datagram(const HeaderTemplate& headers, Qkey qkey, Qpn source, Bytes payload) {
    const auto rest = uint32_t(sizeof(Deth) + payload.size());
    std::vector<uint8_t> packet(headers.packet_size(rest));
    uint8_t* deth = headers.stamp(packet.data(), Opcode::ud_send_only, Psn{}, rest);
    store(deth, Deth{.qkey = qkey, .source_qp = source});
    std::ranges::copy(payload, deth + sizeof(Deth));
    return packet;
}

}  // namespace ipath
