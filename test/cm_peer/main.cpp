// Carries out commands such as "ucmatose-client 198.18.0.1", from its arguments or else its standard input.
// It answers each with "COMMAND: ok" or "COMMAND: what went wrong".

#include <iostream>

#include <CLI/CLI.hpp>
#include <poll.h>

#include "ipath/core/command_line.hpp"
#include "ipath/core/log.hpp"

#include "counterparts.hpp"

namespace rdmacm::test {
namespace {

// A Hello, or a HelloAck: the base header, then the version.
std::vector<uint8_t> sdp_hello() {
    std::vector<uint8_t> hello(64);
    hello[7] = uint8_t(hello.size());
    hello[16] = 0x22;
    return hello;
}

// Always throws the event that it gets, with any text that its private data has.
void try_to_connect(Station& station, const Address& server, rdma_port_space space,
                    std::vector<uint8_t> data) {
    const auto id = station.route_to(server, space);
    id->create_qp(*station.queue, *station.domain, station.qp_options(1));
    id->connect({.private_data = std::move(data)});
    const Event event = station.next_event();
    const auto& theirs = event.conn.private_data;
    throw ipath::SetupError{
        fmt::format("{} [{}]", to_string(event), std::string{theirs.begin(), std::ranges::find(theirs, 0)})};
}

void refuse_one(Station& station, const Address& own) {
    const auto listener = station.listen_at(own);
    say("ready");
    station.expect(RDMA_CM_EVENT_CONNECT_REQUEST).request->reject({'b', 'u', 's', 'y'});
}

// Binds to an address, and waits to hear of it.
void await_removal(Station& station, const Address& own) {
    const auto listener = station.listen_at(own);
    say("ready");
    station.expect(RDMA_CM_EVENT_DEVICE_REMOVAL);
}

void carry_out(Station& station, const std::string& command) {
    static const std::map<std::string, void (*)(Station&, const IpAddress&)> counterparts{
        {"ucmatose-server", ucmatose_server}, {"ucmatose-client", ucmatose_client},
        {"udaddy-server", udaddy_server},     {"udaddy-client", udaddy_client},
        {"rdma-server", rdma_server},         {"rdma-client", rdma_client},
        {"mckey-receiver", mckey_receiver},   {"mckey-sender", mckey_sender}};
    std::string name;
    std::string ip;
    uint16_t port = 0;
    size_t private_bytes = 0;
    std::istringstream{command} >> name >> ip >> port >> private_bytes;
    const Address address{IpAddress::parse(ip), port};
    if (name == "try")
        return try_to_connect(station, address, RDMA_PS_TCP, std::vector<uint8_t>(private_bytes));
    if (name == "try-sdp") return try_to_connect(station, address, port_space_sdp, sdp_hello());
    if (name == "resolve") return void(station.route_to(address));
    if (name == "refuse") return refuse_one(station, address);
    if (name == "await-removal") return await_removal(station, address);
    counterparts.at(name)(station, address.ip);
}

void answer(Station& station, const std::string& command) {
    std::string outcome = "ok";
    try {
        carry_out(station, command);
    } catch (const ipath::SetupError& error) {
        outcome = error.what();
    }
    // What its ids left behind.
    station.channel.sync();
    do station.turn();
    while (!std::exchange(station.completions, {}).empty());
    station.events.clear();
    say(command + ": " + outcome);
}

// One command at a time: the next is written only after the answer.
void answer_standard_input(Station& station) {
    for (std::string command;; answer(station, command)) {
        for (pollfd input{STDIN_FILENO, POLLIN}; poll(&input, 1, 0) == 0;) station.turn();
        if (!std::getline(std::cin, command)) return;
    }
}

}  // namespace
}  // namespace rdmacm::test

int main(int argc, char** argv) try {
    CLI::App app{"The other end of rdma-core's example programs."};
    rdmacm::DeviceOptions device;
    std::vector<std::string> commands;
    add_device_options(app, device);
    app.add_option("commands", commands);
    ipath::CommandLine line{argc, argv};
    CLI11_PARSE(app, line.count, line.words);

    const ipath::Eal eal{line.eal_count, line.eal_words};
    rdmacm::Station station{device};
    rdmacm::test::say("up");
    for (const std::string& command : commands) rdmacm::test::answer(station, command);
    if (commands.empty()) rdmacm::test::answer_standard_input(station);
    return 0;
} catch (const std::exception& error) {
    ipath::log::error("{}", error.what());
    return 1;
}
