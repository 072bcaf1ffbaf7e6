#pragma once

#include "ipath/inet/token_bucket.hpp"

#include "control/routed_port.hpp"

namespace ipath::router {

class Router;

IPATH_COUNTER_NAMES(HostEvent, echo_replies, echoes_limited, errors, errors_limited, errors_forbidden,
                    ignored, no_source_address, no_route_back, no_mbuf, outbox_full, fragments, to_kernel,
                    kernel_refused, from_kernel, from_kernel_unwanted)

// The router as a host, on the control lcore: it takes what workers deliver locally, and sends ICMP errors.
class Host : Pinned {
public:
    Host(ControlLoop& loop, Router& router);

    void set_limits(const IcmpLimits& limits);
    // Deals with what workers have punted, up to a queue of each kind from each.
    void poll();
    // For a packet that waited in vain for a neighbour on any port.
    void report_unreachable(const rte_mbuf* packet);
    // For a packet that proved too long only when its neighbour had answered.
    void report_too_big(RoutedPort& egress, const rte_mbuf* packet, uint32_t mtu);
    // Sends what the kernel has sent on a port's tap, from past its Ethernet header.
    void send_for_kernel(RoutedPort& port, inet::EtherType type, Bytes bytes);

    [[nodiscard]] const Counters<HostEvent>& events() const { return events_; }

private:
    void receive(RoutedPort& port, const rte_mbuf* packet);
    void tell_sender(const rte_mbuf* packet, inet::IcmpError error);
    void answer_echo(RoutedPort& port, const rte_mbuf* request, bool to_group);
    void send_error(RoutedPort& port, const rte_mbuf* offender, inet::IcmpError error,
                    std::optional<inet::IpAddress> source = {});
    void send(RoutedPort& ingress, Owned<rte_mbuf> packet, HostEvent sent, bool on_link = false);
    [[nodiscard]] std::optional<inet::IpAddress> source_towards(const RoutedPort& port,
                                                                const inet::IpAddress& peer) const;

    ControlLoop& loop_;
    Router& router_;
    inet::TokenBucket echoes_{0, 0};
    inet::TokenBucket errors_{0, 0};
    // Apart from other errors, because path MTU discovery must work during a flood of those.
    inet::TokenBucket too_bigs_{0, 0};
    Counters<HostEvent> events_;
    Subscription poller_;
};

}  // namespace ipath::router
