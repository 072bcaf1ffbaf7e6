// Runs a libibumad program, such as OpenSM, as a port of the fabric.

#include <csignal>
#include <filesystem>

#include <CLI/CLI.hpp>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "ipath/core/error.hpp"
#include "ipath/core/log.hpp"
#include "ipath/core/temporary_folder.hpp"
#include "ipath/fabric/port_registry.hpp"

#include "umad_server.hpp"

namespace {

using namespace ipath;  // NOLINT(google-build-using-namespace)
namespace fs = std::filesystem;

constexpr Duration link_patience = 1s;
constexpr int failed_to_start = 125;
constexpr int command_not_found = 127;

void preload_stand_in(const TemporaryFolder& folder) {
    // Through a link, because LD_PRELOAD cannot hold a path with spaces.
    const fs::path program_folder = fs::read_symlink("/proc/self/exe").parent_path();
    std::string preload = folder / STAND_IN;
    fs::create_symlink(fs::canonical(program_folder / STAND_IN), preload);
    if (const char* others = getenv("LD_PRELOAD")) preload = std::string{others} + ":" + preload;
    setenv("LD_PRELOAD", preload.c_str(), 1);
    setenv(run::folder_variable, folder.path().c_str(), 1);
}

pid_t spawn(std::vector<std::string> command, const sigset_t& blocked) {
    const pid_t child = fork();
    if (child < 0) throw SetupError::from_errno(errno, "start " + command.front());
    if (child > 0) return child;
    // Its port ends with us.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_UNBLOCK, &blocked, nullptr);
    std::vector<char*> arguments(command.size() + 1);
    std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
    execvp(arguments.front(), arguments.data());
    log::error(
        "{}", SetupError::from_errno(errno, "run " + command.front(), "install it, or give its path").what());
    _exit(command_not_found);
}

int serve(const PortOptions& options, Duration wait, const std::vector<std::string>& command) {
    sigset_t signals;
    sigemptyset(&signals);
    for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGUSR1}) sigaddset(&signals, signal);
    sigprocmask(SIG_BLOCK, &signals, nullptr);
    const FileDescriptor arrivals{signalfd(-1, &signals, SFD_CLOEXEC)};

    ControlLoop loop;
    const auto port = std::dynamic_pointer_cast<SoftPort>(open_port(loop, options));
    const Subscription enabled = port->enable();
    const TemporaryFolder folder;
    const run::UmadServer server{*port, folder.path()};
    preload_stand_in(folder);
    loop.run_until([&] { return port->attributes().state != IBV_PORT_DOWN; }, link_patience);
    loop.run_until([&] { return port->attributes().state == IBV_PORT_ACTIVE; }, wait);
    if (port->attributes().state == IBV_PORT_DOWN)
        log::warning("{} is down: {}", port->name(), port->why_down());

    const pid_t child = spawn(command, signals);
    int status = 0;
    const Subscription watch = loop.watch(arrivals.get(), [&] {
        signalfd_siginfo arrival{};
        if (read(arrivals.get(), &arrival, sizeof arrival) > 0 && arrival.ssi_signo != SIGCHLD) {
            kill(child, int(arrival.ssi_signo));
        } else if (waitpid(child, &status, WNOHANG) == child) {
            loop.stop();
        }
    });
    loop.run();
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace

int main(int argc, char** argv) try {
    CLI::App app{"Runs a libibumad program, such as opensm or ibnetdiscover, as a port of an ipath fabric."};
    std::string link;
    std::string guid;
    double wait_seconds = 3;
    std::vector<std::string> command;
    app.add_option("--link", link, "shm:PATH")->required();
    app.add_option("--guid", guid, "The port's GUID");
    app.add_option("--wait", wait_seconds, "Seconds to wait for a subnet manager to activate the port")
        ->capture_default_str()
        ->check(CLI::Range(0, 3600));
    app.add_option("command", command, "The program and its arguments, after --")->required();
    CLI11_PARSE(app, argc, argv);

    PortOptions options{.sm = PortOptions::SubnetManager::off,
                        .identity = fs::path{command.front()}.filename()};
    options.set("link", link);
    if (options.kind != PortOptions::LinkKind::shm)
        throw SetupError{"--link " + link + " is not shm:PATH",
                         "give a cable to ipath-fabric, and on a real adapter run the program as it is"};
    if (!guid.empty()) options.set("guid", guid);
    return serve(options, std::chrono::ceil<Duration>(std::chrono::duration<double>{wait_seconds}), command);
} catch (const std::exception& error) {
    log::error("{}", error.what());
    return failed_to_start;
}
