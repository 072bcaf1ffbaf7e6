#pragma once

#include "ipath/rdmacm/provider.hpp"

namespace rdmacm {

// The kernel's RDMA CM, through librdmacm, for verbs: ports of any kind: InfiniBand, RoCE or iWARP.
// Addresses, routes and port spaces are the host's.
class KernelProvider : public Provider {
public:
    // Throws a SetupError if the kernel has no RDMA CM for programs. Hold the loop's lock.
    static std::unique_ptr<KernelProvider> create(ipath::ControlLoop& loop);

    // Ids may use this port for as long as the result lives. Requests that reach other ports are rejected,
    // and addresses that lead to them give ENODEV. When it goes, its ids get DEVICE_REMOVAL. Hold the loop's
    // lock.
    virtual ipath::Subscription add(std::shared_ptr<ipath::Port> port) = 0;

protected:
    using Provider::Provider;
};

}  // namespace rdmacm
