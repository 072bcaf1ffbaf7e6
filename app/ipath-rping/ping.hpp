#pragma once

#include "station.hpp"

// rping's protocol. The client offers a source, which the server reads, and then a sink, to which it writes
// the same string. The server sends a message after each step.
namespace rdmacm::rping {

inline constexpr uint32_t min_size = 26;
inline constexpr uint32_t max_size = 65535;

struct Options {
    Address address{ipath::inet::IpAddress::parse("0.0.0.0"), 7174};
    std::optional<Address> source;
    uint32_t size = 64;
    uint64_t count = 0;  // For ever.
    bool persistent = false;
    bool verbose = false;
    bool validate = false;
    bool debug = false;
    bool own_qp = false;
};

// These throw a SetupError when a connection or a ping fails.
void run_client(Station& station, const Options& options);
void run_server(Station& station, const Options& options);

}  // namespace rdmacm::rping
