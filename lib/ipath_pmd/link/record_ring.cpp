#include "ipath/ipath_pmd/link/record_ring.hpp"

#include <algorithm>

#include <rte_cycles.h>

#include "ipath/ipath_pmd/link/inspector.hpp"

namespace ipath {

bool RingReader::refresh() {
    if (dead_) return false;
    if (limit_ != found_until_) return inspect();
    if (rests_.is_resting() && rte_rdtsc() < resting_until_) return false;

    const uint32_t produced = memory_->produced.load(std::memory_order_acquire);
    const uint32_t found = produced - position_;
    if (found == 0 && !rests_.is_resting()) return false;
    if (found > RingMemory::capacity) {
        give_up();
        return false;
    }
    if (pace_ == Pace::resting && rests_.follow(found)) resting_until_ = rte_rdtsc() + Rests::cycles;
    if (found == 0) return false;
    for (uint32_t offset = 0; offset < std::min(found, Followers::prefetch_distance); offset += 64)
        rte_prefetch0(memory_->at(position_ + offset));

    found_until_ = produced;
    if (inspector_ != nullptr) return inspect();
    limit_ = produced;
    return true;
}

// Moves the limit over a run of good packets, so that drain() needs no test of its own.
bool RingReader::inspect() {
    while (position_ != found_until_) {
        limit_ = inspector_->accept_records(*memory_, position_, found_until_);
        if (limit_ != position_) return true;
        const uint32_t size = packet_size_of(memory_->at(position_), found_until_ - position_);
        if (size == 0) return give_up(), false;
        inspector_->reject({memory_->at(position_), size + crcs_size});
        position_ = limit_ += record_size(size);
        release();
    }
    return false;
}

void RingReader::give_up() {
    dead_ = true;
    limit_ = position_;
    broken_->store(true, std::memory_order_relaxed);
}

size_t RingReader::discard() {
    size_t packets = 0;
    auto count = [&](Bytes) { return ++packets, Verdict::more; };
    // Bounded, since the writer may still be at work.
    for (const uint32_t start = position_; position_ - start < RingMemory::capacity;) {
        resting_until_ = 0;
        if (!has_packets()) break;
        drain(count);
    }
    return packets;
}

bool RingReader::is_drained() const {
    return dead_ || memory_->produced.load(std::memory_order_acquire) == position_;
}

}  // namespace ipath
