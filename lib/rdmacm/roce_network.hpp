#pragma once

#include "ipath/rdmacm/network.hpp"

namespace rdmacm {

// A port on a roce: link, as the RDMA CM sees it.
std::shared_ptr<Network> make_roce_network(std::shared_ptr<ipath::Port> port);

}  // namespace rdmacm
