#pragma once

#include "control/report.hpp"
#include "control/routed_port.hpp"

namespace ipath::router {

struct CaptureOptions {
    std::string path;    // It must not exist.
    std::string filter;  // As for tcpdump. If empty, every packet matches.
    uint64_t limit = 100'000;
};

// Writes the IP packets that ports receive and send into pcap files, one capture at a time for each port.
// It belongs to the control lcore. Its calls throw a SetupError.
class Captures : Pinned {
public:
    explicit Captures(Router& router);
    ~Captures();

    void start(RoutedPort& port, const CaptureOptions& options);
    // Says how many packets the file has, and how many came too fast for it.
    Report stop(RoutedPort& port);

private:
    class Recorder;

    ControlLoop& loop_;
    std::map<const RoutedPort*, std::unique_ptr<Recorder>> recorders_;
    Subscription closing_;
};

}  // namespace ipath::router
