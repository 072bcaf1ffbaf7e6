#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ipath/core/dpdk.hpp"
#include "ipath/inet/address.hpp"

namespace ipath::test {

// One of the groups of 239.0.0.0/8.
inline inet::IpAddress numbered_group(unsigned number) {
    const BigEndian<uint32_t> address{0xef00'0000 + number};
    return inet::IpAddress::from_v4(&address);
}

// Leaves the pool empty while the result lives.
std::vector<Owned<rte_mbuf>> take_all(rte_mempool* pool);

// While this lives, DPDK's memory runs out for this thread after so many allocations, as hugepages would.
class ScarceMemory : Pinned {
public:
    explicit ScarceMemory(unsigned allocations);
    ~ScarceMemory();
};

// Has memory run out at each of the allocations that `set_up` makes in turn, until it succeeds. Each failure
// must be a SetupError that says how to get more. The result is how many there were.
unsigned refusals_for_want_of_memory(const std::function<void()>& set_up);

}  // namespace ipath::test
