#include "ipath/ipoib/ethdev/frame_link.hpp"

#include "ipath/inet/steering.hpp"
#include "ipath/ipoib/ethdev/snooping.hpp"

namespace ipoib::ethdev {
namespace {

using inet::Ipv4Header;
using inet::Ipv6Header;
using inet::Protocol;

enum Note : uint64_t { send_it, only_snoop };
constexpr unsigned punt_capacity = 1024;

}  // namespace

FrameLink::Subnet::Subnet(const inet::Prefix& prefix) : network{prefix.address} {
    mask.bytes.fill(0xff);
    mask = inet::Prefix{mask, uint8_t(prefix.length + (prefix.address.is_v4() ? 96 : 0))}.network().address;
}

FrameLink::FrameLink(Engine& engine, size_t queue, const Arguments& arguments, Translator& translator)
    : Transmitter{engine, queue},
      table_{engine.table()},
      subnets_{arguments.addresses.begin(), arguments.addresses.end()},
      to_control_{engine.loop(),
                  [&translator](const rte_mbuf* frame, uint64_t note) {
                      translator.from_application(frame, note == send_it);
                  },
                  punt_capacity, engine.options().send_queues.at(queue).socket} {
    for (const IpAddress& gateway : arguments.gateways) gateways_.at(raw(gateway.family())) = gateway;
}

[[gnu::always_inline]] inline bool FrameLink::is_on_link(const IpAddress& destination) const {
    for (const Subnet& subnet : subnets_)
        if (subnet.contains(destination)) return true;
    return destination.is_link_local();
}

// Stages the frames after `slot`, whose key is `key`, for as long as classify() would say the same of them.
template <class Header>
[[gnu::always_inline]] inline size_t FrameLink::stage_train(Stager<TypeOf>& stage, Burst frames, size_t slot,
                                                            const IpAddress& key) const {
    constexpr bool v4 = std::is_same_v<Header, Ipv4Header>;
    constexpr EtherType type = v4 ? EtherType::ipv4 : EtherType::ipv6;
    constexpr size_t least_size = frame_header + sizeof(Header);
    constexpr size_t protocol_at =
        frame_header + (v4 ? offsetof(Ipv4Header, protocol) : offsetof(Ipv6Header, next_header));

    if (frames[slot]->data_len < least_size) return slot + 1;
    const uint8_t* first = first_segment(frames[slot]).data();
    const auto mac = load<uint64_t>(first);
    const IpAddress destination = destination_of(type, first + frame_header);
    // What follows the header decides whether such a frame is control's.
    const auto may_be_control = [](const uint8_t* bytes) {
        const Protocol protocol{bytes[protocol_at]};
        return v4 ? protocol == Protocol::igmp
                  : protocol == Protocol::icmpv6 || protocol == Protocol::hop_by_hop;
    };
    const auto stage_while = [&](auto goes_the_same_way) {
        return stage.stage_alike(frames, slot, [=](const rte_mbuf* frame) {
            const uint8_t* bytes = first_segment(frame).data();
            return frame->data_len >= least_size && load<uint64_t>(bytes) == mac &&
                   load<uint16_t>(bytes + offsetof(EthernetHeader, type)) == RTE_BE16(raw(type)) &&
                   !may_be_control(bytes) && goes_the_same_way(destination_of(type, bytes + frame_header));
        });
    };

    if (key == destination) return stage_while([=](const IpAddress& other) { return other == destination; });
    if (key != gateways_[raw(destination.family())])
        return stage_while([](const IpAddress& other) { return !other.is_multicast(); });
    return stage_while([=, this](const IpAddress& other) {
        return other == destination || (other.family() == destination.family() && !other.is_multicast() &&
                                        other != limited_broadcast && !is_on_link(other));
    });
}

size_t FrameLink::stage_usual(Burst frames) {
    auto stage = stager();
    size_t slot = 0;
    while (slot < frames.size()) {
        const rte_mbuf* frame = frames[slot];
        IpAddress next_hop;
        const inet::Adjacency* adjacency = key(frame, next_hop) ? table_.find(next_hop) : nullptr;
        const inet::Target target = adjacency != nullptr ? adjacency->use() : inet::unresolved_target;
        if (!inet::is_resolved(target) || !stage(slot, frame, target)) [[unlikely]]
            break;
        slot = TypeOf{}(frame) == EtherType::ipv4 ? stage_train<Ipv4Header>(stage, frames, slot, next_hop)
                                                  : stage_train<Ipv6Header>(stage, frames, slot, next_hop);
    }
    return slot;
}

FrameLink::Kind FrameLink::classify(const rte_mbuf* frame, IpAddress& key) const {
    Bytes front = first_segment(frame);
    if (front.size() < frame_header) return Kind::runt;
    std::array<uint8_t, frame_header + sizeof(Ipv6Header) + 1> gathered;
    if (front.size() < gathered.size() && front.size() < frame->pkt_len) [[unlikely]] {
        const MutableBytes part =
            MutableBytes{gathered}.first(std::min<size_t>(gathered.size(), frame->pkt_len));
        if (!gather(frame, 0, part)) return Kind::runt;
        front = part;
    }
    const auto& header = *view_as<EthernetHeader>(front);
    const Bytes body = front.subspan(frame_header);
    const EtherType type = header.type.get();

    bool may_be_report = false;
    if (type == EtherType::ipv4) [[likely]] {
        if (body.size() < sizeof(Ipv4Header)) return Kind::runt;
        may_be_report = view_as<Ipv4Header>(body)->protocol == Protocol::igmp;
    } else if (inet::is_address_resolution(type, body)) {
        return Kind::control;
    } else if (type == EtherType::ipv6) {
        if (body.size() < sizeof(Ipv6Header)) return Kind::runt;
        const Protocol next = view_as<Ipv6Header>(body)->next_header;
        may_be_report = next == Protocol::hop_by_hop || next == Protocol::icmpv6;
    } else {
        return Kind::unsupported;
    }
    const IpAddress destination = destination_of(type, body.data());
    if (!destination.is_multicast()) [[likely]]
        return route(header.destination, destination, key);
    key = destination;
    return may_be_report && is_membership_report(frame, frame_header) ? Kind::control : Kind::data;
}

[[gnu::always_inline]] inline FrameLink::Kind FrameLink::route(const Mac& mac, const IpAddress& destination,
                                                               IpAddress& key) const {
    const auto by = [&key](const IpAddress& next_hop) { return key = next_hop, Kind::data; };
    if (is_alias(mac) && table_.find(key_of(mac)) != nullptr) return by(key_of(mac));
    if (is_group(mac) || destination == limited_broadcast) return by(limited_broadcast);
    if (subnets_.empty()) return Kind::unknown_alias;
    if (is_on_link(destination)) return by(destination);
    const auto& gateway = gateways_[raw(destination.family())];
    return gateway ? by(*gateway) : Kind::no_route;
}

bool FrameLink::divert(rte_mbuf* frame, inet::Target target) {
    if (inet::is_resolved(target)) return drop(frame, SendDrop::over_mtu);
    switch (IpAddress key; classify(frame, key)) {
    case Kind::runt:
        return drop(frame, SendDrop::runt);
    case Kind::unsupported:
        return drop(frame, SendDrop::unsupported_protocol);
    case Kind::no_route:
        return drop(frame, SendDrop::no_route);
    case Kind::data:  // Its alias was learned a moment after it was looked for.
    case Kind::unknown_alias:
        return drop(frame, SendDrop::unknown_alias);
    case Kind::control:
        break;
    }
    if (const uint32_t size = frame->pkt_len; to_control_.punt(frame, send_it))
        traffic().add(1, size);
    else
        count(SendDrop::control_ring_full);
    return true;
}

void FrameLink::snoop(Burst frames) {
    for (const rte_mbuf* frame : frames) {
        if (IpAddress key; classify(frame, key) != Kind::control) continue;
        if (rte_mbuf* copy = rte_pktmbuf_copy(frame, frame->pool, 0, UINT32_MAX))
            to_control_.punt(copy, only_snoop);
    }
}

}  // namespace ipoib::ethdev
