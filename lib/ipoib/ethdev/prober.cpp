#include "ipath/ipoib/ethdev/prober.hpp"

namespace ipoib::ethdev {
namespace {

constexpr inet::NeighborLimits timing;
// The neighbour is asked directly first. Then everybody is, in case its link address has changed.
constexpr unsigned unicast_attempts = 2;
constexpr unsigned all_attempts = unicast_attempts + 2;

// An ARP probe leaves nothing behind in the peer, and a link-local address may be only its prober's.
int preference_for(const IpAddress& address) { return address.is_v4() ? 2 : address.is_link_local() ? 0 : 1; }

}  // namespace

Prober::Prober(Engine& engine, Aliases& aliases, std::map<Mac, Learned::Watch>& watches)
    : engine_{engine}, aliases_{aliases}, watches_{watches}, looker_{engine.loop(), [this] { look(); }} {
    looker_.start(timing.retransmit);
}

Prober::Outcome Prober::hear(const IpAddress& address, const std::optional<HardwareAddress>& sender) {
    const Instant due = engine_.loop().now() + timing.reachable;
    Outcome outcome = Outcome::unasked;
    for (auto [entry, end] = asked_.equal_range(address); entry != end; entry = asked_.erase(entry)) {
        watches_[entry->second] = {address, due};
        const bool moved = sender && alias_of(*sender) != entry->second;
        outcome = std::max(outcome, moved ? Outcome::moved : Outcome::confirmed);
    }
    if (!sender || !inet::is_host_address(address)) return outcome;
    auto& watch = watches_.try_emplace(alias_of(*sender), Learned::Watch{address}).first->second;
    watch = {preference_for(address) >= preference_for(watch.address) ? address : watch.address, due};
    return outcome;
}

void Prober::look() {
    looker_.start(timing.retransmit);
    asked_.clear();
    std::erase_if(watches_, [this](const auto& entry) { return !aliases_.address_of(entry.first); });
    if (!engine_.carrier().is_up()) return;
    const Instant now = engine_.loop().now();
    for (auto& [alias, watch] : watches_)
        if (now >= watch.due && (watch.attempts > 0 || aliases_.take_used(alias)))
            if (const auto peer = aliases_.address_of(alias)) ask(alias, *peer, watch);
}

// The question claims none of the application's addresses, which may have moved to another host.
void Prober::ask(const Mac& alias, const HardwareAddress& peer, Learned::Watch& watch) {
    const inet::LinkAddress ours = engine_.address().link_address();
    const bool v4 = watch.address.is_v4();
    const bool direct = watch.attempts < unicast_attempts;
    const IpAddress group = v4 ? limited_broadcast : inet::solicited_node_group(watch.address);
    const EtherType type = v4 ? EtherType::arp : EtherType::ipv6;
    const auto packet = v4 ? inet::ArpMessage{inet::ArpMessage::Operation::request,
                                              ours,
                                              inet::unspecified_v4,
                                              {},
                                              watch.address}
                                 .build()
                           : inet::NdMessage{inet::NdType::neighbor_solicitation,
                                             engine_.link_local_address(),
                                             direct ? watch.address : group,
                                             watch.address,
                                             0,
                                             ours}
                                 .build();
    if (watch.attempts == 1) engine_.peers().suspect(key_of(alias));
    if (direct)
        engine_.peers().send_control(peer, type, packet);
    else
        engine_.groups().send_control(group, type, packet);
    asked_.emplace(watch.address, alias);
    if (++watch.attempts == all_attempts) watch = {watch.address, engine_.loop().now() + timing.reachable};
}

}  // namespace ipoib::ethdev
