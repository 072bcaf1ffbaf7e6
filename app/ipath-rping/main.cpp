// rdma-core's rping, on any link.

#include <CLI/CLI.hpp>

#include "ipath/core/command_line.hpp"
#include "ipath/core/log.hpp"

#include "ping.hpp"

namespace rdmacm::rping {
namespace {

// Returns the flag that chooses the server.
const CLI::Option* describe(CLI::App& app, Options& options) {
    using ipath::inet::IpAddress;
    auto* role = app.add_option_group("Role")->require_option(1);
    CLI::Option* server = role->add_flag("-s")->description("Be the server");
    CLI::Option* client = role->add_flag("-c")->description("Be the client");
    client->needs(
        app.add_option_function<std::string>(
               "-a", [&](const std::string& text) { options.address.ip = IpAddress::parse(text); },
               "The server's address; it listens at 0.0.0.0 without one, and :: takes both families")
            ->type_name("ADDRESS"));
    app.add_option_function<std::string>(
           "-I", [&](const std::string& text) { options.source = Address{IpAddress::parse(text)}; },
           "The client's own address")
        ->type_name("ADDRESS")
        ->needs(client);
    app.add_option("-p", options.address.port, "The server's port")->capture_default_str();
    app.add_option("-S", options.size, "Bytes in a ping")
        ->check(CLI::Range(min_size, max_size))
        ->capture_default_str();
    app.add_option("-C", options.count, "How many pings; 0 is for ever")->check(CLI::NonNegativeNumber);
    app.add_flag("-P", options.persistent, "Serve any number of clients")->needs(server);
    app.add_flag("-v", options.verbose, "Print each ping's data");
    app.add_flag("-V", options.validate, "Check each ping's data");
    app.add_flag("-d", options.debug, "Log the connection's events");
    app.add_flag("-q", options.own_qp, "Manage the QP here, and not in the RDMA CM");
    return server;
}

}  // namespace
}  // namespace rdmacm::rping

int main(int argc, char** argv) try {
    CLI::App app{"Pings with RDMA reads and writes. Either end may be rdma-core's rping.",
                 "ipath-rping [EAL options] --"};
    rdmacm::DeviceOptions device;
    rdmacm::rping::Options options;
    add_device_options(app, device);
    const CLI::Option* server = rdmacm::rping::describe(app, options);
    ipath::CommandLine line{argc, argv};
    CLI11_PARSE(app, line.count, line.words);
    device.validate();

    const ipath::Eal eal{line.eal_count, line.eal_words};
    rdmacm::Station station{device};
    *server ? run_server(station, options) : run_client(station, options);
    return 0;
} catch (const rdmacm::Station::Interrupted&) {
    return 0;
} catch (const std::exception& error) {
    ipath::log::error("{}", error.what());
    return 1;
}
