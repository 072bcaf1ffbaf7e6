#pragma once

#include <list>

#include "ipath/rdmacm/rdma_cm/ip_header.hpp"
#include "ipath/rdmacm/rdma_cm/port_spaces.hpp"
#include "ipath/rdmacm/soft_provider.hpp"

namespace rdmacm::rdma_cm {

struct Device {
    std::shared_ptr<Network> network;
    std::shared_ptr<IbCm> cm;
    // Its ids, which hear of each change.
    std::list<SoftId*> ids;
    bool removed = false;
    std::array<ipath::Subscription, 2> watches;
};

// The soft provider: its devices and ports, and the way from a request to its listener.
class Devices final : public SoftProvider {
public:
    using IpAddress = ipath::inet::IpAddress;

    explicit Devices(ipath::ControlLoop& loop) : SoftProvider{loop} {}

    std::unique_ptr<ProviderId> create_id(rdma_port_space space) override;
    ipath::Subscription add(std::shared_ptr<Network> network) override;

    PortSpaces& ports() { return ports_; }
    // The first device that `fits`, or null.
    std::shared_ptr<Device> find(const std::function<bool(const Network&)>& fits) const;
    // Takes requests for this port on every device, present and future, while the result lives.
    ipath::Subscription serve(rdma_port_space space, uint16_t port);

private:
    struct Service {
        unsigned listeners = 0;
        std::map<const IbCm*, ipath::Subscription> on_ports;
    };
    struct Addressed {
        SoftId* listener;
        std::shared_ptr<Device> device;
        IpHeader header;
    };

    void remove(const std::shared_ptr<Device>& device);
    void listen_on(IbCm& cm, const ipath::Port& port, uint64_t id, Service& service);
    [[nodiscard]] std::optional<Addressed> address(const ipath::Port& port, uint64_t id, const Path& path,
                                                   ipath::Bytes private_data) const;

    PortSpaces ports_;
    std::vector<std::shared_ptr<Device>> devices_;
    std::map<uint64_t, Service> services_;
};

}  // namespace rdmacm::rdma_cm
