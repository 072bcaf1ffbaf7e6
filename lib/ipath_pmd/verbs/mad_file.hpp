#pragma once

#include "ipath/ipath_pmd/port/port.hpp"

namespace ipath::verbs {

IPATH_COUNTER_NAMES(MadEvent, tx_mads, rx_mads, tx_mads_still_awaited, tx_drop_mad_refused)

// A port's /dev/infiniband/umad node, and the agents registered on it. It belongs to the port's control loop.
class MadFile : Pinned {
public:
    // Throws a SetupError.
    MadFile(const Port& port, const std::string& device, uint8_t number);
    ~MadFile();

    std::unique_ptr<MadAgent> open_agent(MadAgent::Options options);
    void report(Tally& tally) const { events_.report(tally); }

private:
    class Agent;
    void read();

    const Port& port_;
    int fd_;
    std::map<uint32_t, const Agent*> agents_;
    Counters<MadEvent> events_;
    Subscription watch_;
};

}  // namespace ipath::verbs
