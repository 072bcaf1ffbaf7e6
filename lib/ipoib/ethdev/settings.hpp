#pragma once

#include <map>
#include <set>

#include "ipath/ipoib/ethdev/arguments.hpp"

namespace ipoib::ethdev {

// What the application has asked of a port. It may change while the port runs.
struct Settings {
    std::string name;
    Arguments arguments;
    Mac mac{};
    std::optional<uint32_t> mtu;
    std::vector<Mac> multicast_list;
};

// What it has asked of the queues, which is fixed from start to stop.
struct QueueSettings {
    struct Queue {
        rte_mempool* pool = nullptr;  // Of a receive queue.
        int socket = SOCKET_ID_ANY;
        uint64_t offloads = 0;
        uint16_t descriptors = 0;
        bool deferred_start = false;
    };

    uint16_t port_id = 0;
    std::vector<Queue> rx;
    std::vector<Queue> tx;
};

// What the application believes that the port knows, and which therefore outlasts a stop.
struct Learned {
    struct Watch {
        IpAddress address;  // One that the neighbour answers for.
        Instant due;
        unsigned attempts = 0;
    };

    std::map<Mac, HardwareAddress> aliases;
    std::map<Mac, Watch> watches;
    std::set<IpAddress> groups;         // From its IGMP and MLD.
    bool application_resolves = false;  // It has sent ARP or ND.
};

}  // namespace ipoib::ethdev
