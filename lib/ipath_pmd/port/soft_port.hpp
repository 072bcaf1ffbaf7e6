#pragma once

#include "ipath/ipath_pmd/link/link.hpp"
#include "ipath/ipath_pmd/port/node_hardware.hpp"

namespace ipath {

// A port of the software HCA: its state, its SMA, QP0 and QP1, on any link.
class SoftPort final : public Port {
public:
    SoftPort(ControlLoop& loop, std::string name, std::unique_ptr<Link> link, Guid guid);
    ~SoftPort() override;

    [[nodiscard]] const PortAttributes& attributes() const override;
    [[nodiscard]] std::string why_down() const override;
    void report(Tally& tally) const override;
    Subscription enable() override;
    std::unique_ptr<MadAgent> open_agent(MadAgent::Options options) override;
    // Defined beside the channel, in transport/.
    std::unique_ptr<DatagramChannel> open_datagram(const DatagramOptions& options) override;
    std::unique_ptr<ConnectedChannel> open_connected(const ConnectedOptions& options) override;
    std::unique_ptr<ProtectionDomain> open_domain() override;
    std::unique_ptr<VerbsQueue> open_queue() override;

    [[nodiscard]] Link& link() const;
    [[nodiscard]] KeyViolations& violations();
    // PortInfo's CapabilityMask.
    [[nodiscard]] uint32_t capabilities() const;

    // Sends a packet by the control path. One for our own LID loops back, in a later turn, and a multicast
    // goes both ways.
    void send_control(Bytes packet);
    // UD packets from the control path that are not for QP0 or QP1. The handler checks everything but their
    // form, and says whether the packet was for it; one that is for nobody is a counted drop.
    Subscription on_control_datagram(std::function<bool(const PacketView&)> handler);

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace ipath
