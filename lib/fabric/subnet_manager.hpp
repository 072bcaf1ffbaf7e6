#pragma once

#include "ipath/ipath_pmd/port/port.hpp"

namespace ipath {

// The embedded subnet manager and SA, which serves the default partition through the port's MAD agents alone.
// On an adapter it manages two ports back to back; on a switch's port 0, the switch and the adapters on it.
//
// It gives way to another of its kind that has a lower GUID. Once it has seen any other subnet manager it
// stops for good, because stepping in for a stopped OpenSM would undo its partitions.
class SubnetManager : Pinned {
public:
    struct Options {
        // The broadcast group's MTU, where the links can carry it.
        ibv_mtu broadcast_mtu = IBV_MTU_2048;
        // Whether it should run, asked whenever the link changes. With none, it always should.
        std::function<bool()> wanted;
    };

    // It starts in the loop's next turn. The port outlives it.
    explicit SubnetManager(Port& port);
    SubnetManager(Port& port, Options options);
    ~SubnetManager();

    [[nodiscard]] bool is_master() const;

private:
    class Sweeper;
    std::unique_ptr<Sweeper> sweeper_;
};

}  // namespace ipath
