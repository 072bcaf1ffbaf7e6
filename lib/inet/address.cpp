#include "ipath/inet/address.hpp"

#include <algorithm>
#include <charconv>

#include <arpa/inet.h>
#include <fmt/core.h>

#include "ipath/core/error.hpp"

namespace ipath::inet {
namespace {

bool parse_whole(std::string_view text, uint8_t& value, int base) {
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
    return error == std::errc{} && end == text.end();
}

}  // namespace

IpAddress IpAddress::parse(std::string_view text) {
    const std::string terminated{text};
    std::array<uint8_t, 16> wire{};
    if (text.find('\0') == std::string_view::npos) {
        if (inet_pton(AF_INET, terminated.c_str(), wire.data()) == 1) return from_v4(wire.data());
        if (inet_pton(AF_INET6, terminated.c_str(), wire.data()) == 1 && !from_v6(wire.data()).is_v4())
            return from_v6(wire.data());
    }
    throw SetupError{fmt::format("\"{}\" is not an IP address", text),
                     "write it as 198.18.0.1 or 2001:db8::1"};
}

Prefix Prefix::parse(std::string_view text) {
    const size_t slash = text.find('/');
    if (slash == std::string_view::npos)
        throw SetupError{fmt::format("\"{}\" has no prefix length", text),
                         "write it as 198.18.0.1/24 or 2001:db8::1/64"};
    Prefix prefix{.address = IpAddress::parse(text.substr(0, slash))};
    const size_t bits = 8 * prefix.address.wire().size();
    if (!parse_whole(text.substr(slash + 1), prefix.length, 10) || prefix.length > bits)
        throw SetupError{fmt::format("\"{}\" has a bad prefix length", text),
                         fmt::format("use 0 to {}", bits)};
    return prefix;
}

Prefix Prefix::network() const {
    Prefix result = *this;
    int kept = length + (address.is_v4() ? 96 : 0);
    for (uint8_t& byte : result.address.bytes) {
        byte &= uint8_t(0xff00 >> std::clamp(kept, 0, 8));
        kept -= 8;
    }
    return result;
}

bool Prefix::contains(const IpAddress& other) const {
    return other.family() == address.family() && Prefix{other, length}.network() == network();
}

LinkAddress LinkAddress::of(Bytes wire) {
    LinkAddress address{};
    address.size = uint8_t(std::min(wire.size(), address.bytes.size()));
    std::copy_n(wire.begin(), address.size, address.bytes.begin());
    return address;
}

LinkAddress LinkAddress::parse(std::string_view text, size_t size) {
    LinkAddress address{.size = uint8_t(size)};
    bool good = text.size() == 3 * size - 1;
    for (size_t i = 0; good && i < size; ++i)
        good =
            parse_whole(text.substr(3 * i, 2), address.bytes.at(i), 16) && (i == 0 || text[3 * i - 1] == ':');
    if (!good)
        throw SetupError{fmt::format("\"{}\" is not a link address", text),
                         fmt::format("write {} pairs of hex digits with colons between them", size)};
    return address;
}

std::string to_string(const IpAddress& address) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    return inet_ntop(address.is_v4() ? AF_INET : AF_INET6, address.wire().data(), text.data(), text.size());
}

std::string to_string(const Prefix& prefix) {
    return fmt::format("{}/{}", to_string(prefix.address), prefix.length);
}

std::string to_string(const LinkAddress& address) {
    std::string text;
    for (const uint8_t byte : address.wire()) text += fmt::format("{}{:02x}", text.empty() ? "" : ":", byte);
    return text;
}

}  // namespace ipath::inet
