#include "kernel/route_messages.hpp"

#include <linux/nexthop.h>

#include "ipath/inet/ip.hpp"

namespace ipath::router {
namespace {

void add_path(KernelTarget& target, uint32_t interface, unsigned flags, const Attributes& attributes) {
    if ((flags & RTNH_F_DEAD) != 0 || attributes.has(RTA_ENCAP)) return;
    // RTA_VIA is a gateway of the other family (RFC 8950).
    const auto via = attributes.has(RTA_VIA) ? attributes.address(RTA_VIA, sizeof(rtvia::rtvia_family))
                                             : attributes.address(RTA_GATEWAY);
    if (via || !(attributes.has(RTA_VIA) || attributes.has(RTA_GATEWAY)))
        target.paths.push_back({interface, via});
}

void add_paths(KernelTarget& target, Bytes multipath) {
    while (multipath.size() >= sizeof(rtnexthop)) {
        const auto hop = load<rtnexthop>(multipath.data());
        if (hop.rtnh_len < sizeof hop || hop.rtnh_len > multipath.size()) return;
        add_path(target, hop.rtnh_ifindex, hop.rtnh_flags,
                 Attributes{multipath.first(hop.rtnh_len).subspan(sizeof hop)});
        multipath = multipath.subspan(hop.rtnh_len);
    }
}

}  // namespace

std::optional<KernelRoute> parse_route(const nlmsghdr& message) {
    const auto& header = family_header<rtmsg>(message);
    if ((header.rtm_family != AF_INET && header.rtm_family != AF_INET6) ||
        header.rtm_table != RT_TABLE_MAIN || header.rtm_src_len != 0 || header.rtm_tos != 0 ||
        header.rtm_protocol == RTPROT_KERNEL || (header.rtm_flags & RTM_F_CLONED) != 0)
        return std::nullopt;
    const auto attributes = Attributes::after<rtmsg>(message);
    const inet::IpAddress any = header.rtm_family == AF_INET ? inet::unspecified_v4 : inet::IpAddress{};
    const auto to = header.rtm_dst_len == 0 ? any : attributes.address(RTA_DST);
    if (!to) return std::nullopt;

    KernelRoute route{{*to, header.rtm_dst_len}, attributes.number(RTA_PRIORITY), {}};
    KernelTarget& target = route.target;
    if (attributes.has(RTA_NH_ID))
        target.nexthops = {attributes.number(RTA_NH_ID)};
    else if (header.rtm_type == RTN_BLACKHOLE)
        target.action = Action::blackhole;
    else if (header.rtm_type == RTN_UNREACHABLE || header.rtm_type == RTN_PROHIBIT)
        target.action = Action::unreachable;
    else if (attributes.has(RTA_MULTIPATH))
        add_paths(target, attributes.bytes(RTA_MULTIPATH));
    else if (header.rtm_type == RTN_UNICAST)
        add_path(target, attributes.number(RTA_OIF), header.rtm_flags, attributes);
    return route;
}

KernelNexthop parse_nexthop(const nlmsghdr& message) {
    const auto attributes = Attributes::after<nhmsg>(message);
    KernelTarget target;
    const Bytes group = attributes.bytes(NHA_GROUP);
    for (size_t at = 0; at + sizeof(nexthop_grp) <= group.size(); at += sizeof(nexthop_grp))
        target.nexthops.push_back(load<nexthop_grp>(&group[at]).id);
    if (attributes.has(NHA_BLACKHOLE))
        target.action = Action::blackhole;
    else if (attributes.has(NHA_OIF) && !attributes.has(NHA_ENCAP))
        target.paths.push_back({attributes.number(NHA_OIF), attributes.address(NHA_GATEWAY)});
    return {attributes.number(NHA_ID), std::move(target)};
}

}  // namespace ipath::router
