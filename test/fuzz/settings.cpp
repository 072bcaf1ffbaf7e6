// Device arguments and the router's configuration file. Text is understood, or refused with a SetupError.
#include <filesystem>
#include <fstream>
#include <sstream>

#include "ipath/core/error.hpp"
#include "ipath/ipoib/ethdev/arguments.hpp"
#include "ipath/stack/stack.hpp"

#include "config/config.hpp"
#include "target.hpp"

namespace ipath::fuzz {
namespace {

enum class Format : uint8_t { router, ethdev, stack, count };

void check_router(const std::string& text) {
    router::Config config;
    try {
        config = router::parse_config(text, "fuzz.toml");
    } catch (const SetupError& refusal) {
        return REQUIRE(std::string_view{refusal.what()}.starts_with("fuzz.toml:"));
    }
    REQUIRE(router::parse_config(to_string(config), "printed.toml") == config);
}

void check_printing(const std::vector<inet::Prefix>& addresses) {
    for (const inet::Prefix& prefix : addresses)
        REQUIRE(inet::Prefix::parse(to_string(prefix)) == prefix && prefix.contains(prefix.address));
}

// Each line is KEY=VALUE.
rdmacm::DeviceOptions stack_options(const std::string& text) {
    rdmacm::DeviceOptions options;
    std::istringstream lines{text};
    for (std::string key, value; std::getline(lines, key, '=') && std::getline(lines, value);)
        options.set(key, value);
    options.validate();
    return options;
}

void run(Bytes input) {
    Step step{input};
    const auto format = step.choose<Format>();
    const Buffer rest = step.rest();
    const std::string text{rest.begin(), rest.end()};
    if (format == Format::router) return check_router(text);
    std::vector<inet::Prefix> addresses;
    try {
        addresses = format == Format::ethdev ? ipoib::ethdev::Arguments::parse("fuzz", text).addresses
                                             : stack_options(text).addresses;
    } catch (const SetupError& refusal) {
        REQUIRE(*refusal.what() != 0);
    }
    check_printing(addresses);
}

std::vector<Script> seeds() {
    std::vector<Script> all;
    for (const auto& entry : std::filesystem::recursive_directory_iterator{EXAMPLES}) {
        if (entry.path().extension() != ".toml") continue;
        std::ostringstream text;
        text << std::ifstream{entry.path()}.rdbuf();
        all.emplace_back()(Format::router, to_string(router::parse_config(text.str(), entry.path())));
    }
    all.emplace_back()(Format::router, R"([[port]]
name = "a"
link = "cable:x"
device = "x,y=1"
guid = 0x5
sm = true
mode = "connected"
mtu = 9000
gid = "fe80::5"
capture = "f"
lcores = [1, 2]
mbufs = 2047
)");
    all.emplace_back()(
        Format::ethdev,
        "link=shm:/a,ip=198.18.0.1/24,ip=2001:db8::1/64,gateway=198.18.0.2,guid=0x1,crc=on,sm=off");
    all.emplace_back()(
        Format::ethdev,
        "link=verbs:mlx5_0/1,mode=connected,pkey=0x8001,mtu=9000,gid=fe80::1,mac=02:00:00:00:00:01");
    all.emplace_back()(Format::ethdev, "link=cable:net_memif0,capture=file");
    all.emplace_back()(
        Format::stack,
        "link=roce:net_tap0\nip=198.18.0.1/24\ngateway=198.18.0.2\nvlan=5\ntclass=104\nmtu=4200");
    all.emplace_back()(Format::stack, "link=shm:/a\nip=2001:db8::1/64\npkey=0x8001");
    return all;
}

const Target target{"settings", run, seeds};

}  // namespace
}  // namespace ipath::fuzz
