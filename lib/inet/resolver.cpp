#include "ipath/inet/resolver.hpp"

#include <algorithm>

#include "ipath/core/error.hpp"
#include "ipath/core/log.hpp"

namespace ipath::inet {
namespace {

// RFC 4861, 7.2.6
constexpr unsigned announcements = 3;
constexpr Duration announcement_interval = 1s;

constexpr uint32_t answer_burst = 2048;
constexpr size_t largest_message = 4096;

// Neither a group's address nor all zeros. IPoIB's is flags, a QPN and a GID (RFC 4391, 9.1.1).
bool is_individual(const LinkAddress& address) {
    const auto& bytes = address.bytes;
    if (address == LinkAddress{.size = address.size}) return false;
    if (address.size == sizeof(MacAddress)) return (bytes[0] & 1) == 0;
    return bytes[4] != 0xff && (bytes[1] & bytes[2] & bytes[3]) != 0xff;
}

}  // namespace

Resolver::Resolver(ControlLoop& loop, AdjacencyTable& table, ResolverLink& link,
                   const ResolverOptions& options)
    : loop_{loop},
      link_{link},
      router_{options.router},
      answers_{options.answers_per_second, std::min(options.answers_per_second, answer_burst)},
      announcer_{loop, [this] { announce(); }},
      cache_{loop, table, link, [this](const auto& address, const auto& at) { solicit(address, at); },
             options.limits} {}

void Resolver::set_identity(const LinkAddress& link_address, const IpAddress& link_local) {
    if (link_address == link_address_ && link_local == link_local_) return;
    link_address_ = link_address;
    link_local_ = link_local;
    if (!all_nodes_) all_nodes_ = link_.join(all_nodes);
    update_own_addresses();
    announce_all();
}

void Resolver::set_addresses(const std::vector<Prefix>& addresses) {
    addresses_ = addresses;
    update_own_addresses();
}

void Resolver::update_own_addresses() {
    std::map<IpAddress, Own> own;
    const auto keep = [&](const IpAddress& address) {
        if (own.contains(address) || own.insert(own_.extract(address)).inserted) return;
        own[address] = {address.is_v4() ? Subscription{} : link_.join(solicited_node_group(address)),
                        announcements};
        announcer_.start();
    };
    if (link_local_) keep(*link_local_);
    for (const Prefix& prefix : addresses_) keep(prefix.address);
    own_ = std::move(own);
}

void Resolver::set_link_up(bool up) {
    if (std::exchange(up_, up) == up) return;
    if (up) announce_all();
    cache_.set_link_up(up);
}

void Resolver::announce_all() {
    for (auto& [address, own] : own_) own.announcements_left = announcements;
    announcer_.start();
}

void Resolver::announce() {
    if (!up_) return;
    for (auto& [address, own] : own_) {
        if (own.announcements_left == 0) continue;
        if (--own.announcements_left > 0) announcer_.start(announcement_interval);
        events_.add(ResolverEvent::announcements_sent);
        if (address.is_v4())  // RFC 5227, 2.3
            link_.send_multicast(
                limited_broadcast, EtherType::arp,
                ArpMessage{ArpMessage::Operation::request, link_address_, address, {}, address}.build());
        else
            link_.send_multicast(all_nodes, EtherType::ipv6, advertisement(address, all_nodes));
    }
}

std::vector<uint8_t> Resolver::advertisement(const IpAddress& ours, const IpAddress& to) const {
    const uint8_t flags = NdMessage::override_flag | (router_ ? NdMessage::router_flag : 0) |
                          (to.is_multicast() ? 0 : NdMessage::solicited_flag);
    return NdMessage{NdType::neighbor_advertisement, ours, to, ours, flags, link_address_}.build();
}

void Resolver::solicit(const IpAddress& address, const std::optional<LinkAddress>& at) {
    const IpAddress source = source_for(address);
    const bool v4 = address.is_v4();
    const IpAddress group = v4 ? limited_broadcast : solicited_node_group(address);
    const auto packet =
        v4 ? ArpMessage{ArpMessage::Operation::request, link_address_, source, {}, address}.build()
           : NdMessage{NdType::neighbor_solicitation, source, at ? address : group, address, 0, link_address_}
                 .build();
    const EtherType type = v4 ? EtherType::arp : EtherType::ipv6;
    events_.add(ResolverEvent::solicitations_sent);
    if (at)
        link_.send_unicast(*at, type, packet);
    else
        link_.send_multicast(group, type, packet);
}

void Resolver::receive(EtherType type, const rte_mbuf* packet, size_t start) {
    std::array<uint8_t, largest_message> room;
    const size_t size = packet->pkt_len - std::min<size_t>(start, packet->pkt_len);
    const MutableBytes bytes = MutableBytes{room}.first(std::min(size, room.size()));
    gather(packet, start, bytes);
    receive(type, bytes);
}

void Resolver::receive(EtherType type, Bytes packet) {
    if (!link_local_) return;
    events_.add(ResolverEvent::received);
    if (type == EtherType::arp) {
        const auto message = ArpMessage::parse(packet, link_address_.size);
        if (message && is_individual(message->sender_link)) return receive(*message);
    } else if (const auto message = NdMessage::parse(packet, link_address_.size);
               message && (!message->link_address || is_individual(*message->link_address))) {
        if (message->type == NdType::neighbor_solicitation) receive_solicitation(*message);
        if (message->type == NdType::neighbor_advertisement) receive_advertisement(*message);
        return;
    }
    events_.add(ResolverEvent::malformed);
}

void Resolver::receive(const ArpMessage& message) {
    if (is_ours(message.sender)) return note_conflict(message.sender, message.sender_link);
    const bool request = message.operation == ArpMessage::Operation::request;
    const bool for_us = is_ours(message.target);
    // A probe for a duplicate address has no sender (RFC 5227, 2.1.1), and neither have our own requests
    // while we have no IPv4 address.
    if (!message.sender.is_unspecified()) {
        if (!is_neighbor(message.sender)) return events_.add(ResolverEvent::malformed);
        cache_.learn(message.sender, {.link_address = message.sender_link,
                                      .solicited = !request && (for_us || message.target.is_unspecified()),
                                      .creates = request && for_us && is_on_link(message.sender)});
    }
    if (!request || !for_us || !may_answer()) return;
    const ArpMessage reply{ArpMessage::Operation::reply, link_address_, message.target, message.sender_link,
                           message.sender};
    link_.send_unicast(message.sender_link, EtherType::arp, reply.build());
}

void Resolver::receive_solicitation(const NdMessage& message) {
    if (message.source.is_unspecified()) {  // Duplicate address detection.
        if (is_ours(message.target) && may_answer())
            link_.send_multicast(all_nodes, EtherType::ipv6, advertisement(message.target, all_nodes));
        return;
    }
    if (!is_ours(message.target) || !is_neighbor(message.source)) return;
    cache_.learn(message.source,
                 {.link_address = message.link_address, .creates = is_on_link(message.source)});
    const auto asker = message.link_address ? message.link_address : cache_.link_address_of(message.source);
    // With nowhere to send the answer, be ready for its next try.
    if (!asker) return cache_.resolve(message.source);
    if (may_answer())
        link_.send_unicast(*asker, EtherType::ipv6, advertisement(message.target, message.source));
}

void Resolver::receive_advertisement(const NdMessage& message) {
    if (is_ours(message.target))
        return note_conflict(message.target, message.link_address.value_or(LinkAddress{}));
    cache_.learn(message.target, {.link_address = message.link_address,
                                  .solicited = (message.flags & NdMessage::solicited_flag) != 0,
                                  .overrides = (message.flags & NdMessage::override_flag) != 0});
}

bool Resolver::may_answer() {
    const bool allowed = answers_.take(loop_.now());
    events_.add(allowed ? ResolverEvent::answers_sent : ResolverEvent::answers_limited);
    return allowed;
}

void Resolver::note_conflict(const IpAddress& address, const LinkAddress& claimant) {
    if (claimant == link_address_) return;  // Our own message, reflected.
    events_.add(ResolverEvent::address_conflicts);
    if (conflict_warnings_.take(loop_.now()))
        log::warning("our address {} is also claimed by [{}]", to_string(address), to_string(claimant));
}

void Resolver::resolve(const IpAddress& address) {
    if (is_neighbor(address)) cache_.resolve(address);
}

void Resolver::set_neighbor(const IpAddress& address, const std::optional<LinkAddress>& link_address) {
    if (!link_address) return cache_.forget(address);
    if (link_local_ && link_address->size != link_address_.size)
        throw SetupError{
            fmt::format("{} is not an address of this link", to_string(*link_address)),
            fmt::format("give {} a link address of {} bytes", to_string(address), link_address_.size)};
    cache_.set_permanent(address, *link_address);
}

bool Resolver::is_ours(const IpAddress& address) const { return own_.contains(address); }

bool Resolver::is_neighbor(const IpAddress& address) const {
    return is_host_address(address) && !is_ours(address) && !is_broadcast(address);
}

bool Resolver::is_broadcast(const IpAddress& address) const {
    return address == limited_broadcast ||
           std::any_of(addresses_.begin(), addresses_.end(),
                       [&](const Prefix& own) { return directed_broadcast(own) == address; });
}

bool Resolver::is_on_link(const IpAddress& address) const {
    return address.is_link_local() || std::any_of(addresses_.begin(), addresses_.end(),
                                                  [&](const Prefix& own) { return own.contains(address); });
}

IpAddress Resolver::source_for(const IpAddress& peer) const {
    std::optional<IpAddress> same_family;
    for (const Prefix& own : addresses_) {
        if (own.contains(peer)) return own.address;
        if (!same_family && own.address.family() == peer.family()) same_family = own.address;
    }
    if (peer.is_v4()) return same_family.value_or(unspecified_v4);
    return same_family && !peer.is_link_local() ? *same_family : link_local_.value_or(IpAddress{});
}

void Resolver::report(Tally& tally) const {
    events_.report(tally, "resolver_");
    cache_.report(tally);
}

}  // namespace ipath::inet
