#pragma once

#include "ipath/ipoib/ethdev/bridge.hpp"
#include "ipath/ipoib/ethdev/statistics.hpp"

namespace ipoib::ethdev {

// One net_ipoib port, from probe to close, with nothing of DPDK's driver interface. Its calls come from the
// application's threads and take the control loop's lock.
class Device : Pinned {
public:
    Device(std::string name, const std::string& arguments);
    ~Device();

    [[nodiscard]] const std::string& name() const { return settings_.name; }
    [[nodiscard]] const Arguments& arguments() const { return settings_.arguments; }
    [[nodiscard]] const Mac& mac() const { return settings_.mac; }

    // `link_changed` is called on the control lcore, until stop() returns.
    void start(const QueueSettings& queues, std::function<void(const rte_eth_link&)> link_changed);
    void stop();
    // Of a stopped port: forgets its aliases, its snooped groups and its counters.
    void reset();
    // These last until stop().
    [[nodiscard]] RxQueue& rx_queue(size_t index) { return bridge_->rx_queue(index); }
    [[nodiscard]] TxQueue& tx_queue(size_t index) { return bridge_->tx_queue(index); }
    // Its bursts return 0 while it is paused.
    void pause(Gate& queue, bool paused);

    void set_mac(const Mac& mac);
    // With none, the link's own applies.
    void set_mtu(std::optional<uint32_t> mtu);
    void set_multicast_list(std::vector<Mac> list);

    // For the next start. Throws a SetupError.
    void set_mode(Mode mode);

    // Hold this loop's lock to use the two below it.
    [[nodiscard]] ControlLoop& loop() const { return *loop_; }
    [[nodiscard]] const Port& port() const { return *port_; }
    // Null while it is stopped.
    [[nodiscard]] Bridge* bridge() const { return bridge_.get(); }

    [[nodiscard]] Tally counters() const;
    void reset_counters();

private:
    [[nodiscard]] Tally totals() const;
    [[nodiscard]] rte_eth_link link() const;
    template <class Edit>
    void change_settings(Edit edit);

    Settings settings_;
    std::shared_ptr<ControlLoop> loop_;
    std::shared_ptr<Port> port_;
    std::shared_ptr<rdmacm::SaClient> sa_;
    std::shared_ptr<rdmacm::IbCm> cm_;  // In connected mode. It outlasts a stop, to repeat lost DREQs.
    Learned learned_;
    Tally earlier_runs_;
    Statistics statistics_;
    std::unique_ptr<Bridge> bridge_;
    std::map<const Gate*, Gate::Claim> paused_;
    Subscription link_changes_;
};

// The device of a valid port, or null if it is another driver's.
Device* find_device(uint16_t port_id);

}  // namespace ipoib::ethdev
