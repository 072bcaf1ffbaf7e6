#pragma once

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

}  // namespace ipath
