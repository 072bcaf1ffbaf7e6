#pragma once

#include <set>

#include "ipath/rdmacm/kernel_provider.hpp"

namespace rdmacm::kernel {

class KernelId;

// The kernel provider: one event channel of librdmacm's, read by the control loop, and the ports in use.
class Channel final : public KernelProvider {
public:
    explicit Channel(ipath::ControlLoop& loop);

    std::unique_ptr<ProviderId> create_id(rdma_port_space space) override;
    ipath::Subscription add(std::shared_ptr<ipath::Port> port) override;

    // For its ids.
    ipath::Subscription enlist(KernelId& id);
    // The port that the kernel has bound this to, if it has been added.
    [[nodiscard]] std::shared_ptr<ipath::Port> port_of(const rdma_cm_id& id) const;

private:
    void read_events();

    std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel*)> channel_;
    std::vector<std::shared_ptr<ipath::Port>> ports_;
    std::set<KernelId*> ids_;
    ipath::Subscription watch_;
};

}  // namespace rdmacm::kernel
