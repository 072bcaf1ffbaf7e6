#include "control/metrics.hpp"

#include <condition_variable>

#include <fmt/core.h>
#include <prometheus/collectable.h>
#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include "ipath/core/error.hpp"

#include "control/report.hpp"
#include "control/router.hpp"

namespace ipath::router {
namespace {

using Families = std::vector<prometheus::MetricFamily>;
using Labels = std::vector<prometheus::ClientMetric::Label>;
using Role = Report::Column::Role;

// Each counter column of a report is a metric, with the key columns as its labels.
void add_counters(Families& families, Router& router, std::string_view what, std::string_view stem) {
    const Report report = make_report(router, what);
    std::map<std::string, prometheus::MetricFamily> found;
    while (const auto row = report.next()) {
        Labels labels;
        for (size_t i = 0; i < row->size(); ++i) {
            const auto& [name, role] = report.columns[i];
            const auto* number = std::get_if<uint64_t>(&row->at(i));
            if (role == Role::key)
                labels.push_back(
                    {name, number != nullptr ? std::to_string(*number) : std::get<std::string>(row->at(i))});
            if (role == Role::counter)
                found[name].metric.push_back({.label = labels, .counter = {double(*number)}});
        }
    }
    for (auto& [name, family] : found)
        families.push_back({fmt::format("ipoib_fwd_{}_{}_total", stem, name),
                            fmt::format("The {} column of ipoib-fwd show {}.", name, what),
                            prometheus::MetricType::Counter, std::move(family.metric)});
}

Families gather(Router& router) {
    prometheus::MetricFamily up{"ipoib_fwd_port_up", "1 if the port is up.", prometheus::MetricType::Gauge};
    for (const RoutedPort* port : router.ports())
        up.metric.push_back(
            {.label = {{"port", port->name()}}, .gauge = {port->interface().is_up() ? 1.0 : 0.0}});
    prometheus::MetricFamily routes{"ipoib_fwd_routes", "Routes by origin.", prometheus::MetricType::Gauge};
    for (size_t origin = 0; origin < origin_names.size(); ++origin)
        routes.metric.push_back({.label = {{"origin", std::string{origin_names.at(origin)}}},
                                 .gauge = {double(router.routes().count(Origin(origin)))}});
    Families families{up, routes};
    add_counters(families, router, "accounts", "packets");
    add_counters(families, router, "ports", "port");
    add_counters(families, router, "drops", "dropped");
    add_counters(families, router, "workers", "worker");
    add_counters(families, router, "icmp", "icmp");
    return families;
}

// The web server's threads ask, and the control lcore answers. They never take the loop's lock, which control
// holds while it waits for them to end.
class Collector final : public prometheus::Collectable {
public:
    Families Collect() const override {
        std::unique_lock lock{mutex_};
        wanted_ = true;
        answered_.wait(lock, [this] { return !wanted_ || closed_; });
        return families_;
    }

    void answer(Router& router) {
        if (!wanted_) return;
        const std::scoped_lock lock{mutex_};
        families_ = gather(router);
        wanted_ = false;
        answered_.notify_all();
    }

    void close() {
        const std::scoped_lock lock{mutex_};
        closed_ = true;
        answered_.notify_all();
    }

private:
    mutable std::mutex mutex_;
    mutable std::condition_variable answered_;
    mutable std::atomic<bool> wanted_{false};
    bool closed_ = false;
    Families families_;
};

}  // namespace

Subscription serve_metrics(Router& router, const MetricsConfig& config) {
    const std::string address = fmt::format("{}:{}", to_string(config.address), config.port);
    std::shared_ptr<prometheus::Exposer> server;
    try {
        server = std::make_shared<prometheus::Exposer>(address);
    } catch (const std::exception&) {
        throw SetupError{"cannot serve metrics on " + address,
                         "under [metrics], give a free port and an address that this machine's kernel has"};
    }
    auto collector = std::make_shared<Collector>();
    server->RegisterCollectable(collector);
    auto poller = std::make_shared<Subscription>(router.loop().poll([&router, collector] {
        collector->answer(router);
        return false;
    }));
    return Subscription{[server, collector, poller] { collector->close(); }};
}

}  // namespace ipath::router
