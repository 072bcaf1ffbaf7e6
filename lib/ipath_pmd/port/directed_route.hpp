#pragma once

#include <optional>

#include "ipath/ipath_pmd/wire/smp.hpp"

namespace ipath {

struct DirectedStep {
    enum class Kind : uint8_t { discard, deliver, exit_by_port, route_by_lid };
    Kind kind = Kind::discard;
    uint8_t port = 0;
    Lid lid{};
};

// What one node does with a directed SMP, IBA 14.2.2. It moves the hop pointer and notes the return path.
// `entry` is the port that the SMP came in by, or none for one that the node itself sends.
DirectedStep take_directed_step(Smp& smp, NodeType node, std::optional<uint8_t> entry);

}  // namespace ipath
