#include "ipath/ipoib/ethdev/translator.hpp"

#include "ipath/inet/steering.hpp"
#include "ipath/ipoib/datapath.hpp"
#include "ipath/ipoib/ethdev/snooping.hpp"

namespace ipoib::ethdev {

using inet::ArpMessage;
using inet::LinkAddress;
using inet::NdMessage;
using inet::NdType;

Translator::Translator(Engine& engine, const Settings& settings, Learned& learned,
                       std::function<void(Bytes)> deliver)
    : engine_{engine},
      settings_{settings},
      learned_{learned},
      deliver_{std::move(deliver)},
      aliases_{engine, learned.aliases},
      prober_{engine, aliases_, learned.watches} {
    for (const IpAddress& group : learned.groups) snooped_[group] = engine.groups().join(group);
    follow_multicast_list();
}

void Translator::from_link(const Arrival& arrival, Bytes body, const std::optional<HardwareAddress>& sender) {
    if (sender) aliases_.learn(*sender, arrival.source);
    if (type_of(arrival.tag) == EtherType::arp) return arp_from_link(arrival, body);
    if (inet::is_address_resolution(type_of(arrival.tag), body)) return nd_from_link(arrival, body, sender);
    // A peer may send any packet by the control path. IGMP and MLD of ours do.
    const bool v4 = type_of(arrival.tag) == EtherType::ipv4;
    if (!v4 && type_of(arrival.tag) != EtherType::ipv6) return;
    if (body.size() < (v4 ? sizeof(inet::Ipv4Header) : sizeof(inet::Ipv6Header))) return;
    deliver(
        arrival.multicast ? mac_for_many(destination_of(type_of(arrival.tag), body.data())) : settings_.mac,
        arrival, body);
}

// A port that has addresses answers for them itself. Answers and announcements are then of no use to an
// application that has never asked anything, and a sink would count them as traffic.
bool Translator::concerns_application(bool question, const IpAddress& target) const {
    if (!engine_.options().resolves) return true;
    return question ? !engine_.resolver().is_ours(target) : learned_.application_resolves;
}

void Translator::arp_from_link(const Arrival& arrival, Bytes body) {
    auto arp = ArpMessage::parse(body, sizeof(HardwareAddress));
    if (!arp || !HardwareAddress::of(arp->sender_link).is_unicast())
        return drops_.add(TranslatorDrop::rx_drop_bad_arp_or_nd);
    const auto outcome = prober_.hear(arp->sender, HardwareAddress::of(arp->sender_link));
    const bool answers_probe = outcome != Prober::Outcome::unasked && arp->target.is_unspecified();
    if (answers_probe && outcome == Prober::Outcome::confirmed) return;
    // The application hears what a host that has a new MAC would announce.
    if (answers_probe) arp = {ArpMessage::Operation::request, arp->sender_link, arp->sender, {}, arp->sender};

    const bool request = arp->operation == ArpMessage::Operation::request;
    if (!concerns_application(request && arp->sender != arp->target, arp->target)) return;
    arp->sender_link = to_ethernet(arp->sender_link);
    arp->target_link = request ? LinkAddress{} : to_ethernet(arp->target_link);
    deliver(arrival.multicast || answers_probe ? broadcast_mac : settings_.mac, arrival, arp->build());
}

void Translator::nd_from_link(const Arrival& arrival, Bytes body,
                              const std::optional<HardwareAddress>& sender) {
    auto message = NdMessage::parse(body, sizeof(HardwareAddress));
    if (!message) return drops_.add(TranslatorDrop::rx_drop_bad_arp_or_nd);
    const bool question = message->type == NdType::neighbor_solicitation;
    const bool answer = message->type == NdType::neighbor_advertisement;
    const auto outcome = prober_.hear(answer ? message->target : message->source, sender);
    std::vector<uint8_t> announcement;
    if (answer && outcome != Prober::Outcome::unasked &&
        message->destination == engine_.link_local_address()) {
        if (outcome == Prober::Outcome::confirmed) return;
        message->destination = inet::all_nodes;
        message->flags = (message->flags & NdMessage::router_flag) | NdMessage::override_flag;
        body = announcement = message->build();
    }
    if ((question || answer) && !concerns_application(question, message->target)) return;
    const auto translated = inet::translate_nd(body, sizeof(HardwareAddress),
                                               [this](const auto& address) { return to_ethernet(address); });
    if (!translated) return drops_.add(TranslatorDrop::rx_drop_bad_arp_or_nd);
    deliver(message->destination.is_multicast() ? inet::group_mac(message->destination) : settings_.mac,
            arrival, *translated);
}

LinkAddress Translator::to_ethernet(const LinkAddress& address) {
    const auto hardware = HardwareAddress::of(address);
    if (!hardware.is_unicast()) return LinkAddress::of(unknown_alias);
    const bool ours = alias_of(hardware) == alias_of(engine_.address());
    return LinkAddress::of(ours ? settings_.mac : aliases_.learn(hardware));
}

void Translator::deliver(const Mac& destination, const Arrival& arrival, Bytes body) const {
    std::vector<uint8_t> frame(frame_header + body.size());
    store(frame.data(),
          EthernetHeader{destination, aliases_.source_of(arrival.source), type_of(arrival.tag)});
    std::ranges::copy(body, frame.begin() + frame_header);
    deliver_(frame);
}

void Translator::from_application(const rte_mbuf* frame, bool send) {
    const std::vector<uint8_t> bytes = copy_of(frame);
    const auto header = load<EthernetHeader>(bytes.data());
    const EtherType type = header.type.get();
    const Bytes body = Bytes{bytes}.subspan(frame_header);

    if (!inet::is_address_resolution(type, body)) {
        for (const auto& [group, joined] : memberships_in(frame, frame_header)) set_membership(group, joined);
        if (send) engine_.groups().send_control(destination_of(type, body.data()), type, body);
        return;
    }
    learned_.application_resolves = true;
    if (type == EtherType::arp) return send ? arp_from_application(header.destination, body) : void();
    const auto message = NdMessage::parse(body, sizeof(Mac));
    if (message) listen_for(*message);
    if (!send) return;
    if (!message) return drops_.add(TranslatorDrop::tx_drop_bad_arp_or_nd);
    nd_from_application(header.destination, *message, body);
}

// A question for an alias that we have forgotten goes to everybody, and the answer brings the alias back.
void Translator::arp_from_application(const Mac& destination, Bytes body) {
    auto arp = ArpMessage::parse(body, sizeof(Mac));
    if (!arp) return drops_.add(TranslatorDrop::tx_drop_bad_arp_or_nd);
    const bool request = arp->operation == ArpMessage::Operation::request;
    const auto target = aliases_.address_of(load<Mac>(arp->target_link.bytes.data()));
    arp->sender_link = engine_.address().link_address();
    arp->target_link = target                                   ? target->link_address()
                       : arp->sender == arp->target && !request ? arp->sender_link
                                                                : LinkAddress{};
    const auto packet = arp->build();
    if (!send_to_alias(destination, request, EtherType::arp, packet))
        engine_.groups().send_control(limited_broadcast, EtherType::arp, packet);
}

void Translator::nd_from_application(const Mac& destination, const NdMessage& message, Bytes body) {
    const auto packet =
        inet::translate_nd(body, sizeof(Mac), [this](const auto& mac) { return to_infiniband(mac); });
    if (!packet) return drops_.add(TranslatorDrop::tx_drop_bad_arp_or_nd);
    if (message.destination.is_multicast())
        return engine_.groups().send_control(message.destination, EtherType::ipv6, *packet);
    const bool question = message.type == NdType::neighbor_solicitation;
    if (send_to_alias(destination, question, EtherType::ipv6, *packet)) return;
    if (!question) return drops_.add(TranslatorDrop::tx_drop_unknown_alias);
    engine_.groups().send_control(inet::solicited_node_group(message.target), EtherType::ipv6, *packet);
}

// Any address that is no alias is on the application's side, and so is reached through this port.
LinkAddress Translator::to_infiniband(const LinkAddress& mac) const {
    return aliases_.address_of(load<Mac>(mac.bytes.data())).value_or(engine_.address()).link_address();
}

bool Translator::send_to_alias(const Mac& alias, bool question, EtherType type, Bytes body) {
    const auto address = aliases_.address_of(alias);
    if (!address) return false;
    if (question) aliases_.note_probe(alias);
    engine_.peers().send_control(*address, type, body);
    return true;
}

// A host has to hear solicitations for the addresses that it uses, even if we never saw its MLD report.
void Translator::listen_for(const NdMessage& message) {
    const bool anonymous = message.source.is_unspecified();
    const bool claims_target = message.type == NdType::neighbor_advertisement ||
                               (message.type == NdType::neighbor_solicitation && anonymous);
    if (claims_target) set_membership(inet::solicited_node_group(message.target), true);
    if (!anonymous) set_membership(inet::solicited_node_group(message.source), true);
}

bool Translator::set_membership(const IpAddress& group, bool joined) {
    if (!joined) {
        snooped_.erase(group);
        learned_.groups.erase(group);
    } else if (!snooped_.contains(group)) {
        if (snooped_.size() == max_snooped_groups) return ++too_many_groups_, false;
        snooped_[group] = engine_.groups().join(group);
        learned_.groups.insert(group);
    }
    return true;
}

void Translator::follow_multicast_list() {
    // The new ones first, so that a group on both lists is never left.
    std::vector<Subscription> listed;
    for (const Mac& mac : settings_.multicast_list)
        for (const IpAddress& group : groups_of(mac)) listed.push_back(engine_.groups().join(group));
    listed_ = std::move(listed);
}

void Translator::report(Tally& tally) const {
    drops_.report(tally);
    tally["ipoib_too_many_groups"] += too_many_groups_;
}

}  // namespace ipoib::ethdev
