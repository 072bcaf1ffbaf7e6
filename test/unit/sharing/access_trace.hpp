#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace ipath::test {

// One thread's part in the data path. A turn says how many packets it moved.
struct Lcore {
    std::string name;
    std::function<size_t()> turn;
};

// Gives each its turns on this thread, under an lcore id and so with mempool caches of its own. Says how many
// packets each moved.
std::vector<size_t> take_turns(const std::vector<Lcore>& lcores, unsigned rounds);

struct Sharing {
    std::vector<size_t> moved;
    // A cache line that one lcore wrote and another read or wrote, with the code that did so. A record ring's
    // are allowed one writer and one reader.
    std::vector<std::string> conflicts;
    size_t ring_lines = 0;  // Those that went from a writer to a reader.
};

// Like take_turns(), but sees every load and store outside stacks and thread-local storage, even a store of
// the value that was there. It takes all memory away, and gives a page back for one instruction at each
// fault. Other threads stop at their first fault until it has finished, and must not be about to make a
// system call with memory outside their stacks.
//
// A load counts only for the line in which it starts. DPDK's own drivers, which stand in for adapters, do not
// count.
Sharing trace_turns(const std::vector<Lcore>& lcores, unsigned rounds);

}  // namespace ipath::test
