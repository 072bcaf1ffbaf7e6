#pragma once

#include <string>

#include "ipath/core/control_loop.hpp"
#include "ipath/core/dpdk.hpp"

struct pcap_dumper;

namespace ipath {

// A pcap file of ERF InfiniBand records, which Wireshark reads. Any lcore queues frames, without waiting, and
// the control lcore writes them.
class Capture : Pinned {
public:
    // The ERF record's interface number.
    enum class Direction : uint8_t { sent, received };

    Capture(ControlLoop& loop, const std::string& path);
    ~Capture();

    // The file gets CRCs whether or not the frame has them.
    void record(Bytes frame, Direction direction, bool has_crcs);
    // Frames that came faster than the file took them. They were still delivered.
    [[nodiscard]] uint64_t missed() const { return missed_; }

private:
    struct Entry;
    struct CloseFile {
        void operator()(pcap_dumper* file) const;
    };

    bool write_queued();

    std::string path_;
    std::unique_ptr<pcap_dumper, CloseFile> file_;
    Owned<rte_ring> queue_;
    std::atomic<uint64_t> missed_{0};
    bool complained_ = false;
    Subscription poller_;
};

}  // namespace ipath
