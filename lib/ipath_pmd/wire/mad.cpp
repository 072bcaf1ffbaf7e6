#include "ipath/ipath_pmd/wire/mad.hpp"

#include <algorithm>

#include "ipath/ipath_pmd/wire/smp.hpp"

namespace ipath {

Mad response_to(const Mad& request, uint16_t status) {
    Mad response = request;
    MadHeader& header = response.header;
    if (header.method == UMAD_METHOD_TRAP) {
        header.method = UMAD_METHOD_TRAP_REPRESS;
    } else {
        header.method =
            header.is_get_or_set() ? UMAD_METHOD_GET_RESP : header.method | MadHeader::response_bit;
    }
    header.status = uint16_t(header.is_directed() ? status | UMAD_SMP_DIRECTION : status);
    return response;
}

Mad make_smp(uint8_t method, uint16_t attribute, uint32_t modifier) {
    return {.header = {.base_version = UMAD_BASE_VERSION,
                       .management_class = UMAD_CLASS_SUBN_LID_ROUTED,
                       .class_version = Smp::class_version,
                       .method = method,
                       .attribute = attribute,
                       .modifier = modifier}};
}

Mad make_directed_smp(uint8_t method, uint16_t attribute, uint32_t modifier, Bytes exits) {
    Mad mad = make_smp(method, attribute, modifier);
    auto& smp = mad.as<Smp>();
    smp.header.management_class = UMAD_CLASS_SUBN_DIRECTED_ROUTE;
    smp.directed_slid = smp.directed_dlid = Lid::permissive;
    smp.set_hops(0, exits.size());
    std::ranges::copy(exits, &smp.initial_path[1]);
    return mad;
}

ibv_rate PortInfo::rate() const {
    // The widths are bits for 1, 4, 8, 12 and 2 lanes; the speeds are already multiples of 2.5 Gb/s.
    constexpr std::array lanes_by_bit{1, 4, 8, 12, 2};
    int lanes = 1;
    for (size_t bit = 0; bit < lanes_by_bit.size(); ++bit)
        if (width_active == 1U << bit) lanes = lanes_by_bit[bit];
    const ibv_rate rate = mult_to_ibv_rate(lanes * speed_active_enabled.high());
    return rate == IBV_RATE_MAX ? IBV_RATE_2_5_GBPS : rate;
}

}  // namespace ipath
