#pragma once

#include <list>
#include <optional>

#include "ipath/core/control_loop.hpp"
#include "ipath/core/counters.hpp"
#include "ipath/core/ethernet_device.hpp"

#include "generator.hpp"

namespace ipath::bench {

struct TesterOptions {
    static constexpr uint16_t longest_burst = 256;

    std::string frames;
    std::string destinations;
    bool send = false;
    bool receive = false;
    bool echo = false;
    bool touch = false;
    uint16_t burst = 32;
    uint16_t queues = 1;
    uint16_t segments = 1;
};

// Counts what one kind of burst call moves, and times a sample of the calls that move something.
class BurstMeter {
public:
    template <class Call>
    uint16_t operator()(Call call);
    void report(Tally& tally, const std::string& prefix) const;

private:
    unsigned untimed_ = 0;
    uint64_t packets_ = 0;
    uint64_t timed_packets_ = 0;
    uint64_t timed_cycles_ = 0;
};

// Drives every port that EAL has, from one lcore and through ethdev alone.
class Tester : Pinned {
public:
    explicit Tester(const TesterOptions& options);

    // Lets a memif port's bursts begin once its link is up. It costs a system call.
    void follow_links() { loop_.turn({}); }
    // That many bursts on each queue, in the directions that the options name. Only the first port sends.
    void run(unsigned turns);

    // rx_ and tx_packets, with timed_packets and timed_cycles for each.
    [[nodiscard]] Tally counters() const;
    // Offers evenly spaced bursts, and drops what the port refuses: sent, refused and nanoseconds.
    Tally offer(double seconds, double packets_a_second);
    // Times single packets to an echo and back: answered, lost, and percentiles in nanoseconds.
    Tally ping(double seconds);

private:
    using Room = std::array<rte_mbuf*, TesterOptions::longest_burst>;
    struct Queue {
        uint16_t port;
        uint16_t index;
        Room room;
        Burst unsent;
    };

    Burst make(Burst room);
    void split(rte_mbuf* packet) const;
    void send(Queue& queue);
    uint16_t receive(const Queue& queue);

    TesterOptions options_;
    std::optional<Generator> generator_;
    Owned<rte_mempool> rx_pool_;
    Owned<rte_mempool> tx_pool_;
    ControlLoop loop_;
    std::list<EthernetDevice> devices_;
    std::vector<Queue> queues_;
    BurstMeter rx_;
    BurstMeter tx_;
    uint64_t sum_of_bytes_read_ = 0;
};

}  // namespace ipath::bench
