#pragma once

#include <cstdint>

#include <fmt/core.h>

// Lines go to DPDK's log, as type "pmd.net.ipath": --log-level=pmd.net.ipath:debug shows them all.
namespace ipath::log {

enum class Level : uint8_t { error, warning, info, debug };

void write(Level level, fmt::string_view format, fmt::format_args arguments);

template <class... Args>
void error(fmt::format_string<Args...> format, Args&&... arguments) {
    write(Level::error, format, fmt::make_format_args(arguments...));
}
template <class... Args>
void warning(fmt::format_string<Args...> format, Args&&... arguments) {
    write(Level::warning, format, fmt::make_format_args(arguments...));
}
template <class... Args>
void info(fmt::format_string<Args...> format, Args&&... arguments) {
    write(Level::info, format, fmt::make_format_args(arguments...));
}
template <class... Args>
void debug(fmt::format_string<Args...> format, Args&&... arguments) {
    write(Level::debug, format, fmt::make_format_args(arguments...));
}

}  // namespace ipath::log
