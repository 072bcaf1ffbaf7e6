#pragma once

#include <atomic>
#include <memory>

#include "ipath/core/counters.hpp"
#include "ipath/ipath_pmd/link/capture.hpp"
#include "ipath/ipath_pmd/wire/crc.hpp"

namespace ipath {

struct RingMemory;

// What a link does to each frame (LRH to VCRC) besides moving it: CRCs and capture. Any lcore may call it.
class Inspector : Pinned {
public:
    // Both are set while the link is down.
    void use_crcs(bool wanted) { crcs_.store(wanted, std::memory_order_relaxed); }
    void capture_to(std::unique_ptr<Capture> capture) { capture_ = std::move(capture); }

    [[nodiscard]] bool has_work() const { return crcs_ || capture_; }

    void outgoing(MutableBytes frame) {
        if (crcs_) add_crcs(frame);
        if (capture_) capture_->record(frame, Capture::Direction::sent, crcs_);
    }

    [[nodiscard]] bool is_intact(Bytes frame) const { return !crcs_ || check_crcs(frame) == CrcCheck::good; }
    void accept(Bytes frame) {
        if (capture_) capture_->record(frame, Capture::Direction::received, crcs_);
    }
    // For a frame whose CRCs are wrong, whoever has checked them.
    void reject(Bytes frame);

    // As outgoing(), for whole records of a ring. False if one has an impossible length.
    [[nodiscard]] bool outgoing_records(MutableBytes records);
    // Accepts a run of a ring's intact records, and returns the position where it ends: at most `produced`.
    [[nodiscard]] uint32_t accept_records(RingMemory& ring, uint32_t position, uint32_t produced);

    void report(Tally& tally) const {
        tally["rx_drop_bad_icrc"] += bad_icrc_;
        tally["rx_drop_bad_vcrc"] += bad_vcrc_;
        if (capture_) tally["capture_missed"] += capture_->missed();
    }

private:
    size_t capture(Bytes records, size_t starts, Capture::Direction direction);

    std::atomic<bool> crcs_{false};
    std::unique_ptr<Capture> capture_;
    std::atomic<uint64_t> bad_icrc_{0};
    std::atomic<uint64_t> bad_vcrc_{0};
};

}  // namespace ipath
