#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace ipath::router {

class Router;

// A table of the router's state, for `show` and for metrics.
struct Report {
    using Cell = std::variant<std::monostate, uint64_t, std::string, std::vector<std::string>>;
    using Row = std::vector<Cell>;

    struct Column {
        enum class Role : uint8_t { plain, key, counter };  // Keys together tell a row from the others.

        std::string name;
        Role role = Role::plain;
    };

    static Report of(std::vector<Column> columns, std::vector<Row> rows);

    std::vector<Column> columns;
    // Gives each row once. It may be called over many turns of the loop, while the router lives.
    std::function<std::optional<Row>()> next;
};

// The words that follow `show`.
std::vector<std::string_view> report_names();
// For "routes", `subject` may be a prefix, or an address whose route is wanted. Throws a SetupError.
Report make_report(Router& router, std::string_view name, std::string_view subject = {});

}  // namespace ipath::router
