#pragma once

#include <span>

#include <rte_ethdev.h>

#include "ipath/core/counters.hpp"

namespace ipoib::ethdev {

// ethdev's stats and xstats, from counters that only grow.
class Statistics {
public:
    // `totals` has every counter since the device was probed.
    void reset(ipath::Tally totals) { baseline_ = std::move(totals); }
    [[nodiscard]] ipath::Tally since_reset(ipath::Tally totals) const;

private:
    ipath::Tally baseline_;
};

// What one queue's counters start with, where `direction` is "rx" or "tx".
std::string queue_name(std::string_view direction, size_t queue);

void fill(rte_eth_stats& stats, const ipath::Tally& tally);
// These return how many there are, and fill `room` only if all of them fit.
int fill(std::span<rte_eth_xstat> room, const ipath::Tally& tally);
int fill(std::span<rte_eth_xstat_name> room, const ipath::Tally& tally);

}  // namespace ipoib::ethdev
