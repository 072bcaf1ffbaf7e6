#include "ipath/ipath_pmd/wire/types.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

namespace ipath {

Gid Gid::of(Guid guid, uint64_t prefix) {
    Gid gid{};
    store(gid.bytes.data(), BigEndian{prefix});
    store(&gid.bytes[8], BigEndian{guid});
    return gid;
}

std::string to_string(Guid guid) { return fmt::format("{:#018x}", raw(guid)); }

std::string to_string(Pkey pkey) { return fmt::format("{:#06x}", raw(pkey)); }

std::string to_string(const Gid& gid) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    return inet_ntop(AF_INET6, gid.bytes.data(), text.data(), text.size());
}

}  // namespace ipath
