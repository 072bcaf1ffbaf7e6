#include "config/infiniband.hpp"

#include <algorithm>

namespace ipath::router {

InfinibandOptions::InfinibandOptions(const PortConfig& config) {
    for (const auto& [key, value] : config.attachment.infiniband) set(key, value);
    port.identity = config.name;
    interface.router = true;
}

std::string InfinibandOptions::set(std::string_view key, std::string_view value) {
    if (std::ranges::count(PortOptions::keys, key) > 0)
        port.set(key, value);
    else
        interface.set(key, value);
    if (key == "guid" && port.guid) return ipath::to_string(*port.guid);
    if (key == "pkey" && interface.pkey) return ipath::to_string(*interface.pkey);
    if (key == "mtu" && interface.mtu) return std::to_string(*interface.mtu);
    if (key == "gid") return to_string(inet::IpAddress::parse(value));
    return std::string{value};
}

}  // namespace ipath::router
