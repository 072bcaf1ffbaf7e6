#pragma once

#include "ipath/ipoib/engine.hpp"
#include "ipath/rdmacm/network.hpp"

namespace ipoib {

// An interface as the RDMA CM sees it. The engine outlives it.
std::shared_ptr<rdmacm::Network> make_cm_network(Engine& engine);

}  // namespace ipoib
