#include "ipath/rdmacm/rdma_cm/port_spaces.hpp"

#include <fmt/core.h>

#include "ipath/core/error.hpp"

namespace rdmacm::rdma_cm {
namespace {

// Linux's default ip_local_port_range.
constexpr uint16_t first_ephemeral = 32768;
constexpr uint32_t ephemeral_ports = 61000 - first_ephemeral;

}  // namespace

bool is_loopback(const ipath::inet::IpAddress& address) {
    constexpr ipath::inet::IpAddress v6{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
    return address.is_v4() ? address.wire()[0] == 127 : address == v6;
}

bool PortSpaces::Claim::covers(const ipath::inet::IpAddress& other) const {
    if (!address.ip.is_unspecified()) return address.ip == other;
    return address.ip.family() == other.family() || (!address.ip.is_v4() && !one_family);
}

void PortSpaces::check(const Claim& claim, bool may_share) const {
    for (auto [entry, end] = claims_.equal_range({claim.space, claim.address.port}); entry != end; ++entry) {
        const Claim& other = *entry->second;
        if (&other == &claim || (may_share && other.reuse && !other.listening)) continue;
        if (other.covers(claim.address.ip) || claim.covers(other.address.ip))
            throw ipath::SetupError{
                fmt::format("port {} of {} is in use", claim.address.port, to_string(other.address.ip)),
                "choose another", EADDRINUSE};
    }
}

ipath::Subscription PortSpaces::bind(Claim& claim) {
    for (uint32_t tries = 0; claim.address.port == 0; ++tries) {
        if (tries == ephemeral_ports)
            throw ipath::SetupError{fmt::format("all {} ephemeral ports are in use", ephemeral_ports),
                                    "end some ids, or bind them to ports of your own", EADDRNOTAVAIL};
        const uint16_t port = first_ephemeral + next_ephemeral_++ % ephemeral_ports;
        if (!claims_.contains({claim.space, port})) claim.address.port = port;
    }
    check(claim, claim.reuse);
    const auto entry = claims_.emplace(Key{claim.space, claim.address.port}, &claim);
    return ipath::Subscription{[this, entry] { claims_.erase(entry); }};
}

void PortSpaces::start_listening(Claim& claim) const {
    check(claim, false);
    claim.listening = true;
}

SoftId* PortSpaces::listener_for(rdma_port_space space, const Address& address) const {
    for (auto [entry, end] = claims_.equal_range({space, address.port}); entry != end; ++entry)
        if (entry->second->listening && entry->second->covers(address.ip)) return entry->second->id;
    return nullptr;
}

}  // namespace rdmacm::rdma_cm
