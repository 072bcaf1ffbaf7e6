#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace ipath {

// All of `text` as a number: decimal, or hex after 0x.
template <class Unsigned>
std::optional<Unsigned> parse_number(std::string_view text) {
    const bool hex = text.starts_with("0x") || text.starts_with("0X");
    if (hex) text.remove_prefix(2);
    Unsigned value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value, hex ? 16 : 10);
    return error == std::errc{} && end == text.end() ? std::optional{value} : std::nullopt;
}

}  // namespace ipath
