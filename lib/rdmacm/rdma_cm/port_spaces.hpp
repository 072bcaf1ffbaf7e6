#pragma once

#include <map>
#include <random>

#include "ipath/rdmacm/parameters.hpp"

namespace rdmacm::rdma_cm {

class SoftId;

bool is_loopback(const ipath::inet::IpAddress& address);

// Who has which port, with the rules of sockets.
class PortSpaces {
public:
    // One id's claim. It stays where it is while it is bound.
    struct Claim {
        SoftId* id;
        rdma_port_space space;
        Address address;
        bool reuse = false;
        bool one_family = false;  // Otherwise the IPv6 wildcard takes in IPv4 too.
        bool listening = false;

        [[nodiscard]] bool covers(const ipath::inet::IpAddress& other) const;
    };

    // Fills in a port of 0. Throws SetupError with EADDRINUSE, or EADDRNOTAVAIL if no port is free.
    ipath::Subscription bind(Claim& claim);
    // Ids may share an address only until one of them listens.
    void start_listening(Claim& claim) const;
    [[nodiscard]] SoftId* listener_for(rdma_port_space space, const Address& address) const;

private:
    using Key = std::pair<rdma_port_space, uint16_t>;
    void check(const Claim& claim, bool may_share) const;

    std::multimap<Key, const Claim*> claims_;
    uint32_t next_ephemeral_ = std::random_device{}();
};

}  // namespace rdmacm::rdma_cm
