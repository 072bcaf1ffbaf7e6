#pragma once

#include "ipath/ipoib/ethdev/advisor.hpp"
#include "ipath/ipoib/ethdev/rx_queue.hpp"
#include "ipath/ipoib/ethdev/too_big_errors.hpp"
#include "ipath/ipoib/ethdev/tx_queue.hpp"
#include "ipath/ipoib/sent_count.hpp"

namespace ipoib::ethdev {

// An IPoIB interface that shows Ethernet frames: net_ipoib from one start to the next stop. It belongs to the
// port's control loop. `settings` and `learned` outlive it.
class Bridge : Pinned {
public:
    Bridge(std::shared_ptr<Port> port, const Settings& settings, const QueueSettings& queues,
           Learned& learned);

    [[nodiscard]] RxQueue& rx_queue(size_t index) { return *rx_.at(index); }
    [[nodiscard]] TxQueue& tx_queue(size_t index) { return *tx_.at(index); }
    [[nodiscard]] Engine& engine() { return engine_; }
    [[nodiscard]] Translator& translator() { return translator_; }

    [[nodiscard]] bool is_up() const { return engine_.carrier().is_up(); }
    Subscription on_change(std::function<void()> changed) { return engine_.on_change(std::move(changed)); }
    // Call it after `settings` has changed.
    void follow_settings();

    // Counts as dropped what it has accepted and not sent. No burst may run.
    void discard();
    void report(Tally& tally) const;

private:
    EngineOptions engine_options(const QueueSettings& queues);
    void update_rx_queues();

    const Settings& settings_;
    std::vector<Owned<rte_mempool>> segment_pools_;
    Engine engine_;
    Translator translator_;
    std::vector<OnSocket<RxQueue>> rx_;
    std::vector<OnSocket<TxQueue>> tx_;
    std::optional<TooBigErrors> too_big_errors_;
    mutable SentCount sent_;
    Subscription changes_;
    Advisor advisor_;
};

}  // namespace ipoib::ethdev
