#pragma once

#include "config/config.hpp"

namespace ipath::router {

// Holds SIGINT, SIGTERM and SIGHUP back for run_daemon(). Call it before EAL starts any thread.
void block_signals();

// Routes by `config`, which was read from `config_path`, until a signal ends it, with this lcore as the
// control lcore and every other as a worker. Returns whether all mbufs came back. Throws a SetupError if it
// cannot start.
bool run_daemon(const std::string& config_path, Config config);

}  // namespace ipath::router
