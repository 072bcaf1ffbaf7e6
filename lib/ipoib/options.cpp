#include "ipath/ipoib/options.hpp"

#include <fmt/core.h>

#include "ipath/core/error.hpp"
#include "ipath/core/number.hpp"
#include "ipath/inet/address.hpp"

namespace ipoib {
namespace {

using ipath::SetupError;

ipath::Pkey parse_pkey(std::string_view text) {
    const auto value = ipath::parse_number<uint32_t>(text);
    if (!value || *value > UINT16_MAX || !is_valid(ipath::Pkey(*value)))
        throw SetupError{fmt::format("\"{}\" is not a P_Key", text),
                         "use 0x0001 to 0x7fff or 0x8001 to 0xffff"};
    return ipath::Pkey(*value);
}

Mode parse_mode(std::string_view text) {
    for (const Mode mode : {Mode::datagram, Mode::connected})
        if (text == to_string(mode)) return mode;
    throw SetupError{fmt::format("\"{}\" is not a mode", text), "use datagram or connected"};
}

uint32_t parse_mtu(std::string_view text) {
    const auto value = ipath::parse_number<uint32_t>(text);
    if (!value || *value < Options::min_mtu || *value > Options::max_connected_mtu)
        throw SetupError{fmt::format("\"{}\" is not an MTU that IPoIB can have", text),
                         fmt::format("use {} to {}, or in connected mode to {}", Options::min_mtu,
                                     Options::max_datagram_mtu, Options::max_connected_mtu)};
    return *value;
}

ipath::Gid parse_gid(std::string_view text) {
    try {
        const auto address = ipath::inet::IpAddress::parse(text);
        const ipath::Gid gid{address.bytes};
        if (!address.is_v4() && !gid.is_multicast() && gid.guid() != ipath::Guid::none) return gid;
    } catch (const SetupError&) {  // NOLINT(bugprone-empty-catch): its advice is about IP addresses.
    }
    throw SetupError{fmt::format("\"{}\" is not a unicast GID", text), "write it as fe80::2:c903:0:1"};
}

}  // namespace

void Options::set(std::string_view key, std::string_view value) {
    if (key == "pkey")
        pkey = parse_pkey(value);
    else if (key == "mode")
        mode = parse_mode(value);
    else if (key == "mtu")
        mtu = parse_mtu(value);
    else if (key == "gid")
        gid = parse_gid(value);
    else
        throw SetupError{fmt::format("\"{}\" is not an IPoIB option", key), "use pkey, mode, mtu or gid"};
}

void Options::validate() const {
    if (mode == Mode::datagram && max_mtu() > max_datagram_mtu)
        throw SetupError{fmt::format("an MTU of {} is too high for datagrams", max_mtu()),
                         fmt::format("use mode=connected, or at most {}", max_datagram_mtu)};
}

std::string_view to_string(Mode mode) { return mode == Mode::connected ? "connected" : "datagram"; }

}  // namespace ipoib
