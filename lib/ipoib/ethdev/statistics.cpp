#include "ipath/ipoib/ethdev/statistics.hpp"

#include <fmt/core.h>

namespace ipoib::ethdev {

using ipath::Tally;

namespace {

uint64_t value_of(const Tally& tally, std::string_view name) {
    const auto found = tally.find(name);
    return found == tally.end() ? 0 : found->second;
}

uint64_t sum_of(const Tally& tally, std::string_view prefix) {
    uint64_t sum = 0;
    for (const auto& [name, value] : tally) sum += name.starts_with(prefix) ? value : 0;
    return sum;
}

}  // namespace

Tally Statistics::since_reset(Tally totals) const {
    for (auto& [name, value] : totals) value -= std::min(value, value_of(baseline_, name));
    return totals;
}

std::string queue_name(std::string_view direction, size_t queue) {
    return fmt::format("{}_q{}", direction, queue);
}

void fill(rte_eth_stats& stats, const Tally& tally) {
    stats.ipackets = value_of(tally, "rx_packets");
    stats.ibytes = value_of(tally, "rx_bytes");
    stats.ierrors = sum_of(tally, "rx_drop_");
    stats.rx_nombuf = value_of(tally, "rx_waited_for_mbufs");
    stats.opackets = value_of(tally, "tx_packets");
    stats.obytes = value_of(tally, "tx_bytes");
    stats.oerrors = sum_of(tally, "tx_drop_");
    for (size_t queue = 0; queue < RTE_ETHDEV_QUEUE_STAT_CNTRS; ++queue) {
        stats.q_ipackets[queue] = value_of(tally, queue_name("rx", queue) + "_packets");
        stats.q_ibytes[queue] = value_of(tally, queue_name("rx", queue) + "_bytes");
        stats.q_opackets[queue] = value_of(tally, queue_name("tx", queue) + "_packets");
        stats.q_obytes[queue] = value_of(tally, queue_name("tx", queue) + "_bytes");
    }
}

int fill(std::span<rte_eth_xstat> room, const Tally& tally) {
    if (room.size() >= tally.size())
        for (uint64_t id = 0; const auto& [name, value] : tally) {
            room[id] = {id, value};
            ++id;
        }
    return int(tally.size());
}

int fill(std::span<rte_eth_xstat_name> room, const Tally& tally) {
    if (room.size() >= tally.size())
        for (auto next = room.begin(); const auto& [name, value] : tally) {
            *next = {};
            name.copy(next++->name, RTE_ETH_XSTATS_NAME_SIZE - 1);
        }
    return int(tally.size());
}

}  // namespace ipoib::ethdev
