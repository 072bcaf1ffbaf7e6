#include "cli/client.hpp"

#include <thread>

#include <fmt/core.h>
#include <nlohmann/json.hpp>
#include <sys/socket.h>

#include "ipath/core/error.hpp"

#include "control/control_socket.hpp"

namespace ipath::router {
namespace {

using Json = nlohmann::ordered_json;

constexpr timeval patience{.tv_sec = 60};

struct Table {
    std::vector<std::string> names;
    std::vector<std::string> roles;
    std::vector<Json> rows;
    Instant taken = std::chrono::steady_clock::now();
};

std::string converse(const std::string& path, const std::string& request) {
    const FileDescriptor socket = ControlSocket::connect(path);
    if (!socket)
        throw SetupError::from_errno(errno, "reach the router at " + path,
                                     "run this as the router's user, and give its socket with --socket");
    setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    send(socket.get(), request.data(), request.size(), MSG_NOSIGNAL);
    std::string answer;
    std::array<char, 65536> block;
    for (ssize_t size = 0; (size = recv(socket.get(), block.data(), block.size(), 0)) > 0;)
        answer.append(block.data(), size);
    return answer;
}

Table ask(const std::string& path, const Request& request) {
    Json message;
    for (const auto& field : request)
        std::visit([&](const auto& value) { message[field.first] = value; }, field.second);
    const std::string answer = converse(path, message.dump() + '\n');
    Table table;
    for (size_t start = 0, end = 0; (end = answer.find('\n', start)) != std::string::npos; start = end + 1) {
        Json line = Json::parse(std::string_view{answer}.substr(start, end - start));
        if (line.is_null()) return table;
        if (line.contains("error")) throw SetupError{line["error"].get<std::string>()};
        if (line.is_array()) {
            table.rows.push_back(std::move(line));
            continue;
        }
        for (const Json& column : line.at("columns")) {
            table.names.push_back(column.at("name"));
            table.roles.push_back(column.at("role"));
        }
    }
    throw SetupError{"the router did not finish its answer", "see its log"};
}

std::string key_of(const Table& table, const Json& row) {
    std::string key;
    for (size_t i = 0; i < table.roles.size(); ++i)
        if (table.roles[i] == "key") key += row[i].dump();
    return key;
}

Table rates(Table now, const Table& before) {
    const double seconds = (now.taken - before.taken) / 1.0s;
    std::map<std::string, const Json*> earlier;
    for (const Json& row : before.rows) earlier[key_of(before, row)] = &row;
    for (size_t i = 0; i < now.names.size(); ++i) {
        if (now.roles[i] != "counter") continue;
        now.names[i] += "/s";
        for (Json& row : now.rows) {
            const Json* old = earlier[key_of(now, row)];
            const auto count = row[i].get<uint64_t>();
            const uint64_t start = old != nullptr ? old->at(i).get<uint64_t>() : 0;
            row[i] = std::llround(double(count - (start <= count ? start : 0)) / seconds);
        }
    }
    return now;
}

std::string text_of(const Json& cell) {
    if (cell.is_string()) return cell.get<std::string>();
    if (cell.is_number()) return cell.dump();
    std::string list;
    for (const Json& element : cell) list.append(list.empty() ? "" : ",").append(element.get<std::string>());
    return list.empty() ? "-" : list;
}

void print_text(const Table& table) {
    if (table.names.empty()) return;
    std::vector<size_t> widths;
    for (size_t i = 0; i < table.names.size(); ++i) {
        size_t width = table.rows.empty() ? 1 : 0;  // A column with nothing in it is left out.
        for (const Json& row : table.rows)
            if (!row[i].empty()) width = std::max(width, text_of(row[i]).size());
        widths.push_back(width == 0 ? 0 : std::max(width, table.names[i].size()));
    }
    const auto print = [&](const Json& row) {
        std::string line;
        for (size_t i = 0; i < widths.size(); ++i) {
            if (widths[i] == 0) continue;
            const bool number = !table.rows.empty() && table.rows[0][i].is_number();
            line += fmt::format(fmt::runtime(number ? "{:>{}}  " : "{:<{}}  "), text_of(row[i]), widths[i]);
        }
        fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
    };
    print(table.names);
    for (const Json& row : table.rows) print(row);
}

void print_json(const Table& table, std::string_view row_break) {
    fmt::print("[");
    for (const char* comma = ""; const Json& row : table.rows) {
        Json object;
        for (size_t i = 0; i < table.names.size(); ++i) object[table.names[i]] = row[i];
        fmt::print("{}{}{}", std::exchange(comma, ","), row_break, object.dump());
    }
    fmt::print("{}]\n", table.rows.empty() ? "" : row_break);
}

}  // namespace

void run_command(const std::string& socket, const Request& request, const Display& display) {
    Table table = ask(socket, request);
    if (!display.watch) return display.json ? print_json(table, "\n") : print_text(table);
    while (std::fflush(stdout) == 0) {
        std::this_thread::sleep_for(*display.watch * 1s);
        const Table before = std::exchange(table, ask(socket, request));
        if (display.json) {
            print_json(rates(table, before), "");
        } else {
            fmt::print("{}", isatty(STDOUT_FILENO) != 0 ? "\033[H\033[J" : "\n");
            print_text(rates(table, before));
        }
    }
}

}  // namespace ipath::router
