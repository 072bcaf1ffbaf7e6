#pragma once

#include "ipath/ipath_pmd/verbs/endpoints.hpp"

// Classic verbs on a port of any rdma-core device. These throw a SetupError.
namespace ipath::verbs {

std::unique_ptr<ProtectionDomain> open_domain(const DevicePort& port);
std::unique_ptr<VerbsQueue> open_queue(const DevicePort& port);

}  // namespace ipath::verbs
