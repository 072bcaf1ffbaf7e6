#pragma once

#include "ipath/fabric/sm/multicast_groups.hpp"
#include "ipath/ipath_pmd/port/port.hpp"

namespace ipath::sm {

// The SA, IBA chapter 15: ClassPortInfo, paths and multicast memberships. A table has to fit one RMPP
// segment.
class Administrator : Pinned {
public:
    Administrator(Port& port, const Subnet& subnet, MulticastGroups& groups);

private:
    void hear(const Mad& request, const MadAddress& from);
    [[nodiscard]] Mad serve(const Mad& request, const Endpoint& asker);
    [[nodiscard]] Mad change_membership(const Mad& request, const Endpoint& asker);
    [[nodiscard]] std::vector<PathRecord> find_paths(const SaMad& request, const Endpoint& asker) const;

    const Subnet& subnet_;
    MulticastGroups& groups_;
    std::unique_ptr<MadAgent> agent_;
};

}  // namespace ipath::sm
