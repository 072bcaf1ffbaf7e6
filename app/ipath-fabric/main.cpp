// A software InfiniBand switch for shm ports and cables.

#include <csignal>
#include <filesystem>

#include <CLI/CLI.hpp>

#include "ipath/core/command_line.hpp"
#include "ipath/core/dpdk.hpp"
#include "ipath/core/log.hpp"
#include "ipath/fabric/subnet_manager.hpp"
#include "ipath/ipath_pmd/link/cable.hpp"
#include "ipath/ipath_pmd/link/default_guid.hpp"

#include "forwarder.hpp"
#include "telemetry.hpp"

namespace ipath {
namespace {

struct Options {
    std::string path;
    std::vector<std::string> cables;
    std::string sm = "on";
};

std::atomic<ControlLoop*> running_loop;

Subscription stop_on_signals(ControlLoop& loop) {
    running_loop = &loop;
    for (const int number : {SIGINT, SIGTERM})
        std::signal(number, [](int) {
            if (ControlLoop* running = running_loop) running->stop();
        });
    return Subscription{[] { running_loop = nullptr; }};
}

void run(const Options& options) {
    ControlLoop loop;
    const Subscription signals = stop_on_signals(loop);
    check_socket_path(options.path);
    const Guid guid = guid_named("the switch at " + std::filesystem::absolute(options.path).string());
    Switch fabric{loop, guid, "ipath-fabric " + options.path};
    PatchPanel panel{fabric, options.path};
    for (const std::string& device : options.cables) panel.add_cable(device, open_cable(loop, device));
    std::optional<SubnetManager> subnet_manager;
    if (options.sm == "on") subnet_manager.emplace(fabric.own_port());

    const Subscription forwarding = start_forwarding(fabric);
    log::info("switch {} is listening at {}", to_string(guid), options.path);
    const Subscription telemetry = serve_telemetry(fabric, panel);
    loop.run();
}

}  // namespace
}  // namespace ipath

int main(int argc, char** argv) try {
    CLI::App app{"A software InfiniBand switch for shm ports and cables.", "ipath-fabric [EAL options] --"};
    ipath::Options options;
    app.add_option("--listen", options.path, "The socket that ports name as link=shm:PATH")
        ->type_name("PATH")
        ->required();
    app.add_option("--cable", options.cables, "A DPDK port to use as a cable; may be repeated")
        ->type_name("ETHDEV");
    app.add_option("--sm", options.sm, "Whether to run the embedded subnet manager")
        ->check(CLI::IsMember({"on", "off"}))
        ->capture_default_str();

    ipath::CommandLine line{argc, argv};
    CLI11_PARSE(app, line.count, line.words);
    const ipath::Eal eal{line.eal_count, line.eal_words};
    ipath::run(options);
    return 0;
} catch (const std::exception& error) {
    ipath::log::error("{}", error.what());
    return 1;
}
