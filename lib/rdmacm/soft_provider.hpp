#pragma once

#include "ipath/rdmacm/network.hpp"
#include "ipath/rdmacm/provider.hpp"

namespace rdmacm {

// Our own RDMA CM, on the IB CM, for the software HCA's ports.
class SoftProvider : public Provider {
public:
    static std::unique_ptr<SoftProvider> create(ipath::ControlLoop& loop);

    // A device, for as long as the result lives. Wildcard listeners take it in; when it goes, its ids get
    // DEVICE_REMOVAL. Hold the loop's lock.
    virtual ipath::Subscription add(std::shared_ptr<Network> network) = 0;

protected:
    using Provider::Provider;
};

}  // namespace rdmacm
