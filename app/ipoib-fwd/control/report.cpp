#include "control/report.hpp"

#include <fmt/core.h>

#include "ipath/core/error.hpp"
#include "ipath/ipoib/interface.hpp"

#include "config/rules.hpp"
#include "control/router.hpp"

namespace ipath::router {
namespace {

using Cell = Report::Cell;
using Row = Report::Row;
using Texts = std::vector<std::string>;
constexpr auto key = Report::Column::Role::key;
constexpr auto counter = Report::Column::Role::counter;

Cell text_or_null(const std::string& text) { return text.empty() ? Cell{} : Cell{text}; }

Tally tally_of(const RoutedPort& port) {
    Tally tally;
    port.report(tally);
    port.interface().report(tally);
    return tally;
}

bool is_drop(std::string_view name) { return name.find("drop_") != std::string_view::npos; }

Report ports(Router& router) {
    std::vector<Row> rows;
    for (const RoutedPort* port : router.ports()) {
        const inet::Interface& interface = port->interface();
        const ipoib::Interface* infiniband = port->infiniband();
        Texts addresses;
        for (const inet::Prefix& address : port->addresses()) addresses.push_back(to_string(address));
        Tally tally = tally_of(*port);
        uint64_t drops = 0;
        for (const auto& [name, count] : tally) drops += is_drop(name) ? count : 0;
        rows.push_back({port->name(), interface.is_up() ? "up" : "down", interface.mtu(), addresses,
                        tally["rx_packets"], tally["rx_bytes"], tally["tx_packets"], tally["tx_bytes"], drops,
                        to_string(interface.link_address()), to_string(interface.link_local_address()),
                        text_or_null(infiniband != nullptr ? to_string(infiniband->pkey()) : ""),
                        text_or_null(infiniband != nullptr ? infiniband->why_down() : "")});
    }
    return Report::of({{"port", key},
                       {"state"},
                       {"mtu"},
                       {"addresses"},
                       {"rx_packets", counter},
                       {"rx_bytes", counter},
                       {"tx_packets", counter},
                       {"tx_bytes", counter},
                       {"drops", counter},
                       {"link_address"},
                       {"link_local"},
                       {"pkey"},
                       {"why_down"}},
                      std::move(rows));
}

Report neighbors(Router& router) {
    std::vector<Row> rows;
    for (const RoutedPort* port : router.ports()) {
        auto entries = port->interface().neighbors();
        std::ranges::sort(entries, {}, &inet::NeighborEntry::address);
        for (const auto& [address, link_address, state] : entries)
            rows.push_back({port->name(), to_string(address), std::string{state},
                            link_address ? Cell{to_string(*link_address)} : Cell{}});
    }
    return Report::of({{"port", key}, {"address", key}, {"state"}, {"link_address"}}, std::move(rows));
}

Report paths(Router& router) {
    std::vector<Row> rows;
    for (const RoutedPort* port : router.ports())
        if (const ipoib::Interface* infiniband = port->infiniband())
            for (const auto& [gid, qpn, path] : infiniband->paths())
                rows.push_back({port->name(), to_string(gid), fmt::format("{:#08x}", raw(qpn)),
                                path ? "resolved" : "unresolved", path ? Cell{raw(path->dlid)} : Cell{},
                                path ? Cell{path->sl} : Cell{}});
    return Report::of({{"port", key}, {"gid", key}, {"qpn", key}, {"state"}, {"lid"}, {"sl"}},
                      std::move(rows));
}

Report groups(Router& router) {
    std::vector<Row> rows;
    for (const RoutedPort* port : router.ports())
        if (const ipoib::Interface* infiniband = port->infiniband())
            for (const auto& [address, mgid, receives, path] : infiniband->groups())
                rows.push_back({port->name(), to_string(address), to_string(mgid),
                                receives ? "full" : "send-only", path ? "joined" : "pending",
                                path ? Cell{fmt::format("{:#06x}", raw(path->dlid))} : Cell{}});
    return Report::of({{"port", key}, {"group", key}, {"mgid"}, {"role"}, {"state"}, {"mlid"}},
                      std::move(rows));
}

Report connections(Router& router) {
    std::vector<Row> rows;
    for (const RoutedPort* port : router.ports()) {
        if (port->infiniband() == nullptr) continue;
        for (const ipoib::ConnectionEntry& entry : port->infiniband()->connections())
            rows.push_back({port->name(), fmt::format("{:#08x}", raw(entry.qpn)),
                            entry.direction == ipoib::ConnectionEntry::Direction::send ? "send" : "receive",
                            to_string(entry.peer), fmt::format("{:#08x}", raw(entry.peer_qpn)), entry.queue,
                            std::string{entry.state}, entry.mtu != 0 ? Cell{entry.mtu} : Cell{}});
    }
    return Report::of({{"port", key},
                       {"qpn", key},
                       {"direction"},
                       {"peer_gid"},
                       {"peer_qpn"},
                       {"queue"},
                       {"state"},
                       {"mtu"}},
                      std::move(rows));
}

Report drops(Router& router) {
    std::vector<Row> rows;
    for (const RoutedPort* port : router.ports()) {
        for (const auto& [name, count] : tally_of(*port)) {
            if (!is_drop(name) || count == 0) continue;
            const size_t split = name.find("drop_");
            rows.push_back({port->name(), split == 0 ? "router" : name.substr(0, split - 1),
                            name.substr(split + 5), count});
        }
    }
    return Report::of({{"port", key}, {"stage", key}, {"reason", key}, {"packets", counter}},
                      std::move(rows));
}

Report counters(Router& router) {
    std::vector<Row> rows;
    for (const RoutedPort* port : router.ports()) {
        Tally tally = tally_of(*port);
        if (const ipoib::Interface* infiniband = port->infiniband()) {
            Tally adapter;
            infiniband->port().report(adapter);
            for (const auto& [name, count] : adapter) tally["hca_" + name] = count;
        }
        for (const auto& [name, count] : tally)
            if (count != 0) rows.push_back({port->name(), name, count});
    }
    return Report::of({{"port", key}, {"counter", key}, {"count", counter}}, std::move(rows));
}

Report icmp(Router& router) {
    Tally tally;
    router.host().events().report(tally);
    std::vector<Row> rows;
    for (const auto& [name, count] : tally) rows.push_back({name, count});
    return Report::of({{"event", key}, {"packets", counter}}, std::move(rows));
}

Report accounts(Router& router) {
    const Accounts sum = router.accounts();
    return Report::of(
        {{"received", counter}, {"forwarded", counter}, {"local", counter}, {"dropped", counter}},
        {{sum.received, sum.forwarded, sum.local, sum.dropped}});
}

Report workers(Router& router) {
    std::vector<Row> rows;
    for (const auto& worker : router.workers()) {
        Texts receives;
        Texts sends;
        uint64_t packets = 0;
        for (const RoutedPort* port : router.ports()) {
            const Lane& lane = *worker->lanes()[port->id()];
            receives.insert(receives.end(), lane.rx.size(), port->name());
            if (lane.tx != nullptr) sends.push_back(port->name());
            packets += lane.flow[Flow::received];
        }
        const auto& activity = worker->activity();
        rows.push_back({worker->lcore(), receives, sends, packets, activity[Activity::turns],
                        activity[Activity::busy_turns], activity[Activity::sleeps]});
    }
    return Report::of({{"lcore", key},
                       {"rx_queues"},
                       {"tx_queues"},
                       {"packets", counter},
                       {"turns", counter},
                       {"busy_turns", counter},
                       {"sleeps", counter}},
                      std::move(rows));
}

Row route_row(const Router& router, const inet::Prefix& prefix, Origin origin, const Target& target,
              bool in_use) {
    constexpr std::array actions{"unreachable", "blackhole", "unicast", "unicast", "local", "broadcast"};
    Texts vias;
    Texts ports;
    for (const Path& path : target.paths) {
        if (path.via) vias.push_back(to_string(*path.via));
        ports.push_back(router.port(path.port)->name());
    }
    return {to_string(prefix),
            std::string{origin_names.at(raw(origin))},
            actions.at(raw(target.action)),
            vias,
            ports,
            in_use ? "active" : "hidden"};
}

// A full table is listed a little at a time, so that the control lcore goes on answering ARP and the SM. Only
// the prefixes are copied, into a heap that sorts them as they are taken.
Report routes_for(Router& router, std::string_view subject) {
    std::vector<inet::Prefix> prefixes;
    if (subject.empty())
        router.routes().for_each([&](const inet::Prefix& prefix, Origin, const Target&, bool in_use) {
            if (in_use) prefixes.push_back(prefix);
            return true;
        });
    else if (subject.find('/') != std::string_view::npos)
        prefixes.push_back(inet::Prefix::parse(subject));
    else if (const auto match = router.routes().match(inet::IpAddress::parse(subject)))
        prefixes.push_back(*match);
    const auto later = [](const inet::Prefix& one, const inet::Prefix& other) {
        return std::pair{one.address.family(), one} > std::pair{other.address.family(), other};
    };
    std::ranges::make_heap(prefixes, later);

    auto next = [&router, later, prefixes = std::move(prefixes), rows = std::vector<Row>{}]() mutable {
        for (; rows.empty() && !prefixes.empty(); prefixes.pop_back()) {
            std::ranges::pop_heap(prefixes, later);
            router.routes().for_each(prefixes.back(), [&](const auto&... route) {
                rows.insert(rows.begin(), route_row(router, route...));
                return true;
            });
        }
        std::optional<Row> row;
        if (rows.empty()) return row;
        row = std::move(rows.back());
        rows.pop_back();
        return row;
    };
    return {{{"to", key}, {"origin", key}, {"type"}, {"via"}, {"ports"}, {"state"}}, std::move(next)};
}

Report routes(Router& router) { return routes_for(router, {}); }

struct Maker {
    std::string_view name;
    Report (*make)(Router&);
};
constexpr std::array makers{
    Maker{"ports", ports},
    Maker{"neighbors", neighbors},
    Maker{"paths", paths},
    Maker{"groups", groups},
    Maker{"connections", connections},
    Maker{"routes", routes},
    Maker{"drops", drops},
    Maker{"workers", workers},
    Maker{"accounts", accounts},
    Maker{"counters", counters},
    Maker{"icmp", icmp},
};

}  // namespace

Report Report::of(std::vector<Column> columns, std::vector<Row> rows) {
    return {std::move(columns), [rows = std::move(rows), next = size_t{0}]() mutable {
                return next < rows.size() ? std::optional{std::move(rows[next++])} : std::nullopt;
            }};
}

std::vector<std::string_view> report_names() {
    std::vector<std::string_view> names;
    names.reserve(makers.size());
    for (const Maker& maker : makers) names.push_back(maker.name);
    return names;
}

Report make_report(Router& router, std::string_view name, std::string_view subject) {
    const Maker& maker = makers.at(choose(name, report_names(), "something to show"));
    if (subject.empty()) return maker.make(router);
    if (name != "routes")
        throw SetupError{fmt::format("{} are shown all together", name), "leave out " + quote(subject)};
    return routes_for(router, subject);
}

}  // namespace ipath::router
