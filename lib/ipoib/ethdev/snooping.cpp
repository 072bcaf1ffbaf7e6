#include "ipath/ipoib/ethdev/snooping.hpp"

#include "ipath/ipoib/datapath.hpp"

namespace ipoib::ethdev {
namespace {

enum class Message : uint8_t { join, leave, records };

struct Report {
    Message message;
    bool v4;
    size_t offset;
};

struct RecordHeader {  // RFC 3376, 4.2.4, and RFC 3810, 5.2.4
    enum class Type : uint8_t { is_include = 1, is_exclude, to_include, to_exclude, allow, block };

    Type type;
    uint8_t auxiliary_words;
    BigEndian<uint16_t> sources;
};

std::optional<Report> find_report(const rte_mbuf* packet, size_t start) {
    const auto upper = inet::find_upper_layer(packet, start);
    uint8_t type = 0;
    if (!upper || upper->fragment || !gather(packet, start + upper->offset, {&type, 1})) return std::nullopt;
    const bool v4 = upper->protocol == inet::Protocol::igmp;
    if (!v4 && upper->protocol != inet::Protocol::icmpv6) return std::nullopt;

    if (v4 ? type == 0x12 || type == 0x16 : type == 131)
        return Report{Message::join, v4, start + upper->offset};
    if (type == (v4 ? 0x17 : 132)) return Report{Message::leave, v4, start + upper->offset};
    if (type == (v4 ? 0x22 : 143)) return Report{Message::records, v4, start + upper->offset};
    return std::nullopt;
}

std::optional<bool> joins(const RecordHeader& record) {
    using enum RecordHeader::Type;
    const bool some = record.sources.get() > 0;
    if (record.type == is_include || record.type == to_include) return some;
    if (record.type == is_exclude || record.type == to_exclude || (record.type == allow && some)) return true;
    return std::nullopt;
}

}  // namespace

bool is_membership_report(const rte_mbuf* packet, size_t start) {
    return find_report(packet, start).has_value();
}

std::vector<Membership> memberships_in(const rte_mbuf* packet, size_t start) {
    const auto report = find_report(packet, start);
    if (!report) return {};
    const std::vector<uint8_t> message = copy_of(packet, report->offset);
    const size_t address_size = report->v4 ? 4 : 16;

    std::vector<Membership> found;
    const auto add = [&](size_t offset, bool joined) {
        if (offset + address_size > message.size()) return;
        const IpAddress group =
            report->v4 ? IpAddress::from_v4(&message[offset]) : IpAddress::from_v6(&message[offset]);
        if (group.is_multicast()) found.push_back({group, joined});
    };
    if (report->message != Message::records) {
        add(report->v4 ? 4 : sizeof(inet::IcmpHeader), report->message == Message::join);
        return found;
    }
    const auto* header = view_as<inet::IcmpHeader>(message);
    size_t offset = sizeof *header;
    for (uint16_t left = header != nullptr ? header->rest.get() : 0;
         left > 0 && offset + sizeof(RecordHeader) <= message.size(); --left) {
        const auto record = load<RecordHeader>(&message[offset]);
        if (const auto joined = joins(record)) add(offset + sizeof record, *joined);
        offset +=
            sizeof record + (1 + record.sources.get()) * address_size + 4 * size_t{record.auxiliary_words};
    }
    return found;
}

}  // namespace ipoib::ethdev
