#pragma once

#include "ipath/ipoib/ethdev/aliases.hpp"

namespace ipoib::ethdev {

// Checks on the neighbours whose aliases are in use, as the resolver does on its own. A peer can come back at
// another LID or QPN without a word, and an application that sees Ethernet has no reason to ask. It belongs
// to the control lcore.
class Prober : Pinned {
public:
    Prober(Engine& engine, Aliases& aliases, std::map<Mac, Learned::Watch>& watches);

    enum class Outcome : uint8_t {
        unasked,
        confirmed,
        moved,  // The address has another alias now.
    };
    // For ARP or ND in which a neighbour gives `address` as its own.
    Outcome hear(const IpAddress& address, const std::optional<HardwareAddress>& sender);

private:
    void look();
    void ask(const Mac& alias, const HardwareAddress& peer, Learned::Watch& watch);

    Engine& engine_;
    Aliases& aliases_;
    std::map<Mac, Learned::Watch>& watches_;
    std::multimap<IpAddress, Mac> asked_;  // At the last look.
    Timer looker_;
};

}  // namespace ipoib::ethdev
