#include "control/host.hpp"

#include "ipath/inet/steering.hpp"

#include "control/router.hpp"
#include "datapath/headers.hpp"
#include "datapath/scope.hpp"

namespace ipath::router {
namespace {

using inet::IpAddress;
using inet::Protocol;
using Error = inet::IcmpError::Kind;

constexpr Protocol no_next_header{59};

inet::TokenBucket bucket(unsigned per_second) {
    return {per_second, std::max(per_second / 10, std::min(per_second, 10U))};
}

bool came_to_many(const rte_mbuf* packet) { return (packet->ol_flags & inet::link_multicast_flag) != 0; }

bool is_v6_link_local(const IpAddress& address) {
    return !address.is_v4() && scope_of(address) == Scope::link_local;
}

// Workers cannot tell for the addresses that every link has.
bool is_for_us(const RoutedPort& port, const IpAddress& destination) {
    if (scope_of(destination) == Scope::link_group)
        return destination == inet::all_nodes || destination == inet::all_routers;
    return !is_v6_link_local(destination) || destination == port.interface().link_local_address() ||
           std::ranges::count(port.addresses(), destination, &inet::Prefix::address) > 0;
}

}  // namespace

Host::Host(ControlLoop& loop, Router& router)
    : loop_{loop}, router_{router}, poller_{loop.poll([this] {
          // It never keeps the loop awake, which caps what a flood can cost the control lcore.
          poll();
          return false;
      })} {}

void Host::set_limits(const IcmpLimits& limits) {
    echoes_ = bucket(limits.echoes_per_second);
    errors_ = too_bigs_ = bucket(limits.errors_per_second);
}

void Host::poll() {
    for (size_t number = 0; number < Punt::kinds; ++number) {
        const auto kind = Punt::Kind(number);
        for (const auto& worker : router_.workers()) {
            std::array<Punt, Punts::capacity> room;
            for (const Punt& punt : worker->punts()[kind].pop(std::span<Punt>{room})) {
                const Owned<rte_mbuf> packet{punt.packet};
                RoutedPort* port = router_.port(punt.port);
                if (port == nullptr)
                    events_.add(HostEvent::ignored);
                else if (kind == Punt::Kind::too_big || kind == Punt::Kind::error)
                    send_error(*port, packet.get(), {punt.error, punt.error_value});
                else
                    receive(*port, packet.get());
            }
        }
    }
}

// Every packet for the router itself, except ARP and ND, ends here.
void Host::receive(RoutedPort& port, const rte_mbuf* packet) {
    const IpAddress destination = inet::destination_of(packet);
    const auto upper = inet::find_upper_layer(packet);
    const bool ours = upper && !upper->fragment && is_for_us(port, destination);
    // Pings stop here even on a port with a tap, so that they are limited and a flood never loads the kernel.
    if (ours && inet::is_echo_request(packet)) return answer_echo(port, packet, destination.is_multicast());
    if (port.to_kernel)
        return events_.add(port.to_kernel(packet) ? HostEvent::to_kernel : HostEvent::kernel_refused);
    if (!ours) return events_.add(HostEvent::ignored);

    const Protocol icmp = destination.is_v4() ? Protocol::icmp : Protocol::icmpv6;
    if (upper->protocol == Protocol::udp || upper->protocol == Protocol::tcp)
        send_error(port, packet, {Error::port_unreachable}, destination);
    else if (upper->protocol == icmp || upper->protocol == no_next_header ||
             (!destination.is_v4() && upper->offset != sizeof(inet::Ipv6Header)))
        events_.add(HostEvent::ignored);
    else
        send_error(port, packet, {Error::protocol_unreachable, offsetof(inet::Ipv6Header, next_header)},
                   destination);
}

void Host::answer_echo(RoutedPort& port, const rte_mbuf* request, bool to_group) {
    // RFC 1812, 4.3.3.6 allows ignoring IPv4's broadcast pings, which are good only for amplifying floods.
    if (family_of(request) == Family::v4 && came_to_many(request)) return events_.add(HostEvent::ignored);
    if (!echoes_.take(loop_.now())) return events_.add(HostEvent::echoes_limited);
    const auto source =
        to_group ? source_towards(port, inet::source_of(header_of(request))) : inet::destination_of(request);
    if (!source) return events_.add(HostEvent::no_source_address);
    auto reply = inet::make_echo_reply(port.pool(), request, *source);
    if (!reply) {
        const Owned<rte_mbuf> spare{rte_pktmbuf_alloc(port.pool())};
        return events_.add(spare ? HostEvent::ignored : HostEvent::no_mbuf);
    }
    send(port, std::move(reply), HostEvent::echo_replies);
}

void Host::report_unreachable(const rte_mbuf* packet) { tell_sender(packet, {Error::host_unreachable}); }

void Host::report_too_big(RoutedPort& egress, const rte_mbuf* packet, uint32_t mtu) {
    if (!may_fragment(packet)) return tell_sender(packet, {Error::too_big, mtu});
    std::array<rte_mbuf*, max_fragments> room{};
    const Burst fragments = make_fragments(packet, room, mtu, egress.pool());
    if (fragments.empty()) events_.add(HostEvent::no_mbuf);
    for (rte_mbuf* fragment : fragments) send(egress, Owned<rte_mbuf>{fragment}, HostEvent::fragments);
}

void Host::tell_sender(const rte_mbuf* packet, inet::IcmpError error) {
    const IpAddress sender = inet::source_of(header_of(packet));
    RoutedPort* port = router_.port(router_.egress_towards(sender));
    if (port == nullptr) return events_.add(HostEvent::no_route_back);
    send_error(*port, packet, error);
}

void Host::send_error(RoutedPort& port, const rte_mbuf* offender, inet::IcmpError error,
                      std::optional<IpAddress> source) {
    if (!inet::may_send_error(offender, error.kind, came_to_many(offender)))
        return events_.add(HostEvent::errors_forbidden);
    if (!(error.kind == Error::too_big ? too_bigs_ : errors_).take(loop_.now()))
        return events_.add(HostEvent::errors_limited);
    if (!source) source = source_towards(port, inet::source_of(header_of(offender)));
    if (!source) return events_.add(HostEvent::no_source_address);
    auto message = inet::make_icmp_error(port.pool(), offender, *source, error);
    if (!message) return events_.add(HostEvent::no_mbuf);
    send(port, std::move(message), HostEvent::errors);
}

void Host::send_for_kernel(RoutedPort& port, inet::EtherType type, Bytes bytes) {
    const size_t header_size =
        type == inet::EtherType::ipv4 ? sizeof(inet::Ipv4Header) : sizeof(inet::Ipv6Header);
    if (bytes.size() < header_size || type != inet::ether_type_of(bytes.data()) ||
        inet::is_address_resolution(type, bytes))
        return events_.add(HostEvent::from_kernel_unwanted);
    auto packet = make_packet(port.pool(), bytes);
    if (!packet) return events_.add(HostEvent::no_mbuf);
    const IpAddress to = inet::destination_of(bytes.data());
    const auto is_broadcast = [&](const inet::Prefix& own) { return inet::directed_broadcast(own) == to; };
    send(port, std::move(packet), HostEvent::from_kernel,
         to.is_multicast() || to == inet::limited_broadcast ||
             std::ranges::any_of(port.addresses(), is_broadcast));
}

void Host::send(RoutedPort& ingress, Owned<rte_mbuf> packet, HostEvent sent, bool on_link) {
    packet->packet_type = inet::is_ipv4(header_of(packet.get())) ? RTE_PTYPE_L3_IPV4 : RTE_PTYPE_L3_IPV6;
    on_link = on_link || is_v6_link_local(inet::destination_of(packet.get())) ||
              is_v6_link_local(inet::source_of(header_of(packet.get())));
    // A source that is ours or a broadcast address has no egress, so forging one gets no answer.
    RoutedPort* egress =
        on_link ? &ingress : router_.port(router_.workers()[0]->forwarder().resolve(packet.get()).egress);
    if (egress == nullptr) return events_.add(HostEvent::no_route_back);
    events_.add(egress->send(std::move(packet), on_link) ? sent : HostEvent::outbox_full);
}

// Best is an address of this port in the peer's subnet, then any of this port, then any at all.
std::optional<IpAddress> Host::source_towards(const RoutedPort& port, const IpAddress& peer) const {
    if (is_v6_link_local(peer)) return port.interface().link_local_address();
    std::optional<IpAddress> best;
    int best_rank = -1;
    for (const RoutedPort* candidate : router_.ports()) {
        for (const inet::Prefix& own : candidate->addresses()) {
            if (own.address.family() != peer.family() || is_v6_link_local(own.address)) continue;
            const int rank = (candidate == &port ? 2 : 0) + (own.contains(peer) ? 1 : 0);
            if (rank > best_rank) std::tie(best, best_rank) = std::pair{own.address, rank};
        }
    }
    return best;
}

}  // namespace ipath::router
