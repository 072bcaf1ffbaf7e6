#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace ipath::router {

using Request = std::map<std::string, std::variant<std::string, uint64_t, std::vector<std::string>>>;

struct Display {
    bool json = false;
    // If set, it asks again this many seconds apart until it is interrupted, and shows counters as rates.
    std::optional<double> watch;
};

// Sends a command to a running router and prints the answer. A refusal is thrown as a SetupError.
void run_command(const std::string& socket, const Request& request, const Display& display);

}  // namespace ipath::router
