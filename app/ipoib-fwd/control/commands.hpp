#pragma once

#include "control/control_socket.hpp"

namespace ipath::router {

class Router;
class Captures;

// What the control socket does with a request, which is a JSON object with a "command".
//
// The answer is lines of JSON: {"error": TEXT} alone, or {"columns": [...]}, an array for each row, and null.
class Commands : Pinned {
public:
    Commands(Router& router, Captures& captures, std::function<void()> reload)
        : router_{router}, captures_{captures}, reload_{std::move(reload)} {}

    ControlSocket::Answer run(std::string_view request_line);

private:
    Router& router_;
    Captures& captures_;
    std::function<void()> reload_;  // It throws a SetupError.
};

}  // namespace ipath::router
