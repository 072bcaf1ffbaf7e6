#include "ipath/ipoib/ethdev/bridge.hpp"

#include "ipath/ipoib/ethdev/statistics.hpp"

namespace ipoib::ethdev {
namespace {

bool segments(const QueueSettings::Queue& queue) {
    return (queue.offloads & RTE_ETH_TX_OFFLOAD_TCP_TSO) != 0;
}

template <class Queue>
void report_queues(const std::vector<OnSocket<Queue>>& queues, std::string_view direction, Tally& tally) {
    for (size_t index = 0; index < queues.size(); ++index) {
        queues[index]->report(tally);
        queues[index]->traffic().report(tally, queue_name(direction, index));
    }
}

}  // namespace

Bridge::Bridge(std::shared_ptr<Port> port, const Settings& settings, const QueueSettings& queues,
               Learned& learned)
    : settings_{settings},
      engine_{std::move(port), engine_options(queues)},
      translator_{engine_, settings, learned,
                  [this](Bytes frame) {
                      if (!rx_.empty()) rx_.front()->inject(frame);
                  }},
      changes_{engine_.on_change([this] { update_rx_queues(); })},
      advisor_{engine_.loop(), settings.name, [this](Tally& tally) { report(tally); }} {
    for (const auto& queue : queues.rx)
        rx_.push_back(
            make_on_socket<RxQueue>(queue.socket, engine_, rx_.size(), queues, translator_.aliases()));
    for (const auto& queue : queues.tx) {
        rte_mempool* pool =
            segments(queue) ? segment_pools_.emplace_back(Segmenter::make_pool(queue.socket)).get() : nullptr;
        tx_.push_back(make_on_socket<TxQueue>(queue.socket, engine_, tx_.size(), queue.offloads, pool,
                                              settings.arguments, translator_));
    }
    if (!rx_.empty()) too_big_errors_.emplace(engine_, *rx_.front());
    if (engine_.options().resolves) engine_.set_addresses(settings.arguments.addresses);
    follow_settings();
}

EngineOptions Bridge::engine_options(const QueueSettings& queues) {
    EngineOptions options{.name = settings_.name,
                          .interface = settings_.arguments.interface,
                          .frame_header = frame_header,
                          .mbuf_port = queues.port_id,
                          .resolves = !settings_.arguments.addresses.empty(),
                          .overhear = [this](const auto&... heard) { translator_.from_link(heard...); }};
    for (const auto& queue : queues.rx) options.receive_queues.push_back({queue.pool, queue.socket});
    for (const auto& queue : queues.tx) options.send_queues.push_back({queue.socket});
    return options;
}

void Bridge::follow_settings() {
    engine_.limit_mtu(settings_.mtu);
    translator_.follow_multicast_list();
    update_rx_queues();
}

void Bridge::update_rx_queues() {
    for (const auto& queue : rx_) queue->follow(settings_, engine_.published().mtu);
}

void Bridge::discard() {
    for (const auto& queue : tx_) queue->discard();
}

void Bridge::report(Tally& tally) const {
    Tally sending;
    report_queues(tx_, "tx", sending);
    sent_.report(engine_, std::move(sending), tally);
    translator_.report(tally);
    report_queues(rx_, "rx", tally);
}

}  // namespace ipoib::ethdev
