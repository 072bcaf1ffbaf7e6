#pragma once

#include <map>

#include "ipath/ipath_pmd/port/port.hpp"

namespace ipath {

// A node's MAD agents: which of them a MAD is for, and the part of a transaction ID that says so.
class AgentTable : Pinned {
public:
    using Send = std::function<void(const Mad&, const MadAddress& to)>;

    // `sm_presence` is called when the first subnet manager's agent opens, and when the last one closes.
    AgentTable(Send send, std::function<void(bool present)> sm_presence)
        : send_{std::move(send)}, sm_presence_{std::move(sm_presence)} {}

    // Throws SetupError if another agent serves one of the methods.
    std::unique_ptr<MadAgent> open(MadAgent::Options options);
    // False if the MAD is for no agent.
    bool dispatch(const Mad& mad, const MadAddress& from) const;

private:
    class Agent;

    [[nodiscard]] const Agent* server_of(uint8_t management_class, uint8_t version, uint8_t method) const;

    Send send_;
    std::function<void(bool)> sm_presence_;
    std::map<uint32_t, const Agent*> agents_;
    uint32_t last_number_ = 0;
    unsigned subnet_managers_ = 0;
};

}  // namespace ipath
