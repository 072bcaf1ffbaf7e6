#pragma once

#include <infiniband/umad_types.h>

#include "ipath/ipath_pmd/wire/types.hpp"

namespace ipath {

// The common header of a management datagram, IBA 13.4.3. Its values are in <infiniband/umad_types.h>.
struct MadHeader {
    static constexpr uint8_t response_bit = 0x80;

    uint8_t base_version;
    uint8_t management_class;
    uint8_t class_version;
    uint8_t method;
    BigEndian<uint16_t> status;
    BigEndian<uint16_t> class_specific;
    BigEndian<uint64_t> transaction;
    BigEndian<uint16_t> attribute;
    BigEndian<uint16_t> reserved;
    BigEndian<uint32_t> modifier;

    [[nodiscard]] constexpr bool is_response() const {
        return (method & response_bit) != 0 || method == UMAD_METHOD_TRAP_REPRESS;
    }
    [[nodiscard]] constexpr bool is_get_or_set() const {
        return method == UMAD_METHOD_GET || method == UMAD_METHOD_SET;
    }
    [[nodiscard]] constexpr bool is_directed() const {
        return management_class == UMAD_CLASS_SUBN_DIRECTED_ROUTE;
    }
    [[nodiscard]] constexpr bool is_smp() const {
        return is_directed() || management_class == UMAD_CLASS_SUBN_LID_ROUTED;
    }
    // The status without a directed SMP's direction bit.
    [[nodiscard]] constexpr uint16_t outcome() const {
        return status.get() & (is_directed() ? 0x7fff : 0xffff);
    }
};

struct Mad {
    MadHeader header;
    std::array<uint8_t, 232> data;

    // The same 256 bytes in one class's layout.
    template <class Layout>
    [[nodiscard]] const Layout& as() const {
        static_assert(sizeof(Layout) <= sizeof(Mad) && alignof(Layout) == 1);
        return reinterpret_cast<const Layout&>(*this);
    }
    template <class Layout>
    Layout& as() {
        return const_cast<Layout&>(static_cast<const Mad&>(*this).as<Layout>());
    }
};
static_assert(sizeof(Mad) == 256);

// The request itself, turned into its response: the method, the status and a directed SMP's direction.
Mad response_to(const Mad& request, uint16_t status = UMAD_STATUS_SUCCESS);

// Two four-bit fields in one byte.
class Nibbles {
public:
    constexpr Nibbles() = default;
    constexpr Nibbles(unsigned high, unsigned low) : byte_{uint8_t(high << 4 | (low & 0xf))} {}
    [[nodiscard]] constexpr uint8_t high() const { return byte_ >> 4; }
    [[nodiscard]] constexpr uint8_t low() const { return byte_ & 0xf; }
    constexpr void set_high(unsigned value) { *this = {value, low()}; }
    constexpr void set_low(unsigned value) { *this = {high(), value}; }
    constexpr bool operator==(const Nibbles&) const = default;

private:
    uint8_t byte_;
};

// The time that our agents promise to answer within: 4.096 us * 2^18, about a second.
inline constexpr uint8_t response_time_value = 18;

struct ClassPortInfo {  // 13.4.8.1
    static constexpr uint16_t id = UMAD_ATTR_CLASS_PORT_INFO;
    static constexpr unsigned capabilities2_shift = 5;

    uint8_t base_version;
    uint8_t class_version;
    BigEndian<uint16_t> capabilities;
    BigEndian<uint32_t> capabilities2_response_time;
    std::array<uint8_t, 64> redirection_and_traps;

    [[nodiscard]] constexpr uint32_t capabilities2() const {
        return capabilities2_response_time.get() >> capabilities2_shift;
    }
};
static_assert(sizeof(ClassPortInfo) == sizeof(umad_class_port_info));

}  // namespace ipath
