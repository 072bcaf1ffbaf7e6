#include "ipath/inet/nd.hpp"

#include <netinet/icmp6.h>

namespace ipath::inet {
namespace {

constexpr uint8_t on_link_hop_limit = 255;
constexpr size_t option_unit = 8;

// An option ends with its address, so IPoIB's has two bytes of padding in front.
constexpr size_t link_option_size(size_t link_size) { return round_up(2 + link_size, option_unit); }

size_t fixed_size(NdType type) {
    switch (type) {
    case NdType::router_solicitation:
        return sizeof(nd_router_solicit);
    case NdType::router_advertisement:
        return sizeof(nd_router_advert);
    case NdType::neighbor_solicitation:
    case NdType::neighbor_advertisement:
        return sizeof(nd_neighbor_solicit);
    case NdType::redirect:
        return sizeof(nd_redirect);
    }
    return 0;
}

uint8_t link_option_of(NdType type) {
    const bool targets = type == NdType::neighbor_advertisement || type == NdType::redirect;
    return targets ? ND_OPT_TARGET_LINKADDR : ND_OPT_SOURCE_LINKADDR;
}

bool is_link_option(Bytes option) {
    return option[0] == ND_OPT_SOURCE_LINKADDR || option[0] == ND_OPT_TARGET_LINKADDR;
}

// A message whose framing has been checked.
struct Parts {
    Ipv6Header ip;
    NdType type;
    Bytes fixed;
    std::vector<Bytes> options;
};

std::optional<Parts> split(Bytes packet, size_t link_size) {
    const auto* ip = view_as<Ipv6Header>(packet);
    if (ip == nullptr || ip->version_class_flow.get() >> 28 != 6 || ip->next_header != Protocol::icmpv6 ||
        ip->hop_limit != on_link_hop_limit || ip->payload_length.get() > packet.size() - sizeof *ip ||
        ip->source.is_v4() || ip->destination.is_v4())
        return std::nullopt;
    const Bytes message = packet.subspan(sizeof *ip, ip->payload_length.get());
    const auto* icmp = view_as<IcmpHeader>(message);
    if (icmp == nullptr || icmp->code != 0 || icmpv6_checksum(ip->source, ip->destination, message) != 0)
        return std::nullopt;
    const size_t fixed = fixed_size(NdType{icmp->type});
    if (fixed == 0 || message.size() < fixed) return std::nullopt;

    Parts parts{*ip, NdType{icmp->type}, message.first(fixed)};
    for (Bytes rest = message.subspan(fixed); !rest.empty();) {
        const size_t size = rest.size() < option_unit ? 0 : rest[1] * option_unit;
        if (size == 0 || size > rest.size() || (is_link_option(rest) && size != link_option_size(link_size)))
            return std::nullopt;
        parts.options.push_back(rest.first(size));
        rest = rest.subspan(size);
    }
    return parts;
}

bool is_consistent(const NdMessage& message) {
    if (message.source.is_multicast() || message.target.is_v4()) return false;
    const bool anonymous = message.source.is_unspecified();
    if (anonymous && message.link_address) return false;
    switch (message.type) {
    case NdType::router_solicitation:
        return true;
    case NdType::router_advertisement:
    case NdType::redirect:
        return message.source.is_link_local();
    case NdType::neighbor_solicitation:
        return !message.target.is_multicast() &&
               (!anonymous || message.destination == solicited_node_group(message.destination));
    case NdType::neighbor_advertisement:
        break;
    }
    return !message.target.is_multicast() &&
           !(message.destination.is_multicast() && (message.flags & NdMessage::solicited_flag) != 0);
}

class Writer {
public:
    explicit Writer(const Ipv6Header& ip) { add(bytes_of(ip)); }

    void add(Bytes bytes) { packet_.insert(packet_.end(), bytes.begin(), bytes.end()); }

    void add_link_option(uint8_t type, const LinkAddress& address) {
        const size_t size = link_option_size(address.size);
        const std::array<uint8_t, option_unit> front{type, uint8_t(size / option_unit)};
        add(Bytes{front}.first(size - address.size));
        add(address.wire());
    }

    std::vector<uint8_t> finish() {
        auto& ip = *reinterpret_cast<Ipv6Header*>(packet_.data());
        const MutableBytes message = MutableBytes{packet_}.subspan(sizeof ip);
        auto& icmp = *reinterpret_cast<IcmpHeader*>(message.data());
        ip.payload_length = uint16_t(message.size());
        icmp.checksum = 0;
        icmp.checksum = icmpv6_checksum(ip.source, ip.destination, message);
        return std::move(packet_);
    }

private:
    std::vector<uint8_t> packet_;
};

}  // namespace

std::optional<NdMessage> NdMessage::parse(Bytes packet, size_t link_size) {
    const auto parts = split(packet, link_size);
    if (!parts) return std::nullopt;
    NdMessage message{parts->type, parts->ip.source, parts->ip.destination};
    if (parts->type >= NdType::neighbor_solicitation)
        message.target = IpAddress::from_v6(&parts->fixed[sizeof(IcmpHeader)]);
    if (parts->type == NdType::neighbor_advertisement)
        message.flags = parts->fixed[offsetof(IcmpHeader, rest)];
    for (const Bytes option : parts->options)
        if (option[0] == link_option_of(parts->type) && !message.link_address)
            message.link_address = LinkAddress::of(option.last(link_size));
    if (!is_consistent(message)) return std::nullopt;
    return message;
}

std::vector<uint8_t> NdMessage::build() const {
    Writer writer{{6U << 28, 0, Protocol::icmpv6, on_link_hop_limit, source, destination}};
    writer.add(bytes_of(IcmpHeader{.type = raw(type), .rest = uint32_t{flags} << 24}));
    writer.add(target.bytes);
    if (link_address) writer.add_link_option(link_option_of(type), *link_address);
    return writer.finish();
}

std::optional<std::vector<uint8_t>> translate_nd(Bytes packet, size_t link_size,
                                                 const LinkAddressMap& translate) {
    const auto parts = split(packet, link_size);
    if (!parts) return std::nullopt;
    Writer writer{parts->ip};
    writer.add(parts->fixed);
    for (const Bytes option : parts->options) {
        if (!is_link_option(option)) {
            writer.add(option);
            continue;
        }
        const auto address = translate(LinkAddress::of(option.last(link_size)));
        if (!address) return std::nullopt;
        writer.add_link_option(option[0], *address);
    }
    auto translated = writer.finish();
    if (translated.size() - sizeof(Ipv6Header) > UINT16_MAX) return std::nullopt;
    return translated;
}

}  // namespace ipath::inet
