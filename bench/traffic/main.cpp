// A source, sink or echo for any ethdev. It runs until it is killed, and answers through DPDK's telemetry:
//
//   /traffic/counters
//   /traffic/offer,SECONDS PACKETS_A_SECOND
//   /traffic/ping,SECONDS

#include <mutex>
#include <sstream>

#include <CLI/CLI.hpp>
#include <rte_telemetry.h>

#include "ipath/core/command_line.hpp"
#include "ipath/core/dpdk_versions.hpp"
#include "ipath/core/log.hpp"

#include "tester.hpp"

namespace ipath::bench {
namespace {

using Job = std::function<void(Tester&)>;
std::atomic<const Job*> waiting_job{nullptr};
TesterOptions options;

// Has the main lcore do the work, while telemetry's thread sleeps.
int answer(rte_tel_data* reply, const std::function<Tally(Tester&)>& work) {
    static std::mutex one_at_a_time;
    const std::scoped_lock lock{one_at_a_time};
    Tally tally;
    const Job job = [&](Tester& tester) { tally = work(tester); };
    waiting_job = &job;
    waiting_job.wait(&job);
    rte_tel_data_start_dict(reply);
    for (const auto& [name, count] : tally) add_counter(reply, name.c_str(), count);
    return 0;
}

// For a job that sends. False unless there are frames, and a positive number for each place.
bool read_numbers(const char* parameters, std::initializer_list<double*> places) {
    std::istringstream words{parameters == nullptr ? "" : parameters};
    return !options.frames.empty() &&
           std::ranges::all_of(places, [&](double* place) { return words >> *place && *place > 0; });
}

int tell_counters(const char* /*command*/, const char* /*parameters*/, rte_tel_data* reply) {
    return answer(reply, &Tester::counters);
}

int offer(const char* /*command*/, const char* parameters, rte_tel_data* reply) {
    double seconds = 0;
    double rate = 0;
    if (!read_numbers(parameters, {&seconds, &rate})) return -EINVAL;
    return answer(reply, [&](Tester& tester) { return tester.offer(seconds, rate); });
}

int ping(const char* /*command*/, const char* parameters, rte_tel_data* reply) {
    double seconds = 0;
    if (!read_numbers(parameters, {&seconds})) return -EINVAL;
    return answer(reply, [&](Tester& tester) { return tester.ping(seconds); });
}

void describe(CLI::App& app) {
    auto* frames = app.add_option("--frames", options.frames, "A capture of the frames to send");
    app.add_option("--destinations", options.destinations, "Packed IP addresses to send them to");
    app.add_flag("--send", options.send, "Send them as fast as the port takes them")->needs(frames);
    app.add_flag("--receive", options.receive, "Free what arrives");
    app.add_flag("--echo", options.echo, "Send back what arrives, which is IPv4");
    app.add_flag("--touch", options.touch, "Write every byte that is sent, and read every byte received");
    app.add_option("--burst", options.burst)->check(CLI::Range(1, int{TesterOptions::longest_burst}));
    app.add_option("--queues", options.queues, "On each port, served in turn")->check(CLI::Range(1, 16));
    app.add_option("--segments", options.segments, "Mbufs in a frame")->check(CLI::Range(1, 16));
}

[[noreturn]] void run() {
    Tester tester{options};
    rte_telemetry_register_cmd("/traffic/counters", tell_counters, "Packets and cycles so far");
    rte_telemetry_register_cmd("/traffic/offer", offer, "A paced load. Parameters: SECONDS PACKETS_A_SECOND");
    rte_telemetry_register_cmd("/traffic/ping", ping, "Round trips. Parameters: SECONDS");
    fmt::print("running\n");
    for (uint32_t round = 0;; ++round) {
        constexpr uint32_t seldom = 4096;
        if (round % seldom == 0) tester.follow_links();
        tester.run(256);
        if (const Job* job = waiting_job.load(std::memory_order_acquire)) [[unlikely]] {
            tester.follow_links();
            (*job)(tester);
            waiting_job = nullptr;
            waiting_job.notify_one();
        }
    }
}

}  // namespace
}  // namespace ipath::bench

int main(int argc, char** argv) try {
    CLI::App app{"A source, sink or echo for any ethdev.", "bench_traffic [EAL options] --"};
    ipath::bench::describe(app);
    ipath::CommandLine line{argc, argv};
    CLI11_PARSE(app, line.count, line.words);
    const ipath::Eal eal{line.eal_count, line.eal_words};
    ipath::bench::run();
} catch (const std::exception& error) {
    ipath::log::error("{}", error.what());
    return 1;
}
