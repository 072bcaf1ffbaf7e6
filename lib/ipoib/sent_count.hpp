#pragma once

#include "ipath/ipoib/engine.hpp"

namespace ipoib {

// Queues count what their channel takes, and it may yet drop that. This puts tx_packets right when it is
// read, so that bursts need not. It belongs to the control lcore.
class SentCount {
public:
    // Adds the counters of an engine, and `queues`, which are those of all its transmit queues.
    void report(const Engine& engine, Tally queues, Tally& tally) {
        Tally own;
        engine.report(own);
        uint64_t& sent = queues["tx_packets"];
        for (const auto& [name, count] : own) {
            tally[name] += count;
            // The first was no queue's, and the second still reached its other receivers.
            if (name.starts_with("tx_drop_") && name != "tx_drop_control_not_sent" &&
                name != "tx_drop_multicast_ring_full")
                sent -= std::min(sent, count);
        }
        // A drop may be read before its burst has been, and a counter must not go back.
        sent = highest_ = std::max(highest_, sent);
        for (const auto& [name, count] : queues) tally[name] += count;
    }

private:
    uint64_t highest_ = 0;
};

}  // namespace ipoib
