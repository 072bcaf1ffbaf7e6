#include "control/daemon.hpp"

#include <csignal>

#include <malloc.h>
#include <rte_launch.h>
#include <rte_lcore.h>
#include <sys/signalfd.h>
#include <systemd/sd-daemon.h>

#include "ipath/core/error.hpp"
#include "ipath/core/log.hpp"

#include "control/captures.hpp"
#include "control/commands.hpp"
#include "control/devices.hpp"
#include "control/metrics.hpp"
#include "control/router.hpp"
#include "kernel/mirror.hpp"

namespace ipath::router {
namespace {

// With one lcore, how many bursts from each queue go between two turns of the control loop.
constexpr unsigned shared_turns = 256;

sigset_t our_signals() {
    sigset_t signals;
    sigemptyset(&signals);
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, number);
    return signals;
}

std::vector<unsigned> worker_lcores() {
    std::vector<unsigned> lcores;
    unsigned lcore = 0;
    RTE_LCORE_FOREACH_WORKER(lcore) lcores.push_back(lcore);
    if (lcores.empty()) lcores.push_back(rte_lcore_id());
    return lcores;
}

Subscription run_workers(Router& router) {
    Worker& first = *router.workers()[0];
    if (first.lcore() == rte_lcore_id()) {
        log::warning(
            "one lcore does both control and forwarding; for full speed give EAL two or more (-l 0-1)");
        return router.loop().poll([&first] {
            unsigned turns = 0;
            while (turns < shared_turns && first.turn()) ++turns;
            return turns > 0;
        });
    }
    const auto body = [](void* worker) {
        static_cast<Worker*>(worker)->run();
        return 0;
    };
    for (const auto& worker : router.workers()) rte_eal_remote_launch(body, worker.get(), worker->lcore());
    return Subscription{[&router] {
        for (const auto& worker : router.workers()) worker->stop();
        rte_eal_mp_wait_lcore();
    }};
}

// Tells systemd that all is well for as long as the control loop and every worker go on turning.
class Watchdog : Pinned {
public:
    explicit Watchdog(Router& router)
        : router_{router}, turns_(router.workers().size()), timer_{router.loop(), [this] { check(); }} {
        uint64_t microseconds = 0;
        if (sd_watchdog_enabled(0, &microseconds) > 0) timer_.start(period_ = microseconds * 1us / 4);
    }

private:
    void check() {
        bool alive = true;
        for (size_t i = 0; const auto& worker : router_.workers()) {
            const uint64_t turns = worker->activity()[Activity::turns];
            if (std::exchange(turns_[i++], turns) != turns) continue;
            log::warning("the worker on lcore {} is not turning", worker->lcore());
            alive = false;
        }
        if (alive) sd_notify(0, "WATCHDOG=1");
        timer_.start(period_);
    }

    Router& router_;
    std::vector<uint64_t> turns_;
    Duration period_{};
    Timer timer_;
};

class Daemon : Pinned {
public:
    Daemon(Router& router, std::string config_path, Config config)
        : router_{router}, config_path_{std::move(config_path)} {
        apply(std::move(config));
        workers_ = run_workers(router_);
        open_socket();
        const sigset_t signals = our_signals();
        signals_ = FileDescriptor{signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK)};
        signal_watch_ = router_.loop().watch(signals_.get(), [this] { take_signal(); });
        log::info("ready: {} ports, {} workers", router_.ports().size(), router_.workers().size());
        sd_notify(0, "READY=1");
    }

private:
    void apply(Config config) {
        const bool same_metrics = config.metrics == router_.config().metrics;
        try {
            if (!same_metrics) set_metrics(config.metrics);
            router_.apply(std::move(config));
        } catch (const SetupError&) {
            if (!same_metrics) set_metrics(router_.config().metrics);
            throw;
        }
        malloc_trim(0);  // Parsing a file of many routes takes several times the memory that they do.
    }

    void set_metrics(const std::optional<MetricsConfig>& config) {
        metrics_.reset();  // The next may want the same TCP port.
        if (config) metrics_ = serve_metrics(router_, *config);
    }

    void open_socket() {
        const auto& named = router_.config().socket;
        try {
            socket_.emplace(router_.loop(), named.value_or(std::string{default_socket}),
                            [this](std::string_view request) { return commands_.run(request); });
        } catch (const SetupError& error) {
            if (named) throw;
            log::warning("running without a control socket: {}", error.what());
        }
    }

    void reload() {
        sd_notify(0, "RELOADING=1");
        const Subscription ready{[] { sd_notify(0, "READY=1"); }};
        try {
            Config config = read_config(config_path_);
            if (config.socket != router_.config().socket)
                throw SetupError{config_path_ + ": the control socket cannot move while the router runs",
                                 "put socket back as it was, or restart"};
            apply(std::move(config));
            log::info("reloaded {}", config_path_);
        } catch (const SetupError& error) {
            log::error("keeping the old configuration: {}", error.what());
            throw;
        }
    }

    void take_signal() {
        signalfd_siginfo signal{};
        if (read(signals_.get(), &signal, sizeof signal) != sizeof signal) return;
        if (signal.ssi_signo != SIGHUP) return router_.loop().stop();
        try {
            reload();
        } catch (const SetupError&) {  // NOLINT(bugprone-empty-catch): it has been logged.
        }
    }

    Router& router_;
    std::string config_path_;
    Subscription mirror_{mirror_to_kernel(router_)};
    Subscription metrics_;
    Subscription workers_;
    Watchdog watchdog_{router_};
    Captures captures_{router_};
    Commands commands_{router_, captures_, [this] { reload(); }};
    std::optional<ControlSocket> socket_;
    FileDescriptor signals_;
    Subscription signal_watch_;
};

}  // namespace

void block_signals() {
    const sigset_t signals = our_signals();
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

bool run_daemon(const std::string& config_path, Config config) {
    ControlLoop loop;
    Devices devices{loop};
    Router router{loop, devices, worker_lcores()};
    {
        const Daemon daemon{router, config_path, std::move(config)};
        loop.run();
        sd_notify(0, "STOPPING=1");
    }
    router.close();
    loop.readers().drain();

    const Accounts accounts = router.accounts();
    log::info("stopped: received {} = forwarded {} + local {} + dropped {}", accounts.received,
              accounts.forwarded, accounts.local, accounts.dropped);
    const auto [total, in_use] = devices.mbufs();
    if (in_use == 0)
        log::info("all {} mbufs are back in their pools", total);
    else
        log::error("{} of {} mbufs did not come back to their pools", in_use, total);
    return in_use == 0;
}

}  // namespace ipath::router
