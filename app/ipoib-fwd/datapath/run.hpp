#pragma once

#include "datapath/fib.hpp"

namespace ipath::router {

// The common case: ordinary packets of one family, at the front of a burst, that all leave by one port.
struct Run {
    PrefixTrie::Reader routes;
    const NextHop* hops;
    const NextHop* first_hop;  // Where the burst's first packet goes.
    uint32_t mtu;              // That port's.
    const HopId* found;        // Each packet's, or null if they have yet to be looked up.
};

// Readies packets for sending and fills in their next hops, until it meets one that is not of the run.
// Returns how many it did; the rest are untouched.
using RunFunction = size_t (*)(const Run& run, Burst packets, const inet::Adjacency** next_hops);

// The widest that this CPU has and EAL's --force-max-simd-bitwidth allows. All give the same results.
RunFunction choose_run_function(inet::Family family);

}  // namespace ipath::router
