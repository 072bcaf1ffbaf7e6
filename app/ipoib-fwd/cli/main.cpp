#include <filesystem>

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "ipath/core/command_line.hpp"
#include "ipath/core/dpdk.hpp"

#include "cli/client.hpp"
#include "config/rules.hpp"
#include "control/daemon.hpp"
#include "control/report.hpp"

namespace ipath::router {
namespace {

constexpr const char* description =
    "Routes IPv4 and IPv6 between InfiniBand and Ethernet.\n\n"
    "To run it:  ipoib-fwd [EAL options] -- --config FILE\n"
    "With no hugepages:  ipoib-fwd -l 0-1 --no-huge -m 256 -- --config FILE\n";

int route(CommandLine line) {
    CLI::App app{description, "ipoib-fwd [EAL options] --"};
    std::string path;
    app.add_option("--config", path, "The configuration file")->required();
    CLI11_PARSE(app, line.count, line.words);
    Config config = read_config(path);  // A mistake shows before EAL takes its time and its memory.
    block_signals();
    const Eal eal{line.eal_count, line.eal_words};
    return run_daemon(path, std::move(config)) ? EXIT_SUCCESS : EXIT_FAILURE;
}

// The commands that talk to a running router.
class RemoteCommands {
public:
    explicit RemoteCommands(CLI::App& app) {
        const std::string what = one_of(report_names());
        CLI::App& show = add(app, "show", "Show " + what);
        text(show, "what", what)->required();
        text(show, "subject", "For routes: a prefix, or an address to look up");
        show.add_flag("--json", display_.json, "Print JSON");
        show.add_flag("--watch", watch_, "Repeat, with counters as rates");
        show.add_option("--interval", interval_, "Seconds between repeats")->check(CLI::Range(0.05, 3600.0));

        CLI::App& route = group(app, "route", "Add or delete a route");
        CLI::App& add_route = add(route, "add", "Add a route, or replace one that was added");
        text(add_route, "to", "The prefix")->required();
        add_route.add_option_function<std::vector<std::string>>(
            "--via", [this](const auto& vias) { request_["via"] = vias; }, "One next hop, or several");
        text(add_route, "--port", "For a link-local next hop, or none");
        text(add_route, "--type", one_of(RouteConfig::type_names));
        text(add(route, "delete", "Delete a route"), "to", "The prefix")->required();

        CLI::App& neighbor = group(app, "neighbor", "Add or delete a neighbour");
        CLI::App& add_neighbor = add(neighbor, "add", "Add a permanent neighbour");
        for (CLI::App* command : {&add_neighbor, &add(neighbor, "delete", "Forget a neighbour")}) {
            text(*command, "address", "Its IP address")->required();
            text(*command, "--port", "For a link-local address");
        }
        text(add_neighbor, "mac", "Its link address: 6 bytes, or 20 on InfiniBand")->required();

        CLI::App& capture = group(app, "capture", "Start or stop a packet capture");
        CLI::App& start = add(capture, "start", "Write a port's IP packets to a new pcap file");
        text(start, "port", "The port's name")->required();
        text(start, "file", "The file")->required()->transform([](const std::string& file) {
            return std::filesystem::absolute(file).string();
        });
        text(start, "--filter", "As for tcpdump");
        start
            .add_option_function<uint64_t>(
                "--count", [this](uint64_t count) { request_["count"] = count; },
                "The most packets to write (100000)")
            ->check(CLI::PositiveNumber);
        CLI::App& stop = add(capture, "stop", "Close a port's capture");
        text(stop, "port", "The port's name")->required();
        stop.add_flag("--json", display_.json, "Print JSON");

        add(app, "reload", "Read the configuration again, as SIGHUP does, and say if it is refused");
    }

    void run() {
        if (watch_) display_.watch = interval_;
        run_command(socket_, request_, display_);
    }

private:
    static CLI::App& group(CLI::App& parent, const std::string& name, const std::string& help) {
        return *parent.add_subcommand(name, help)->require_subcommand(1);
    }

    CLI::App& add(CLI::App& parent, const std::string& name, const std::string& help) {
        CLI::App& command = *parent.add_subcommand(name, help);
        command.add_option("--socket", socket_, "The router's control socket")->capture_default_str();
        const std::string words = parent.get_parent() == nullptr ? name : parent.get_name() + " " + name;
        command.callback([this, words] { request_["command"] = words; });
        return command;
    }

    CLI::Option* text(CLI::App& command, const std::string& option, const std::string& help) {
        const std::string field = option.substr(option.find_first_not_of('-'));
        return command.add_option_function<std::string>(
            option, [this, field](const std::string& value) { request_[field] = value; }, help);
    }

    std::string socket_{default_socket};
    Request request_;
    Display display_;
    bool watch_ = false;
    double interval_ = 1;
};

int run(int argc, char** argv) {
    if (const CommandLine line{argc, argv}; line.words != argv && argv[1][0] == '-') return route(line);

    CLI::App app{description, "ipoib-fwd"};
    app.require_subcommand(1);
    app.failure_message([](const CLI::App* whole, const CLI::Error& error) {
        return fmt::format("ipoib-fwd: {}\n\n{}", error.what(), whole->help());
    });
    std::string path;
    CLI::App* check = app.add_subcommand("check", "Check a configuration, and print it as understood");
    check->add_option("file", path, "The configuration file")->required();
    RemoteCommands remote{app};
    CLI11_PARSE(app, argc, argv);
    if (check->parsed())
        fmt::print("{}", to_string(read_config(path)));
    else
        remote.run();
    return EXIT_SUCCESS;
}

}  // namespace
}  // namespace ipath::router

int main(int argc, char** argv) {
    try {
        return ipath::router::run(argc, argv);
    } catch (const std::exception& error) {
        fmt::print(stderr, "ipoib-fwd: {}\n", error.what());
        return EXIT_FAILURE;
    }
}
