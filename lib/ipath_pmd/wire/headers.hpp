#pragma once

#include "ipath/ipath_pmd/wire/types.hpp"

// The packet headers of IBA volume 1, chapters 7 to 9.
namespace ipath {

inline constexpr size_t icrc_size = 4;
inline constexpr size_t vcrc_size = 2;
inline constexpr size_t crcs_size = icrc_size + vcrc_size;
inline constexpr size_t max_payload = 4096;
// LRH, GRH, BTH, RETH and immediate data, a full payload and both CRCs.
inline constexpr size_t max_packet_size = 8 + 40 + 12 + 16 + 4 + max_payload + crcs_size;

inline constexpr uint8_t management_vl = 15;

enum class NextHeader : uint8_t { raw, raw_ipv6, bth, grh };

struct Lrh {  // Local Route Header, 7.7
    uint8_t vl_version;
    uint8_t sl_next;
    BigEndian<Lid> dlid;
    BigEndian<uint16_t> words;  // From the LRH through the ICRC.
    BigEndian<Lid> slid;

    [[nodiscard]] constexpr uint8_t vl() const { return vl_version >> 4; }
    [[nodiscard]] constexpr uint8_t version() const { return vl_version & 0xf; }
    [[nodiscard]] constexpr uint8_t sl() const { return sl_next >> 4; }
    [[nodiscard]] constexpr NextHeader next() const { return NextHeader(sl_next & 3); }
    // From the LRH through the VCRC.
    [[nodiscard]] constexpr uint32_t wire_size() const { return (words.get() & 0x7ffU) * 4 + vcrc_size; }
};

struct Grh {  // Global Route Header, 8.3
    static constexpr uint8_t next_is_bth = 0x1b;

    BigEndian<uint32_t> version_class_flow;
    BigEndian<uint16_t> payload_size;  // From the BTH through the ICRC.
    uint8_t next_header;
    uint8_t hop_limit;
    Gid sgid;
    Gid dgid;

    [[nodiscard]] constexpr uint8_t version() const { return version_class_flow.get() >> 28; }
    [[nodiscard]] constexpr uint8_t traffic_class() const { return uint8_t(version_class_flow.get() >> 20); }
    [[nodiscard]] constexpr uint32_t flow_label() const { return version_class_flow.get() & 0xf'ffff; }
};

// An opcode is a service in the top three bits and an operation in the rest, 9.2.1.
enum class Service : uint8_t { rc = 0x00, uc = 0x20, ud = 0x60, congestion = 0x80 };
enum class Operation : uint8_t {
    send_first,
    send_middle,
    send_last,
    send_last_immediate,
    send_only,
    send_only_immediate,
    write_first,
    write_middle,
    write_last,
    write_last_immediate,
    write_only,
    write_only_immediate,
    read_request,
    read_response_first,
    read_response_middle,
    read_response_last,
    read_response_only,
    acknowledge,
    atomic_acknowledge,
    compare_swap,
    fetch_add,
};
enum class Opcode : uint8_t { ud_send_only = 0x64, ud_send_only_immediate = 0x65 };

constexpr Opcode opcode_of(Service service, Operation operation) {
    return Opcode(raw(service) | raw(operation));
}
constexpr Service service_of(Opcode opcode) { return Service(raw(opcode) & 0xe0); }
constexpr Operation operation_of(Opcode opcode) { return Operation(raw(opcode) & 0x1f); }
constexpr bool is_response(Opcode opcode) {
    return opcode >= opcode_of(Service::rc, Operation::read_response_first) &&
           opcode <= opcode_of(Service::rc, Operation::atomic_acknowledge);
}

struct Bth {  // Base Transport Header, 9.2
    static constexpr uint8_t solicited_bit = 0x80;
    static constexpr uint8_t migrated_bit = 0x40;
    static constexpr uint8_t pad_shift = 4;
    static constexpr uint8_t ack_request_bit = 0x80;

    Opcode opcode;
    uint8_t flags;  // SE, MigReq, PadCnt, TVer.
    BigEndian<Pkey> pkey;
    uint8_t congestion;
    BigEndian<Qpn, 3> dest_qp;
    uint8_t ack_request;
    BigEndian<Psn, 3> psn;

    [[nodiscard]] constexpr uint32_t pad() const { return (flags >> pad_shift) & 3; }
    [[nodiscard]] constexpr uint8_t version() const { return flags & 0xf; }
};

struct Deth {  // Datagram Extended Transport Header, 9.3.2
    BigEndian<Qkey> qkey;
    uint8_t reserved;
    BigEndian<Qpn, 3> source_qp;
};

struct Reth {  // RDMA Extended Transport Header, 9.3.3
    BigEndian<uint64_t> address;
    BigEndian<uint32_t> rkey;
    BigEndian<uint32_t> length;
};

struct AtomicEth {  // 9.3.4
    BigEndian<uint64_t> address;
    BigEndian<uint32_t> rkey;
    BigEndian<uint64_t> swap_or_add;
    BigEndian<uint64_t> compare;
};

struct Aeth {  // ACK Extended Transport Header, 9.3.5
    uint8_t syndrome;
    BigEndian<uint32_t, 3> msn;
};

struct AtomicAckEth {
    BigEndian<uint64_t> original;
};

struct Immediate {
    BigEndian<uint32_t> value;
};

static_assert(sizeof(Lrh) == 8 && sizeof(Grh) == 40 && sizeof(Bth) == 12 && sizeof(Deth) == 8);
static_assert(sizeof(Reth) == 16 && sizeof(AtomicEth) == 28 && sizeof(Aeth) == 4);

}  // namespace ipath
