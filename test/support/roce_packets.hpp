#pragma once

#include "ipath/ipath_pmd/roce/packet.hpp"
#include "ipath/ipath_pmd/wire/crc_paths.hpp"

// RoCE's translations, for one packet at a time.
namespace ipath::test {

inline tl::expected<std::vector<uint8_t>, roce::Fault> from_ip(Bytes packet) {
    const auto translation = roce::Inbound::of(packet);
    if (!translation) return tl::unexpected{translation.error()};
    const Bytes transport = translation->transport_in(packet);
    if (!translation->is_intact(chosen_crc_path(), transport)) return tl::unexpected{roce::Fault::bad_icrc};
    std::vector<uint8_t> result(translation->size());
    translation->write(result.data(), transport);
    return result;
}

inline std::vector<uint8_t> to_ip(Bytes packet) {
    const roce::Outbound translation{packet, 0};
    std::vector<uint8_t> result(std::max<size_t>(translation.size(), sizeof(roce::IbHeaders)));
    translation.write(PortableCrcs{}, result.data(), packet);
    result.resize(translation.size());
    return result;
}

}  // namespace ipath::test
