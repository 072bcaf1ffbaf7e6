#pragma once

#include <map>

#include "ipath/ipath_pmd/port/subnet_agent.hpp"
#include "ipath/ipath_pmd/wire/pma.hpp"

namespace ipath {

// The PMA, IBA 16.1. A reset only moves a mark, so the totals that the data path keeps are never written.
class PerformanceAgent : Pinned {
public:
    PerformanceAgent(const NodeHardware& hardware, const SubnetAgent& ports)
        : hardware_{hardware}, ports_{ports} {}

    // The response to a Get or a Set.
    Mad serve(const Mad& request);

private:
    // For each attribute and port, the totals at the last reset, by their bit in CounterSelect.
    using Marks = std::array<uint64_t, 16>;

    template <class Attribute>
    uint16_t serve_counters(PmaMad& mad);

    const NodeHardware& hardware_;
    const SubnetAgent& ports_;
    std::map<std::pair<uint16_t, uint8_t>, Marks> marks_;
};

}  // namespace ipath
