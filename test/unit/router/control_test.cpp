#include <filesystem>

#include <gmock/gmock.h>
#include <sys/socket.h>

#include "ipath/core/error.hpp"
#include "ipath/core/temporary_folder.hpp"

#include "control/captures.hpp"
#include "control/commands.hpp"
#include "rig.hpp"

namespace ipath::router {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;
using testing::SizeIs;
using testing::ThrowsMessage;

using Control = RouterTest;

std::string port_d(const std::string& device) {
    return "[[port]]\nname = 'd'\ndevice = '" + device + "'\naddresses = ['198.18.3.1/24']\n";
}

std::string route_via(const std::string& gateway) {
    return "[[route]]\nto = '198.19.0.0/16'\nvia = '" + gateway + "'\n";
}

TEST_F(Control, WorkersWithNoTransmitQueueHandPacketsOverInOrder) {
    most_tx_queues_ = 1;
    start(three_ports(route_via("198.18.1.9")), {1, 2, 3});
    for (uint8_t number = 0; number < 100; ++number)
        for (uint8_t index = 0; index < 3; ++index)
            queue("a", Datagram{.to = "198.19.0.1", .payload = {index, number}}.bytes(), index);
    settle();
    std::array<uint8_t, 3> next{};
    for (const auto& [packet, via] : link("b").take_sent()) {
        EXPECT_EQ(packet,
                  (Datagram{.to = "198.19.0.1", .ttl = 63, .payload = {packet[20], next.at(packet[20])++}}
                       .bytes()));
        EXPECT_EQ(via, "198.18.1.9");
    }
    EXPECT_THAT(next, testing::Each(100));

    for (uint8_t index = 0; index < 3; ++index)
        queue("a", Datagram{.payload = Packet(1400), .flags = 0x4000}.bytes(), index);
    settle();
    EXPECT_THAT(sent("a"), SizeIs(3));
}

TEST_F(Control, PacketsBetweenWorkersAreCountedWhenTheirPortCloses) {
    most_tx_queues_ = 1;
    start(three_ports(port_d("d")), {1, 2});
    queue("a", Datagram{.to = "198.18.3.2"}.bytes(), 1);
    queue("d", Datagram{}.bytes(), 1);
    router_->workers()[1]->turn();
    apply(three_ports());
    settle();
    EXPECT_EQ(router_->accounts().dropped, 2U);
}

TEST_F(Control, ReceiveQueuesAreSpreadOrGoWhereTheyAreTold) {
    start(
        "[[port]]\nname = 'a'\ndevice = 'a'\nlcores = [5, 5]\n"
        "[[port]]\nname = 'b'\ndevice = 'b'\nqueues = 3\n"
        "[[port]]\nname = 'c'\ndevice = 'c'\nqueues = 1\n",
        {4, 5, 6});
    std::vector<std::string> polled;
    for (const auto& worker : router_->workers()) {
        polled.emplace_back();
        for (const RoutedPort* port : router_->ports())
            polled.back().append(worker->lanes()[port->id()]->rx.size(), port->name()[0]);
    }
    EXPECT_THAT(polled, ElementsAre("bb", "aa", "bc"));
    EXPECT_THAT([&] { apply(three_ports("lcores = [7]")); },
                ThrowsMessage<SetupError>(HasSubstr("lcore 7 is not a worker; use 4, 5 or 6")));
}

TEST_F(Control, AVlanHasItsParentsWorkersAndIsReopenedWithIt) {
    most_tx_queues_ = 1;
    const std::string vlan = "[[port]]\nname = 'd'\nparent = 'c'\nvlan = 7\naddresses = ['198.18.3.1/24']\n";
    for (const unsigned lcore : {1, 2}) {
        const std::string config = three_ports("lcores = [" + std::to_string(lcore) + "]\n" + vlan);
        lcore == 1 ? start(config, {1, 2}) : apply(config);
        for (const auto& worker : router_->workers()) {
            const Lane& lane = *worker->lanes()[router_->port("d").id()];
            EXPECT_EQ(lane.rx.size(), worker->lcore() == lcore ? 1U : 0U);
            EXPECT_EQ(lane.tx == nullptr, worker->lanes()[router_->port("c").id()]->tx == nullptr);
        }
    }
}

TEST_F(Control, AReloadLeavesAloneWhatDidNotChange) {
    const std::string neighbor = "[[neighbor]]\naddress = '198.18.1.9'\nmac = '02:00:00:00:00:09'\n";
    start(three_ports(route_via("198.18.1.9") + neighbor));
    router_->routes().set(inet::Prefix::parse("198.19.7.0/24"), Origin::manual, {.paths = {{PortId{2}}}});
    EXPECT_THAT(link("b").neighbors(), SizeIs(1));
    for (const char* to : {"198.18.1.2", "198.19.0.1", "198.19.7.1"}) queue("a", Datagram{.to = to}.bytes());
    apply(three_ports(port_d("d") + route_via("198.18.3.9")));
    settle();
    for (const char* port : {"b", "c", "d"}) EXPECT_THAT(sent(port), SizeIs(1)) << port;
    EXPECT_THAT(link("b").neighbors(), IsEmpty());

    apply(three_ports());
    for (const char* to : {"198.18.3.1", "198.18.3.2", "198.19.0.1"})
        receive("a", Datagram{.to = to}.bytes());
    EXPECT_THAT(new_drops(), ElementsAre(Pair("a no_route", 3)));
}

TEST_F(Control, APortThatCannotBeOpenedBringsTheOldConfigurationBack) {
    const std::string old = three_ports(port_d("d") + route_via("198.18.3.9"));
    start(old);
    EXPECT_THAT([&] { apply(three_ports(port_d("missing"))); },
                ThrowsMessage<SetupError>(HasSubstr("port \"d\": no such device")));
    EXPECT_EQ(router_->config(), parse_config(old, "old"));
    receive("a", Datagram{.to = "198.19.0.1"}.bytes());
    EXPECT_THAT(sent("d"), SizeIs(1));
}

TEST_F(Control, AnAddressComesAndGoesAtRunTime) {
    start(three_ports());
    const Packet ping = echo_request("198.18.0.2", "198.18.1.254").bytes();
    router_->set_extra_addresses(router_->port("b"), {inet::Prefix::parse("198.18.1.254/24")});
    apply(three_ports());
    EXPECT_THAT(link("b").addresses, SizeIs(3));
    receive("a", ping);
    EXPECT_THAT(sent("a"), SizeIs(1));
    router_->set_extra_addresses(router_->port("b"), {});
    receive("a", ping);
    EXPECT_THAT(sent("b"), SizeIs(1));
}

class Socket : public RouterTest {
protected:
    void SetUp() override {
        start(three_ports());
        commands_.emplace(*router_, captures_.emplace(*router_), [] {});
        socket_.emplace(loop_, path_, [this](std::string_view request) { return commands_->run(request); });
    }

    FileDescriptor send_request(const std::string& request) {
        FileDescriptor client = ControlSocket::connect(path_);
        EXPECT_EQ(write(client.get(), request.data(), request.size()), ssize_t(request.size()));
        return client;
    }

    std::string read_all(const FileDescriptor& client) {
        std::string answer;
        std::array<char, 65536> block{};
        for (ssize_t size = -1; size != 0 && (size > 0 || errno != ECONNRESET); loop_.turn(1s)) {
            size = recv(client.get(), block.data(), block.size(), MSG_DONTWAIT);
            answer.append(block.data(), std::max<ssize_t>(size, 0));
        }
        return answer;
    }

    std::string ask(const std::string& request) {
        errno = 0;
        return read_all(send_request(request + "\n"));
    }

    TemporaryFolder folder_;
    std::string path_ = folder_ / "control.sock";
    std::optional<Captures> captures_;
    std::optional<Commands> commands_;
    std::optional<ControlSocket> socket_;
};

TEST_F(Socket, IsItsOwnersAloneAndIsNotTakenFromALiveRouter) {
    using std::filesystem::perms;
    EXPECT_EQ(std::filesystem::status(path_).permissions(), perms::owner_read | perms::owner_write);
    EXPECT_THROW((ControlSocket{loop_, path_, nullptr}), SetupError);
    EXPECT_THAT(ask(R"({"command": "show", "what": "accounts"})"), testing::EndsWith("[0,0,0,0]\nnull\n"));
}

TEST_F(Socket, BadRequestsGetAReasonAndSilentClientsAreLetGo) {
    for (const auto& [request, reason] : std::map<std::string, std::string>{
             {"show ports", "malformed"},
             {"[]", "malformed"},
             {R"({"command": 1})", "malformed"},
             {R"({"command": "fly"})", "is not a command; use capture start, "},
             {R"({"command": "show", "what": "all"})", "use ports, neighbors, "},
             {R"({"command": "route add", "to": "198.19.0.0/16", "via": ["198.18.9.9"]})", "is unreachable"},
             {R"({"command": "route delete", "to": "198.18.0.0/24"})", "no route to 198.18.0.0/24 was added"},
             {R"({"command": "neighbor delete", "address": "198.18.0.9"})", "not a known neighbour"},
             {R"({"command": "capture start", "port": "a", "filter": "ports"})", "is not a filter"},
             {R"({"command": "capture stop", "port": "z"})", "use a, b or c"}})
        EXPECT_THAT(ask(request), testing::AllOf(testing::StartsWith("{\"error\":"), HasSubstr(reason)));
    EXPECT_EQ(read_all(send_request("{")), "");
    EXPECT_EQ(ask(std::string(ControlSocket::max_request, ' ')), "");
}

TEST_F(Socket, ALongListingWaitsForItsReaderWhileRoutesChange) {
    const auto host = [](uint32_t number) {
        const BigEndian<uint32_t> address = 0xc613'0000 + number;
        return inet::Prefix{inet::IpAddress::from_v4(&address), 32};
    };
    for (uint32_t i = 0; i < 20'000; ++i)
        router_->routes().set(host(i), Origin::kernel, {.paths = {{PortId{1}}}});
    const FileDescriptor slow = send_request("{\"command\": \"show\", \"what\": \"routes\"}\n");
    loop_.run_for(1min);
    router_->routes().erase(host(19'999), Origin::kernel);
    EXPECT_THAT(ask(R"({"command": "show", "what": "routes", "subject": "198.18.1.7"})"),
                HasSubstr(R"(["198.18.1.0/24","connected","unicast",[],["b"],"active"])"));
    const std::string listing = read_all(slow);
    EXPECT_EQ(std::ranges::count(listing, '\n'), 2 + 19'999 + 15);
    EXPECT_LT(listing.find("198.19.0.9/32"), listing.find("198.19.0.10/32"));
}

TEST_F(Socket, ACaptureStopsAtItsLimitAndWithItsPort) {
    const std::string file = folder_ / "a.pcap";
    captures_->start(router_->port("b"), {.path = file, .filter = "dst host 198.18.1.2", .limit = 3});
    EXPECT_THROW(captures_->start(router_->port("a"), {.path = file}), SetupError);
    for (int i = 0; i < 5; ++i) {
        queue("a", Datagram{.to = "198.18.1.3", .payload = {}}.bytes());
        receive("a", Datagram{}.bytes());
    }
    EXPECT_THAT(sent("b"), SizeIs(10));
    apply("[[port]]\nname = 'a'\ndevice = 'a'\n");
    EXPECT_EQ(std::filesystem::file_size(file), 24 + 3 * (16 + Datagram{}.bytes().size()));
}

}  // namespace
}  // namespace ipath::router
