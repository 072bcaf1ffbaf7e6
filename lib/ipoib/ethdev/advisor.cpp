#include "ipath/ipoib/ethdev/advisor.hpp"

#include "ipath/core/log.hpp"

namespace ipoib::ethdev {
namespace {

constexpr std::chrono::seconds look_interval{1};

struct Advice {
    const char* counter;
    const char* text;
};

constexpr std::array<Advice, 4> all_advice{{
    {"tx_drop_unknown_alias",
     "frames to a MAC that no neighbour has; give the port an ip=, or use a MAC from ARP or ND"},
    {"tx_drop_no_route", "packets for addresses outside its ip= subnets; add a gateway= for their family"},
    {"tx_drop_hold_expired",
     "packets whose next hop was not found; send to another host on the link, not to the port's own ip="},
    {"rx_drop_over_mtu",
     "packets longer than its MTU or its mbufs; raise mtu=, or turn on RTE_ETH_RX_OFFLOAD_SCATTER"},
}};

}  // namespace

Advisor::Advisor(ipath::ControlLoop& loop, std::string name, Report report)
    : name_{std::move(name)}, report_{std::move(report)}, timer_{loop, [this] { look(); }} {
    timer_.start(look_interval);
}

void Advisor::look() {
    ipath::Tally tally;
    report_(tally);
    for (const auto& [counter, text] : all_advice)
        if (tally[counter] > 0 && explained_.insert(counter).second)
            ipath::log::warning("{} drops {} ({})", name_, text, counter);
    timer_.start(look_interval);
}

}  // namespace ipoib::ethdev
