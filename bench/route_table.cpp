// The router's table against DPDK's: loading a million IPv4 and 200,000 IPv6 routes, and looking up.

#include "control/route_table.hpp"

#include <fstream>
#include <random>
#include <set>

#include <benchmark/benchmark.h>
#include <malloc.h>
#include <rte_fib.h>
#include <rte_fib6.h>
#include <rte_lpm.h>
#include <rte_malloc.h>

#include "ipath/core/dpdk.hpp"
#include "ipath/core/error.hpp"

namespace ipath::router {
namespace {

using inet::Family;
using inet::IpAddress;
using inet::Prefix;

constexpr size_t full_v4 = 1'000'000;
constexpr size_t full_v6 = 200'000;
constexpr unsigned next_hops = 4096;
constexpr size_t burst = 64;

// Lengths in roughly the Internet's proportions, in random order. IPv6 prefixes cluster in allocations.
std::vector<Prefix> make_routes(Family family, size_t count) {
    std::mt19937_64 random{count};
    std::discrete_distribution<int> v4_lengths{1.5, 1, 1.5, 2.5, 4.5, 5, 12, 10, 62};  // 16 to 24.
    std::discrete_distribution<int> v6_lengths{14, 5, 12, 14, 55};                     // 32 to 48, by fours.
    std::set<Prefix> seen;
    std::vector<Prefix> routes;
    while (routes.size() < count) {
        const BigEndian<uint32_t> v4 = 0x0100'0000 + random() % 0xdf00'0000;
        const std::array<BigEndian<uint64_t>, 2> v6{
            (0x2000'0000 + random() % 40'000 * 401) << 32 | (random() & 0x0fff'0000), 0};
        const Prefix prefix = family == Family::v4
                                  ? Prefix{IpAddress::from_v4(&v4), uint8_t(16 + v4_lengths(random))}
                                  : Prefix{IpAddress::from_v6(&v6), uint8_t(32 + 4 * v6_lengths(random))};
        if (seen.insert(prefix.network()).second) routes.push_back(prefix.network());
    }
    return routes;
}

const std::vector<Prefix>& routes_of(Family family, size_t count) {
    static std::map<std::pair<Family, size_t>, std::vector<Prefix>> made;
    auto& routes = made[{family, count}];
    if (routes.empty()) routes = make_routes(family, count);
    return routes;
}

// Packed as on the wire, each inside a route chosen at random.
std::vector<uint8_t> destinations(const std::vector<Prefix>& routes) {
    std::mt19937_64 random{routes.size()};
    std::vector<uint8_t> bytes;
    for (size_t i = 0; i < 1 << 20; ++i) {
        const Bytes address = routes[random() % routes.size()].address.wire();
        bytes.insert(bytes.end(), address.begin(), address.end());
        bytes.back() = uint8_t(random());
    }
    return bytes;
}

uint32_t host_order(const uint8_t* address) { return load<BigEndian<uint32_t>>(address).get(); }

void check(bool done, const char* what) {
    if (!done) throw SetupError{std::string{what} + " failed", "raise EAL's -m"};
}

struct Ours {
    void add(const std::vector<Prefix>& routes) {
        Target target{.paths = {{PortId{0}}}};
        for (size_t i = 0; i < routes.size(); ++i) {
            const BigEndian<uint32_t> via = 0xc612'0000 + i % next_hops;
            target.paths[0].via = IpAddress::from_v4(&via);
            table.set(routes[i], Origin::kernel, target);
        }
    }

    ControlLoop loop;
    RouteTable table{loop, [](PortId, const IpAddress&) { return nullptr; }};
};

// rte_fib6 takes them as arrays in DPDK 22.11, and as structures in 24.11.
struct Ipv6Addresses {
    template <class Address>
    operator Address*() const {
        return reinterpret_cast<Address*>(const_cast<uint8_t*>(bytes));
    }
    const uint8_t* bytes;
};

// With the narrowest entries that hold these routes. rte_fib6 reserves about twice the groups that it fills.
struct RteFib {
    RteFib() {
        rte_fib_conf config{.type = RTE_FIB_DIR24_8, .max_routes = full_v4};
        config.dir24_8 = {.nh_sz = RTE_FIB_DIR24_8_2B, .num_tbl8 = 64};
        rte_fib6_conf config6{.type = RTE_FIB6_TRIE, .max_routes = full_v6};
        config6.trie = {.nh_sz = RTE_FIB6_TRIE_4B, .num_tbl8 = 2 * full_v6 + full_v6 / 4};
        v4.reset(rte_fib_create("v4", SOCKET_ID_ANY, &config));
        v6.reset(rte_fib6_create("v6", SOCKET_ID_ANY, &config6));
        check(v4 && v6, "creating rte_fib");
    }

    void add(const std::vector<Prefix>& routes) const {
        for (size_t i = 0; i < routes.size(); ++i) {
            const auto& [address, length] = routes[i];
            const uint8_t* bytes = address.wire().data();
            const int result = address.is_v4()
                                   ? rte_fib_add(v4.get(), host_order(bytes), length, 1 + i % next_hops)
                                   : rte_fib6_add(v6.get(), Ipv6Addresses{bytes}, length, 1 + i % next_hops);
            if (result != 0)
                throw SetupError::from_errno(-result, "add " + to_string(routes[i]) + " to rte_fib");
        }
    }

    std::unique_ptr<rte_fib, decltype(&rte_fib_free)> v4{nullptr, rte_fib_free};
    std::unique_ptr<rte_fib6, decltype(&rte_fib6_free)> v6{nullptr, rte_fib6_free};
};

// Ours is in ordinary memory, and DPDK's in its heap.
template <class Table>
double mebibytes_in_use() {
    if constexpr (std::is_same_v<Table, Ours>) {
        malloc_trim(0);
        double pages = 0;
        std::ifstream{"/proc/self/statm"} >> pages >> pages;
        return pages * getpagesize() / (1 << 20);
    }
    rte_malloc_socket_stats heap{};
    rte_malloc_get_socket_stats(int(rte_socket_id()), &heap);
    return double(heap.heap_allocsz_bytes) / (1 << 20);
}

template <class Table>
void load_routes(benchmark::State& state) {
    const auto& v4 = routes_of(Family::v4, full_v4);
    const auto& v6 = routes_of(Family::v6, full_v6);
    const double before = mebibytes_in_use<Table>();
    std::optional<Table> table;
    while (state.KeepRunning()) {
        table.emplace().add(v4);
        table->add(v6);
    }
    state.counters["MiB"] = mebibytes_in_use<Table>() - before;
    state.SetItemsProcessed(state.iterations() * int64_t{full_v4 + full_v6});
}
BENCHMARK(load_routes<Ours>)->Iterations(1)->Unit(benchmark::kMillisecond);
BENCHMARK(load_routes<RteFib>)->Iterations(1)->Unit(benchmark::kMillisecond);

template <class LookUp>
void time_bursts(benchmark::State& state, const std::vector<Prefix>& routes, LookUp look_up) {
    const std::vector<uint8_t> addresses = destinations(routes);
    const size_t step = burst * routes[0].address.wire().size();
    for (size_t offset = 0; state.KeepRunningBatch(burst); offset = (offset + step) & (addresses.size() - 1))
        look_up(&addresses[offset]);
    state.SetItemsProcessed(state.iterations());
}

template <Family family>
void look_up_ours(benchmark::State& state) {
    constexpr size_t size = family == Family::v4 ? 4 : 16;
    const auto& routes = routes_of(family, state.range());
    Ours ours;
    ours.add(routes);
    const Fib& fib = ours.table.fib();
    time_bursts(state, routes, [&](const uint8_t* addresses) {
        const PrefixTrie::Reader reader = fib.trie.reader();
        std::array<HopId, burst> hops;
        const auto key_of = [&](size_t i) { return PrefixTrie::Key{addresses + size * i, family}; };
        if (fib.large && family == Family::v6) {
            reader.find_all(hops, key_of);
        } else {
            for (size_t i = 0; fib.large && i < burst; ++i) __builtin_prefetch(reader.root_of(key_of(i)));
            for (size_t i = 0; i < burst; ++i) hops[i] = reader.find<family>(addresses + size * i);
        }
        benchmark::DoNotOptimize(hops);
    });
}
BENCHMARK(look_up_ours<Family::v4>)->Arg(1000)->Arg(100'000)->Arg(full_v4);
BENCHMARK(look_up_ours<Family::v6>)->Arg(1000)->Arg(full_v6);

void look_up_rte_lpm(benchmark::State& state) {
    // Kept between runs, because rte_lpm takes many seconds to load.
    static std::map<int64_t, rte_lpm*> tables;
    const auto& routes = routes_of(Family::v4, state.range());
    rte_lpm*& table = tables[state.range()];
    if (table == nullptr) {
        const rte_lpm_config config{.max_rules = uint32_t(routes.size()), .number_tbl8s = 64};
        table = rte_lpm_create(unique_name("lpm").c_str(), SOCKET_ID_ANY, &config);
        check(table != nullptr, "creating rte_lpm");
        for (size_t i = 0; const auto& [address, length] : routes)
            check(rte_lpm_add(table, host_order(address.wire().data()), length, i++ % next_hops) == 0,
                  "adding to rte_lpm");
    }
    time_bursts(state, routes, [&](const uint8_t* addresses) {
        std::array<uint32_t, burst> keys;
        std::array<uint32_t, burst> hops;
        for (size_t i = 0; i < burst; ++i) keys[i] = host_order(addresses + 4 * i);
        rte_lpm_lookup_bulk(table, keys.data(), hops.data(), burst);
        benchmark::DoNotOptimize(hops);
    });
}
BENCHMARK(look_up_rte_lpm)->Arg(1000)->Arg(100'000)->Arg(full_v4);

void look_up_rte_fib6(benchmark::State& state) {
    const auto& routes = routes_of(Family::v6, state.range());
    const RteFib fib;
    fib.add(routes);
    time_bursts(state, routes, [&](const uint8_t* addresses) {
        std::array<uint64_t, burst> hops;
        rte_fib6_lookup_bulk(fib.v6.get(), Ipv6Addresses{addresses}, hops.data(), burst);
        benchmark::DoNotOptimize(hops);
    });
}
BENCHMARK(look_up_rte_fib6)->Arg(1000)->Arg(full_v6);

}  // namespace
}  // namespace ipath::router
