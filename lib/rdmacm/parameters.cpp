#include "ipath/rdmacm/parameters.hpp"

#include <fmt/core.h>

namespace rdmacm {

std::string to_string(const Address& address) {
    const std::string ip = to_string(address.ip);
    return address.ip.is_v4() ? fmt::format("{}:{}", ip, address.port)
                              : fmt::format("[{}]:{}", ip, address.port);
}

}  // namespace rdmacm
