#include "config/config.hpp"

#include <filesystem>

#include <gmock/gmock.h>

#include "ipath/core/error.hpp"

namespace ipath::router {
namespace {

using testing::HasSubstr;

// Ten lines, so that what a test adds starts at line 11.
const std::string base = R"([[port]]
name = "ib0"
link = "shm:/run/lab.sock"
pkey = 0x80ab
guid = "0x0002c903000000ab"
addresses = ["198.18.0.1/24", "2001:db8:a::1/64"]
[[port]]
name = "eth0"
device = "net_tap0,iface=gw0"
addresses = ["198.18.1.1/24"]
)";

Config parse(const std::string& text) { return parse_config(text, "gw.toml"); }

std::string replaced(std::string text, const std::string& from, const std::string& to) {
    for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
        text.replace(at, from.size(), to);
    return text;
}

TEST(Config, FillsInEachNextHopsPort) {
    const Config config = parse(base + R"(
        [[route]]
        to = "0.0.0.0/0"
        via = ["198.18.1.2", "198.18.0.2"]
        [[neighbor]]
        address = "198.18.1.2"
        mac = "02:00:00:00:00:02")");
    ASSERT_EQ(config.routes.size(), 1U);
    EXPECT_EQ(config.routes[0].gateways.at(0).port, "eth0");
    EXPECT_EQ(config.routes[0].gateways.at(1).port, "ib0");
    EXPECT_EQ(config.neighbors.at(0).port, "eth0");
    EXPECT_FALSE(config.metrics);
    EXPECT_EQ(to_string(parse(base + "[metrics]\nport = 9464").metrics->address), "127.0.0.1");
}

TEST(Config, ReadsTheSameHoweverItWasSavedOrSpelt) {
    const std::string text = base + "[[neighbor]]\naddress = '198.18.1.2'\nmac = '02:00:00:00:00:ab'\n";
    for (const std::string& variant :
         {replaced(text, "\n", "\r\n"), "\xef\xbb\xbf" + text,
          replaced(replaced(text, "0ab", "0AB"), ":ab", ":AB"), replaced(text, "db8:a", "0DB8:A"),
          replaced(text, "0x80ab", "\"0X80AB\""),
          replaced(text, "\"0x0002c903000000ab\"", "0x0002C903000000AB")})
        EXPECT_EQ(parse(variant), parse(text)) << variant;
}

TEST(Config, WhatCheckPrintsReadsBackTheSame) {
    std::vector configs{parse(replaced(base, "eth0", R"(e\"t\\h #0)") + R"(
        clamp_mss = true
        tap = "gw-eth"
        lcores = [1, 2]
        [[route]]
        to = "::/0"
        via = ["fe80::1%ib0", "2001:db8:a::2"]
        [[route]]
        to = "198.19.0.0/24"
        port = "ib0"
        [[route]]
        to = "198.19.0.0/16"
        type = "unreachable")")};
    for (const auto& file : std::filesystem::directory_iterator{EXAMPLES})
        if (file.path().extension() == ".toml") configs.push_back(read_config(file.path()));
    EXPECT_GT(configs.size(), 2U);
    for (const Config& config : configs) EXPECT_EQ(parse(to_string(config)), config);
}

TEST(Config, EachMistakeIsRefusedWithItsLineItsCauseAndTheChoices) {
    const std::string port = "[[port]]\nname = 'x'\n";
    const std::string route = "[[route]]\nto = '0.0.0.0/0'\n";
    const std::vector<std::tuple<std::string, int, std::string>> cases{
        {"adresses = []", 11,
         "\"adresses\" is not a key of a [[port]] that has no link; use name, addresses, "},
        {"[routes]", 11, "\"routes\" is not a key of the file; use port, route, "},
        {"[metrics]\nport = 9464\naddress = '::1'", 13, "use an IPv4 address"},
        {"[route]", 11, "write [[route]]"},
        {"[[control]]", 11, "write [control]"},
        {"name = 'again'", 11, "cannot redefine"},
        {"\nmtu = ", 12, "must be TOML"},
        {"mtu = 20", 11, "mtu cannot be 20; use 68 to 16000"},
        {"mtu = '1500'", 11, "whole number"},
        {"clamp_mss = 'yes'", 11, "use true or false"},
        {"tap = 'a/b'", 11, "cannot name an interface"},
        {"tap = 'sixteen-letters-'", 11, "use up to 15 letters"},
        {"tap = 'gw'\n" + port + "device = 'x'\ntap = 'gw'", 15, "two ports have the tap"},
        {port + "bond = ['x', 'x,a=1']", 13, "is in the bond twice"},
        {"queues = 2\nlcores = [1]", 12, "leave out queues"},
        {"[[port]]\nname = 'eth0'", 12, "two ports are named \"eth0\""},
        {"[[port]]\nname = \"a\\u001b\"", 12, "\"a\\u001b\" has a control character"},
        {"[[port]]\ndevice = 'x'", 11, "has no name"},
        {port, 11, "give it link for InfiniBand"},
        {port + "device = 'net_tap0'", 13, "port \"eth0\" has the same device"},
        {port + "vlan = 7", 11, "has no parent"},
        {port + "vlan = 7\nparent = 'ib0'", 14, "not an untagged Ethernet port above this one; use eth0"},
        {port + "vlan = 4095\nparent = 'eth0'", 13, "use 1 to 4094"},
        {port + "vlan = 7\nparent = 'eth0'\nmtu = 9000", 15, "use 68 to 1500"},
        {port + "link = 'smh:/a'", 13, "shm:"},
        {port + "link = 'shm:/a'\nmode = 'fast'", 14, "use datagram or connected"},
        {port + "link = 'shm:/a'\npkey = 0x8000", 14, "is not a P_Key"},
        {port + "link = 'shm:/a'\ndevice = 'x'", 14, "only a cable"},
        {port + "link = 'shm:/run/lab.sock'\nguid = 0x0002c903000000ab\npkey = 0xab", 13,
         "same link and partition"},
        {port + "device = 'x'\naddresses = [\n'198.19.0.1/24',\n'198.18.1.129/25']", 16,
         "198.18.1.129/25 overlaps 198.18.1.1/24 on port \"eth0\""},
        {port + "device = 'x'\naddresses = ['2001:db8::1/32']", 14, "overlaps 2001:db8:a::1/64"},
        {port + "device = 'x'\naddresses = ['198.19.0.1']", 14, "has no prefix length"},
        {port + "device = 'x'\naddresses = ['198.19.0.0/24']", 14, "first or last address"},
        {port + "device = 'x'\naddresses = ['224.0.0.1/24']", 14, "use a unicast address"},
        {port + "device = 'x'\nmtu = 1000\naddresses = ['2001:db8::1/64']", 15, "use 1280 or more"},
        {route, 11, "give it via, port or type"},
        {route + "via = '198.19.0.1'", 13,
         "in no subnet of any port; use an address in 198.18.0.0/24 or 198.18.1.0/24"},
        {route + "via = '198.18.0.2'\nport = 'eth0'", 13, "in no subnet of port \"eth0\""},
        {route + "via = '198.18.0.1'", 13, "own address"},
        {route + "via = '2001:db8:a::2'", 13, "same IP version"},
        {route + "port = 'eth1'", 13, "\"eth1\" is not a port; use ib0 or eth0"},
        {route + "type = 'drop'", 13, "use unicast, blackhole or unreachable"},
        {route + "type = 'blackhole'\nvia = '198.18.0.2'", 14, "has no next hop"},
        {route + "port = 'eth0'\n" + route, 15, "two routes to 0.0.0.0/0"},
        {"[[route]]\nto = '198.19.0.1/16'", 12, "write 198.19.0.0/16"},
        {"[[route]]\nto = '::/0'\nvia = 'fe80::1'", 13, "name the port"},
        {"[[neighbor]]\naddress = '198.18.0.2'\nmac = '02:00:00:00:00:02'", 13, "write 20 pairs"},
        {"[[neighbor]]\naddress = '198.18.1.2'\nmac = '01:00:00:00:00:02'", 13, "not a unicast MAC"},
    };
    for (const auto& [addition, line, message] : cases) {
        const std::string text = base + addition;
        EXPECT_THAT([&] { parse(text); },
                    testing::ThrowsMessage<SetupError>(testing::AllOf(
                        testing::StartsWith("gw.toml:" + std::to_string(line) + ": "), HasSubstr(message))));
    }
    EXPECT_THAT([] { parse(""); },
                testing::ThrowsMessage<SetupError>(HasSubstr("gw.toml:1: there are no ports")));
    EXPECT_THAT([] { read_config(EXAMPLES); },
                testing::ThrowsMessage<SetupError>(HasSubstr("Is a directory")));
}

}  // namespace
}  // namespace ipath::router
