#pragma once

#include <deque>

#include "ipath/core/ethernet_device.hpp"
#include "ipath/ipath_pmd/link/device_pump.hpp"
#include "ipath/ipath_pmd/link/link.hpp"

namespace ipath {

// A link on a DPDK port, which it owns and hides from the application. It is up while the device's is.
//
// To the port's queues it looks like any other link. The far end of their rings is a second mesh in this
// process, which a DevicePump joins to the device.
class DeviceLink final : public Link {
public:
    // Opens the device, with these options or with a lower MTU.
    using MakeFraming = std::function<std::unique_ptr<Framing>(const EthernetDeviceOptions&)>;

    // `device` is a port that EAL has probed, or a PCI address or vdev string to probe. Throws SetupError.
    DeviceLink(ControlLoop& loop, const std::string& device, const MakeFraming& make_framing);

    void start() override;
    void stop() override;
    [[nodiscard]] bool is_up() const override { return up_; }
    [[nodiscard]] std::string why_down() const override { return why_down_; }
    [[nodiscard]] ibv_mtu max_mtu() const override { return max_mtu_; }
    [[nodiscard]] std::vector<Gid> roce_gids() const override { return framing_->roce_gids(); }
    void report(Tally& tally) const override;

    [[nodiscard]] Guid default_guid() const { return framing_->default_guid(); }
    [[nodiscard]] Framing& framing() const { return *framing_; }

private:
    struct Letter {
        Mesh* to;
        MeshMessage message;
        FileDescriptor memfd;
    };

    void transmit(Bytes frame) override;
    void reset(const std::string& cause) override;

    void follow_device();
    void attach();
    void detach(const std::string& cause);
    Mesh::Tell mail_to(Mesh& mesh);
    void deliver_mail();

    Owned<rte_mempool> pool_;
    std::unique_ptr<Framing> framing_;
    ibv_mtu max_mtu_;
    bool up_ = false;
    std::string why_down_ = "the port is stopped";
    std::deque<Letter> mail_;
    Timer postman_;
    Timer follower_;
    Mesh far_;
    DevicePump pump_;
};

}  // namespace ipath
