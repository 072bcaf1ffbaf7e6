#pragma once

#include <array>
#include <deque>
#include <set>
#include <string>
#include <vector>

#include <infiniband/verbs.h>

#include "ipath/core/pinned.hpp"

namespace ipath::test {

struct MockQp;

// Stands in for libibverbs and libibumad in a program that links it: a device called mock0, whose two ports
// are cabled together, with LIDs 1 and 2. It is as strict as the man pages allow a provider to be: it reads a
// send's buffers and address handle only when it completes, and checks every key. One thread uses it.
class MockAdapter : Pinned {
public:
    struct Features {
        bool extended_calls = true;
        bool thread_domains = true;
        uint32_t max_inline = 256;
        bool checksums = false;
        uint32_t vendor = 0x02c9;
        std::string sysfs;
    };
    struct Port {
        ibv_port_attr attributes;
        std::vector<uint16_t> pkeys{0xffff, 0};
        std::vector<uint64_t> guids;
    };

    explicit MockAdapter(Features wanted);
    ~MockAdapter();

    void raise(ibv_event_type type, int port) const;
    // Every call that would reach the kernel fails from now on.
    void remove();
    // Carries out the sends that wait, and stops holding them.
    void release_sends();

    Features features;
    std::array<Port, 2> ports;

    // Faults.
    bool hold_sends = false;
    size_t post_limit = SIZE_MAX;  // A post takes no more than this, and refuses the next with `post_error`.
    int post_error = ENOMEM;
    int sends_until_failure = -1;  // The one that fails takes its QP to SQE.
    int receives_until_failure = -1;
    int register_error = 0;
    int umad_error = 0;

    // What it has seen.
    struct Calls {
        size_t doorbells, extended_posts, extended_polls, signalled, inlined, checksummed, arms;
    } calls{};
    std::vector<std::string> violations;
    std::set<const ibv_ah*> address_handles;
    std::set<const ibv_mr*> regions;
    std::set<MockQp*> qps;
    std::vector<int> event_pipes;
    int unacknowledged = 0;
    bool removed = false;
};

}  // namespace ipath::test
