// Bandwidth, message rate and latency of RC operations between two ports.

#include <thread>

#include <CLI/CLI.hpp>
#include <rte_telemetry.h>

#include "ipath/core/command_line.hpp"
#include "ipath/core/control_thread.hpp"
#include "ipath/core/dpdk_versions.hpp"
#include "ipath/core/error.hpp"
#include "ipath/core/log.hpp"
#include "ipath/fabric/port_registry.hpp"

#include "rendezvous.hpp"
#include "session.hpp"

namespace ipath::perf {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr uint32_t max_size = 1U << 30;
constexpr uint32_t max_depth = 8192;

struct Options {
    PortOptions port;
    std::string listen;
    std::string connect;
    std::string operation = "send";
    uint32_t size = 64;
    uint32_t depth = 2048;
    double seconds = 2;
    bool latency = false;
    unsigned gid_index = 0;
};

const std::map<std::string, ibv_wr_opcode>& operations() {
    static const std::map<std::string, ibv_wr_opcode> names{{"send", IBV_WR_SEND},
                                                            {"send-imm", IBV_WR_SEND_WITH_IMM},
                                                            {"write", IBV_WR_RDMA_WRITE},
                                                            {"write-imm", IBV_WR_RDMA_WRITE_WITH_IMM},
                                                            {"read", IBV_WR_RDMA_READ},
                                                            {"fetch-add", IBV_WR_ATOMIC_FETCH_AND_ADD},
                                                            {"compare-swap", IBV_WR_ATOMIC_CMP_AND_SWP}};
    return names;
}

Counter completed;

int tell_progress(const char* /*command*/, const char* /*parameters*/, rte_tel_data* reply) {
    rte_tel_data_start_dict(reply);
    return add_counter(reply, "completed", completed.get());
}

Plan plan_for(const Options& options) {
    const ibv_wr_opcode opcode = operations().at(options.operation);
    const uint32_t size = opcode >= IBV_WR_ATOMIC_CMP_AND_SWP ? sizeof(uint64_t) : options.size;
    // More than this much under way would only make the end of a run long.
    constexpr uint32_t most_bytes = 4U << 20;
    return {uint32_t{opcode}, size,
            options.latency ? 1 : std::min(options.depth, std::max(most_bytes / size, 2U))};
}

void measure_rate(Session& session, const Options& options, uint32_t size) {
    const Instant start = Clock::now();
    for (bool more = true; more || !session.is_idle();
         more = Seconds{Clock::now() - start}.count() < options.seconds)
        for (int turn = 0; turn < 16; ++turn) completed.add(session.drive(more) - completed.get());
    const double rate = double(completed.get()) / Seconds{Clock::now() - start}.count();
    fmt::print("{} of {} bytes: {} operations, {:.3f} M/s, {:.3f} Gbit/s\n", options.operation, size,
               completed.get(), rate / 1e6, rate * size * 8 / 1e9);
}

void measure_latency(Session& session, const Options& options, uint32_t size) {
    constexpr size_t most_samples = 10'000'000;
    std::vector<float> samples;
    samples.reserve(most_samples);
    const Instant start = Clock::now();
    for (Instant before = start;
         Seconds{before - start}.count() < options.seconds && samples.size() < most_samples;) {
        for (session.drive(true); !session.is_idle();) session.drive(false);
        const Instant after = Clock::now();
        samples.push_back(
            std::chrono::duration<float, std::micro>{after - std::exchange(before, after)}.count());
    }
    std::ranges::sort(samples);
    const auto at = [&](double share) { return samples[size_t(share * double(samples.size() - 1))]; };
    fmt::print(
        "{} of {} bytes: {} round trips, in microseconds least {:.2f}, median {:.2f}, 99% {:.2f}, most "
        "{:.2f}\n",
        options.operation, size, samples.size(), at(0), at(0.5), at(0.99), at(1));
}

void wait_until_active(std::unique_lock<ControlLoop>& lock, const Port& port) {
    for (const Instant deadline = Clock::now() + 30s; port.attributes().state != IBV_PORT_ACTIVE;
         lock.lock()) {
        if (Clock::now() > deadline) throw SetupError{port.why_down()};
        lock.unlock();
        std::this_thread::sleep_for(10ms);
    }
}

// Lets the control lcore run while `work` does.
template <class Work>
auto unlocked(std::unique_lock<ControlLoop>& lock, Work work) {
    lock.unlock();
    const Subscription relock{[&] { lock.lock(); }};
    return work();
}

void run(const Options& options) {
    const auto loop = background_control_loop();
    std::unique_lock lock{*loop};
    const auto port = open_port(*loop, options.port);
    const Subscription enabled = port->enable();

    const bool serving = !options.listen.empty();
    Plan plan = plan_for(options);
    const Rendezvous peer = unlocked(lock, [&] {
        auto met = serving ? Rendezvous::accept(options.listen) : Rendezvous::connect(options.connect);
        serving ? met.receive({reinterpret_cast<uint8_t*>(&plan), sizeof plan}) : met.send(bytes_of(plan));
        return met;
    });
    if (plan.size.get() - 1 >= max_size || plan.depth.get() - 1 >= max_depth)
        throw SetupError{"the client asked for an impossible test", "run the same ipath-perf at both ends"};
    wait_until_active(lock, *port);

    Session session{*port, plan, uint8_t(options.gid_index)};
    const auto swap_cards = [&, own = session.card()] {
        Card theirs{};
        peer.send(bytes_of(own));
        peer.receive({reinterpret_cast<uint8_t*>(&theirs), sizeof theirs});
        return theirs;
    };
    session.connect(unlocked(lock, swap_cards));
    unlocked(lock, swap_cards);  // Again, so that neither sends before the other is ready.

    std::atomic<bool> hung_up{false};
    Subscription watch = loop->watch(peer.fd(), [&] {
        hung_up = true;
        watch.reset();
    });
    unlocked(lock, [&] {
        if (!serving)
            return (options.latency ? measure_latency : measure_rate)(session, options, plan.size.get());
        while (!hung_up.load(std::memory_order_relaxed)) session.serve();
    });
}

void describe(CLI::App& app, Options& options) {
    for (const std::string_view key : PortOptions::keys)
        app.add_option_function<std::string>(
            "--" + std::string{key},
            [&options, key](const std::string& value) { options.port.set(key, value); },
            "As net_ipoib's " + std::string{key} + "=");
    for (const std::string_view key : roce::Options::keys)
        app.add_option_function<std::string>(
            "--" + std::string{key},
            [&options, key](const std::string& value) { options.port.set(key, value); }, "For a roce: link");
    app.add_option("--gid-index", options.gid_index, "Our address, on a link with no LIDs")
        ->check(CLI::Range(255));
    auto* role = app.add_option_group("Role")->require_option(1);
    role->add_option("--listen", options.listen, "Serve one client, which comes by TCP")
        ->type_name("HOST:PORT");
    role->add_option("--connect", options.connect, "Run a test against that server")->type_name("HOST:PORT");

    auto* test = app.add_option_group("The client's test");
    test->option_defaults()->always_capture_default();
    test->add_option("--op", options.operation, "The operation")->check(CLI::IsMember(operations()));
    test->add_option("--size", options.size, "Bytes in each; atomics have 8")
        ->check(CLI::Range(1U, max_size));
    test->add_option("--depth", options.depth, "How many are under way at once")
        ->check(CLI::Range(1U, max_depth));
    test->add_option("--seconds", options.seconds, "For how long")->check(CLI::PositiveNumber);
    test->add_flag("--latency", options.latency, "Time them one by one, from post to completion");
}

}  // namespace
}  // namespace ipath::perf

int main(int argc, char** argv) try {
    CLI::App app{"Bandwidth, message rate and latency of RC operations.", "ipath-perf [EAL options] --"};
    ipath::perf::Options options;
    ipath::perf::describe(app, options);
    ipath::CommandLine line{argc, argv};
    CLI11_PARSE(app, line.count, line.words);
    options.port.identity = options.listen.empty() ? "ipath-perf client" : "ipath-perf server";
    options.port.validate();

    const ipath::Eal eal{line.eal_count, line.eal_words};
    rte_telemetry_register_cmd("/ipath/perf", ipath::perf::tell_progress, "Operations completed so far");
    ipath::perf::run(options);
    return 0;
} catch (const std::exception& error) {
    ipath::log::error("{}", error.what());
    return 1;
}
