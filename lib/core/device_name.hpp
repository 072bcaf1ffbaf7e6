#pragma once

#include <string_view>

namespace ipath {

// A vdev string or a PCI address, less its arguments.
constexpr std::string_view device_name(std::string_view device) { return device.substr(0, device.find(',')); }

}  // namespace ipath
