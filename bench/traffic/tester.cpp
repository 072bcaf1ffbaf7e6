#include "tester.hpp"

#include <rte_cycles.h>
#include <rte_ethdev.h>

#include "ipath/core/error.hpp"
#include "ipath/inet/ip.hpp"

namespace ipath::bench {
namespace {

constexpr unsigned mbufs = 16383;

uint64_t cycles_in(double seconds) { return uint64_t(seconds * double(rte_get_tsc_hz())); }
uint64_t nanoseconds_in(uint64_t cycles) { return uint64_t(double(cycles) * 1e9 / double(rte_get_tsc_hz())); }

// The TSC, between all that comes before and all that comes after.
uint64_t ordered_clock() {
    _mm_lfence();
    const uint64_t now = rte_rdtsc();
    _mm_lfence();
    return now;
}

// The mean, since some TSCs advance in steps of tens of cycles.
const uint64_t clock_cost = [] {
    constexpr uint64_t readings = 100;
    uint64_t least = UINT64_MAX;
    for (int batch = 0; batch < 100; ++batch) {
        const uint64_t start = ordered_clock();
        uint64_t end = start;
        for (uint64_t i = 0; i < readings; ++i) end = ordered_clock();
        least = std::min(least, (end - start) / readings);
    }
    return least;
}();

uint64_t read_all(Burst packets) {
    uint64_t sum = 0;
    for (const rte_mbuf* packet : packets)
        for (const rte_mbuf* segment = packet; segment != nullptr; segment = segment->next) {
            const Bytes bytes = first_segment(segment);
            for (size_t word = 0; word < bytes.size() / sizeof sum; ++word)
                sum += load<uint64_t>(&bytes[word * sizeof sum]);
        }
    return sum;
}

void turn_around(rte_mbuf* packet) {
    auto& ip = *rte_pktmbuf_mtod_offset(packet, inet::Ipv4Header*, RTE_ETHER_HDR_LEN);
    std::swap(ip.source, ip.destination);
}

// An application's cheapest way to free what it knows to be whole and its own.
void free_received(rte_mempool* pool, Burst packets) {
    if (std::ranges::all_of(packets, [](const rte_mbuf* packet) { return packet->nb_segs == 1; }))
        rte_mempool_put_bulk(pool, reinterpret_cast<void**>(packets.data()), packets.size());
    else
        rte_pktmbuf_free_bulk(packets.data(), packets.size());
}

}  // namespace

template <class Call>
uint16_t BurstMeter::operator()(Call call) {
    constexpr unsigned period = 31;            // A prime, so as not to keep step with a cache's refills.
    constexpr uint64_t preempted = 1'000'000;  // Cycles.
    const bool timed = untimed_ == period - 1;
    untimed_ = timed ? 0 : untimed_ + 1;
    const uint64_t start = timed ? ordered_clock() : 0;
    const uint16_t count = call();
    if (timed && count > 0)
        if (const uint64_t cycles = ordered_clock() - start; cycles < preempted) {
            timed_cycles_ += std::max(cycles, clock_cost) - clock_cost;
            timed_packets_ += count;
        }
    packets_ += count;
    return count;
}

void BurstMeter::report(Tally& tally, const std::string& prefix) const {
    tally[prefix + "packets"] = packets_;
    tally[prefix + "timed_packets"] = timed_packets_;
    tally[prefix + "timed_cycles"] = timed_cycles_;
}

Tester::Tester(const TesterOptions& options)
    : options_{options}, rx_pool_{make_pool("rx", mbufs, RTE_MBUF_DEFAULT_DATAROOM, SOCKET_ID_ANY)} {
    if (!options.frames.empty()) {
        generator_.emplace(options.frames, options.destinations);
        tx_pool_ = make_pool("tx", mbufs, RTE_MBUF_DEFAULT_DATAROOM, SOCKET_ID_ANY);
    }
    uint16_t port = 0;
    RTE_ETH_FOREACH_DEV(port) {
        std::array<char, RTE_ETH_NAME_MAX_LEN> name{};
        rte_eth_dev_get_name_by_port(port, name.data());
        const auto& device = devices_.emplace_back(
            loop_, EthernetDeviceOptions{name.data(), rx_pool_.get(), options.queues, options.queues});
        if (std::min(device.rx_queues(), device.tx_queues()) < options.queues)
            throw SetupError{device.name() + " has too few queues", "lower --queues"};
        for (uint16_t index = 0; index < options.queues; ++index) queues_.push_back({port, index});
    }
    if (queues_.empty()) throw SetupError{"there is no port", "give EAL a --vdev"};
}

Burst Tester::make(Burst room) {
    if (!generator_->make(tx_pool_.get(), room)) return {};
    if (options_.touch)
        for (rte_mbuf* packet : room)
            std::ranges::fill(first_segment(packet).subspan(Generator::head_size), uint8_t{0});
    if (options_.segments > 1)
        for (rte_mbuf* packet : room) split(packet);
    return room;
}

// Into headers and equal shares of the payload, whose bytes are whatever the mbufs hold.
void Tester::split(rte_mbuf* packet) const {
    const auto share = uint16_t((packet->pkt_len - Generator::head_size) / (options_.segments - 1));
    for (rte_mbuf* last = packet; share > 0 && packet->nb_segs < options_.segments; ++packet->nb_segs) {
        last = last->next = rte_pktmbuf_alloc(tx_pool_.get());
        if (last == nullptr) return;
        last->data_len = share;
        packet->data_len -= share;
    }
}

void Tester::send(Queue& queue) {
    Burst& unsent = queue.unsent;
    if (unsent.empty()) unsent = make(Burst{queue.room}.first(options_.burst));
    unsent = unsent.subspan(
        tx_([&] { return rte_eth_tx_burst(queue.port, queue.index, unsent.data(), unsent.size()); }));
}

uint16_t Tester::receive(const Queue& queue) {
    Room room;
    const Burst packets = Burst{room}.first(
        rx_([&] { return rte_eth_rx_burst(queue.port, queue.index, room.data(), options_.burst); }));
    if (packets.empty()) return 0;
    if (options_.touch) sum_of_bytes_read_ += read_all(packets);
    size_t echoed = 0;
    if (options_.echo) {
        std::ranges::for_each(packets, turn_around);
        echoed = rte_eth_tx_burst(queue.port, queue.index, packets.data(), packets.size());
    }
    if (echoed < packets.size()) free_received(rx_pool_.get(), packets.subspan(echoed));
    return packets.size();
}

void Tester::run(unsigned turns) {
    while (turns-- > 0)
        for (Queue& queue : queues_) {
            if (options_.send && queue.port == queues_.front().port) send(queue);
            if (options_.receive || options_.echo) receive(queue);
        }
}

Tally Tester::counters() const {
    Tally tally{{"nanoseconds", nanoseconds_in(rte_rdtsc())}};
    rx_.report(tally, "rx_");
    tx_.report(tally, "tx_");
    return tally;
}

Tally Tester::offer(double seconds, double packets_a_second) {
    const Queue& queue = queues_.front();
    const uint64_t interval = cycles_in(options_.burst / packets_a_second);
    // After a longer stall of our own, catching up would offer more than was asked for.
    const uint64_t most_lag = 8 * interval + cycles_in(2e-6);
    rte_delay_ms(1);  // For whoever asked to go to sleep.
    uint64_t sent = 0;
    uint64_t refused = 0;
    const uint64_t start = rte_rdtsc();
    const uint64_t end = start + cycles_in(seconds);
    for (uint64_t now = start, due = start; now < end; now = rte_rdtsc()) {
        if (now < due) continue;
        due = std::max(due + interval, now - most_lag);
        Room room;
        const Burst packets = make(Burst{room}.first(options_.burst));
        const uint16_t taken = rte_eth_tx_burst(queue.port, queue.index, packets.data(), packets.size());
        if (taken < packets.size()) rte_pktmbuf_free_bulk(&packets[taken], packets.size() - taken);
        sent += taken;
        refused += options_.burst - taken;
    }
    return {{"sent", sent}, {"refused", refused}, {"nanoseconds", nanoseconds_in(end - start)}};
}

Tally Tester::ping(double seconds) {
    const Queue& queue = queues_.front();
    const uint64_t pause = cycles_in(5e-6);
    const uint64_t patience = cycles_in(0.1);
    std::vector<uint64_t> trips;
    trips.reserve(cycles_in(seconds) / pause + 1);
    uint64_t lost = 0;
    for (const uint64_t end = rte_rdtsc() + cycles_in(seconds); rte_rdtsc() < end;) {
        // This leaves the link idle, and clears it of late answers.
        for (const uint64_t until = rte_rdtsc() + pause; rte_rdtsc() < until;) receive(queue);
        rte_mbuf* packet = nullptr;
        if (make({&packet, 1}).empty()) continue;
        const uint64_t start = ordered_clock();
        if (rte_eth_tx_burst(queue.port, queue.index, &packet, 1) == 0) rte_pktmbuf_free(packet);
        Room room;
        uint16_t count = 0;
        for (unsigned polls = 1; count == 0 && (polls % 1024 != 0 || rte_rdtsc() - start < patience); ++polls)
            count = rte_eth_rx_burst(queue.port, queue.index, room.data(), options_.burst);
        if (count > 0) trips.push_back(ordered_clock() - start - clock_cost);
        lost += count == 0 ? 1 : 0;
        rte_pktmbuf_free_bulk(room.data(), count);
    }
    Tally tally{{"answered", trips.size()}, {"lost", lost}};
    std::ranges::sort(trips);
    if (!trips.empty())
        for (const size_t per_mille : {500, 990, 999})
            tally["per_mille_" + std::to_string(per_mille)] =
                nanoseconds_in(trips[trips.size() * per_mille / 1000]);
    return tally;
}

}  // namespace ipath::bench
