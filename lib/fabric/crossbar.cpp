#include "ipath/fabric/crossbar.hpp"

namespace ipath {
namespace {

// From one ring before the next has its turn.
constexpr size_t most_per_turn = 256;

enum class Way : uint8_t { in, out };

// Data is counted in words from the LRH through the ICRC, as PortCounters has it.
template <Way way>
void count(Counters<SwitchCounter>& counters, Bytes packet, bool multicast) {
    using enum SwitchCounter;
    counters.add(way == Way::in ? rx_packets : tx_packets);
    counters.add(way == Way::in ? rx_words : tx_words, (packet.size() + icrc_size) / 4);
    if (multicast) counters.add(way == Way::in ? rx_multicast : tx_multicast);
}

// IBA 18.2.4.2: a limited member's port may send only as a limited member, and hear only from full ones.
template <Way way>
bool admits(const PortRules& rules, Pkey pkey) {
    return std::ranges::any_of(rules.pkeys, [&](Pkey entry) {
        if (way == Way::out) return may_talk(entry, pkey);
        return same_partition(entry, pkey) && (is_full_member(entry) || !is_full_member(pkey));
    });
}

// Subnet management works from Initialize on, and knows no partitions.
std::optional<SwitchCounter> refusal_to_receive(const PortRules& rules, const Lrh& lrh, const Bth* bth) {
    if (bth == nullptr || lrh.version() != 0) return SwitchCounter::rx_drop_bad_header;
    if (lrh.vl() == management_vl) return std::nullopt;
    if (rules.state < IBV_PORT_ARMED) return SwitchCounter::rx_drop_not_active;
    if (rules.checks_inbound && !admits<Way::in>(rules, bth->pkey.get()))
        return SwitchCounter::rx_drop_partition;
    return std::nullopt;
}

std::optional<SwitchCounter> refusal_to_send(const PortRules& rules, const Lrh& lrh, const Bth& bth,
                                             size_t size) {
    const bool management = lrh.vl() == management_vl;
    if (rules.state < (management ? IBV_PORT_INIT : IBV_PORT_ACTIVE))
        return SwitchCounter::tx_drop_not_active;
    if (size + crcs_size > mtu_bytes(rules.mtu) + (max_packet_size - max_payload))
        return SwitchCounter::tx_drop_too_long;
    if (rules.checks_outbound && !management && !admits<Way::out>(rules, bth.pkey.get()))
        return SwitchCounter::tx_drop_partition;
    return std::nullopt;
}

}  // namespace

inline PortSet Crossbar::look_up(PortNumber from, Lid dlid) const {
    if (dlid < Lid::first_multicast) [[likely]] {
        const PortNumber port = tables_.linear[raw(dlid)];
        // The switch's own port may talk to itself.
        const bool usable = port <= last_switch_port && (port != from || from == 0);
        return usable && dlid <= tables_.linear_top ? only(port) : 0;
    }
    const size_t group = raw(dlid) - raw(Lid::first_multicast);
    return group < tables_.multicast.size() ? tables_.multicast[group] & ~only(from) : 0;
}

// Nothing, with nothing counted, if the packet has to wait for one of its ports.
template <Crossbar::PortCounters Crossbar::Slot::* counters, class HasRoom>
[[gnu::always_inline]] inline std::optional<PortSet> Crossbar::route(PortNumber from, Bytes packet,
                                                                     HasRoom has_room) {
    const auto lrh = load<Lrh>(packet.data());
    const Bth* bth = find_bth(packet);
    const bool multicast = is_multicast(lrh.dlid.get());
    Slot& ingress = slots_[from];
    const auto refusal = refusal_to_receive(ingress.rules, lrh, bth);
    PortSet ports = refusal ? 0 : look_up(from, lrh.dlid.get());

    bool room = true;
    for_each_port(ports, [&](PortNumber to) { room &= has_room(to); });
    if (!room) [[unlikely]]
        return std::nullopt;

    count<Way::in>(ingress.*counters, packet, multicast);
    // A group whose only member is the sender is no fault.
    if (ports == 0 && (refusal || !multicast)) [[unlikely]]
        (ingress.*counters).add(refusal.value_or(SwitchCounter::rx_drop_no_route));
    for_each_port(ports, [&](PortNumber to) {
        Slot& egress = slots_[to];
        if (const auto reason = refusal_to_send(egress.rules, lrh, *bth, packet.size())) [[unlikely]] {
            (egress.*counters).add(*reason);
            ports &= ~only(to);
        } else {
            count<Way::out>(egress.*counters, packet, multicast);
        }
    });
    return ports;
}

size_t Crossbar::forward() {
    const Gate::Pass pass{gate_};
    if (!pass) return 0;
    size_t moved = waiting_ != 0 ? send_waiting() : 0;
    for_each_port(plugged_, [&](PortNumber from) {
        const auto inboxes = slots_[from].port->inboxes();
        for (size_t plane = 0; plane < plane_count; ++plane)
            if (inboxes[plane].poll()) moved += forward_from(from, Plane(plane), inboxes[plane]);
    });
    return moved;
}

size_t Crossbar::forward_from(PortNumber from, Plane plane, Inbox& inbox) {
    size_t count = 0;
    PortSet used = 0;
    inbox.drain([&](Bytes packet) {
        const auto ports = route<&Slot::data>(from, packet, [&](PortNumber to) {
            return (waiting_ & only(to)) == 0 || slots_[to].port->has_room(plane, packet);
        });
        if (!ports) return Verdict::later;
        // Port 0 has only QP0 and QP1, whose packets take the control path.
        if ((*ports & only(0)) != 0) [[unlikely]]
            slots_[from].data.add(SwitchCounter::rx_drop_no_route);
        used |= *ports;
        for_each_port(*ports & plugged_, [&](PortNumber to) {
            if (slots_[to].port->send(plane, packet)) [[likely]]
                return;
            waiting_ |= only(to);
            slots_[to].data.add(SwitchCounter::tx_queued);
        });
        return ++count < most_per_turn ? Verdict::more : Verdict::enough;
    });
    for_each_port(used & plugged_, [&](PortNumber to) { slots_[to].port->distributor().flush(); });
    return count;
}

size_t Crossbar::send_waiting() {
    const Instant now = loop_.now();
    size_t count = 0;
    for_each_port(waiting_, [&](PortNumber number) {
        SwitchPort& port = *slots_[number].port;
        count += port.send_waiting(now, slots_[number].rules.head_of_queue_lifetime);
        port.distributor().flush();
        if (!port.has_waiting()) waiting_ &= ~only(number);
    });
    return count;
}

void Crossbar::plug(PortNumber number, Link& link) {
    auto port = std::make_unique<SwitchPort>(link, gate_);
    const Gate::Claim claim{gate_};
    slots_[number].port = std::move(port);
    slots_[number].link = &link;
    plugged_ |= only(number);
}

void Crossbar::unplug(PortNumber number) {
    Slot& slot = slots_[number];
    const Gate::Claim claim{gate_};
    plugged_ &= ~only(number);
    waiting_ &= ~only(number);
    slot.control.add(SwitchCounter::tx_drop_unsent_at_close, slot.port->discard_waiting());
    slot.port->distributor().drops().report(slot.of_earlier_links, "tx_drop_");
    slot.port.reset();
    std::exchange(slot.link, nullptr)->report(slot.of_earlier_links);
}

void Crossbar::set_rules(PortNumber number, const PortRules& rules) {
    if (slots_[number].rules == rules) return;
    const Gate::Claim claim{gate_};
    slots_[number].rules = rules;
}

PortSet Crossbar::route_control(PortNumber from, Bytes packet) {
    return route<&Slot::control>(from, packet, [](PortNumber) { return true; }).value_or(0);
}

bool Crossbar::admit_control(PortNumber from, Bytes packet) {
    Slot& slot = slots_[from];
    count<Way::in>(slot.control, packet, false);
    const auto refusal = refusal_to_receive(slot.rules, load<Lrh>(packet.data()), find_bth(packet));
    if (refusal) slot.control.add(*refusal);
    return !refusal;
}

void Crossbar::count_sent(PortNumber number, Bytes packet) {
    count<Way::out>(slots_[number].control, packet, false);
}

bool Crossbar::send_control() {
    bool found = false;
    for_each_port(plugged_, [&](PortNumber number) {
        Slot& slot = slots_[number];
        found |= slot.port->distributor().take_control([&](Bytes packet) { slot.link->send(packet); });
    });
    return found;
}

void Crossbar::report(PortNumber number, Tally& tally) const {
    const Slot& slot = slots_[number];
    slot.data.report(tally);
    slot.control.report(tally);
    for (const auto& [name, value] : slot.of_earlier_links) tally[name] += value;
    if (!slot.port) return;
    slot.port->distributor().drops().report(tally, "tx_drop_");
    slot.link->report(tally);
}

}  // namespace ipath
