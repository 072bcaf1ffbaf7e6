#pragma once

#include "ipath/core/subscription.hpp"

namespace ipath::router {

class Router;

// While the result lives, each port that is configured with a tap has one, and the router follows the
// addresses and routes that the kernel has on them. Call it before Router::apply(), which then throws if a
// tap cannot be made. With no tap configured it asks nothing of the kernel.
Subscription mirror_to_kernel(Router& router);

}  // namespace ipath::router
