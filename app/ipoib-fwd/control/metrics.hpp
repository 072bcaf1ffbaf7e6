#pragma once

#include "ipath/core/subscription.hpp"

#include "config/config.hpp"

namespace ipath::router {

class Router;

// Serves /metrics to Prometheus while the result lives. Throws a SetupError.
Subscription serve_metrics(Router& router, const MetricsConfig& config);

}  // namespace ipath::router
