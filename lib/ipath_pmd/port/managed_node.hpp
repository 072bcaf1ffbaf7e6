#pragma once

#include "ipath/ipath_pmd/port/node_hardware.hpp"

namespace ipath {

// The management plane of a one-port adapter or of a switch: the ports' states, QP0 and QP1, directed routes,
// the SMA with its traps, the PMA, MAD agents and loopback. It belongs to the control lcore.
//
// Its end port, which has the LID and the agents, is an adapter's port 1 or a switch's port 0. A switch's
// port 0 is Active as soon as it has a LID.
class ManagedNode : Pinned {
public:
    // `hardware` is not called before the constructor returns.
    ManagedNode(ControlLoop& loop, NodeHardware& hardware, const NodeIdentity& identity);
    ~ManagedNode();

    // A port's link has come up with this MTU, or gone down. The port keeps its LID and P_Keys. A switch
    // sends trap 128.
    void link_up(uint8_t port, ibv_mtu max_mtu);
    void link_down(uint8_t port);

    // Takes a packet that came in by `port` and is for this node: by its DLID, or as a directed SMP.
    void receive(uint8_t port, Bytes packet);
    // Sends a packet from the end port. One for the node itself loops back in a later turn, and a multicast
    // goes both ways.
    void send(Bytes packet);
    // Throws SetupError if another agent serves one of the methods.
    std::unique_ptr<MadAgent> open_agent(MadAgent::Options options);

    [[nodiscard]] ControlLoop& loop() const;
    [[nodiscard]] const PortAttributes& attributes() const;
    [[nodiscard]] const NodePort& port(uint8_t number) const;
    [[nodiscard]] KeyViolations& violations();
    void report(Tally& tally) const;

private:
    class State;
    std::unique_ptr<State> state_;
};

}  // namespace ipath
