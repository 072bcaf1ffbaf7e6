#include <algorithm>

#include <rte_cycles.h>
#include <x86intrin.h>

#include "ipath/core/vectors.hpp"
#include "ipath/ipath_pmd/link/inspector.hpp"
#include "ipath/ipath_pmd/link/record_ring.hpp"

namespace ipath {
namespace {

constexpr uint32_t line = 64;
// A streamed line is written whole, so one that the reader has not finished with must be out of reach.
constexpr uint32_t usable = RingMemory::capacity - line;
// Short enough that the choice of stores is soon made again.
constexpr uint32_t cached_window = 16 * 1024;
// Shorter than the prefetch distance, so that the next window's lines come while this one's CRCs are
// computed.
constexpr uint32_t inspected_window = 4 * 1024;
// Smaller bursts are not worth the fence, and are the ones whose latency shows.
constexpr uint32_t streaming_burst = 8 * 1024;
constexpr uint32_t prefetch_distance = 6 * 1024;

// A line from a core behind the same cache comes in under 60 ns, timing included, and from another in over
// 130.
constexpr uint64_t far_lines_per_second = 9'000'000;
// Readings move `distance_` between 0 and this. Far ones count double, as a prefetcher can fake a near one.
constexpr uint8_t farthest = 9;

const uint8_t* line_of(const uint8_t* byte) { return byte - reinterpret_cast<uintptr_t>(byte) % line; }

// Whole lines, since a part of one costs memory a read as well.
void stream(uint8_t* to, const uint8_t* from, const uint8_t* end) {
#ifdef __has_feature
#if __has_feature(thread_sanitizer)
    // The first line can hold the end of a record that is being read. It gets the bytes that it has already,
    // which ThreadSanitizer cannot tell from a change.
    return void(std::copy(from, end, to));
#endif
#endif
    to -= from - line_of(from);
    Vectors{}.run([=](auto width) {
        for (size_t at = 0; line_of(from) + at < end; at += line) {
            Block<width>{line_of(from) + at}.stream(to + at);
            Block<width>{line_of(from) + at + line / 2}.stream(to + at + line / 2);
        }
    });
}

uint64_t time_now() {
    _mm_lfence();
    const uint64_t cycles = __rdtsc();
    _mm_lfence();
    return cycles;
}

}  // namespace

RingWriter::RingWriter(RingMemory& memory, Inspector* inspector, std::atomic<bool>& broken, Stores stores)
    : cursor_{memory.at(0)},
      window_end_{cursor_},
      window_{cursor_},
      limit_{usable},
      stores_{stores},
      memory_{&memory},
      inspector_{inspector},
      broken_{&broken},
      staging_{stores == Stores::cached ? nullptr : std::make_unique<Staging>()} {}

bool RingWriter::open_window(uint32_t packet_size) {
    if (!has_room(packet_size)) return false;
    finish_records();
    const uint32_t at = window_position_;
    const bool busy = std::max(last_burst_, at - published_) >= streaming_burst;
    staged_ =
        stores_ == Stores::streaming || (stores_ == Stores::adaptive && busy && distance_ > farthest / 2);
    if (staged_) {
        // What is already in this line will be written again.
        std::memmove(staging_->bytes.data(), line_of(cursor_), at % line);
        window_ = &staging_->bytes[at % line];
    } else {
        window_ = memory_->at(at);
    }
    // Only a record that starts before the end of the ring may run past it.
    const uint32_t in_ring = inspector_ != nullptr ? inspected_window : cached_window;
    const uint32_t room = std::min(
        {staged_ ? Staging::window : in_ring, limit_ - at, RingMemory::capacity - at % RingMemory::capacity});
    cursor_ = window_;
    window_end_ = window_ + std::max(room, record_size(packet_size));
    // Neither into what the reader has yet to read, nor past the ring, where the lines are somebody else's.
    const uint32_t reach = window_end_ - window_ + prefetch_distance;
    const bool looks_ahead = !staged_ && reach <= limit_ - at &&
                             at % RingMemory::capacity + reach <= RingMemory::capacity + RingMemory::slack;
    lookahead_ = looks_ahead ? prefetch_distance : 0;
    return true;
}

void RingWriter::finish_records() {
    if (cursor_ == window_) return;
    if (inspector_ != nullptr && !inspector_->outgoing_records({window_, cursor_})) [[unlikely]]
        broken_->store(true, std::memory_order_relaxed);
    if (staged_) stream(memory_->at(window_position_), window_, cursor_);
    needs_fence_ |= staged_;
    window_position_ = position();
    window_ = cursor_;
}

void RingWriter::publish() {
    finish_records();
    last_burst_ = window_position_ - published_;
    published_ = window_position_;
    if (std::exchange(needs_fence_, false)) _mm_sfence();
    memory_->produced.store(published_, std::memory_order_release);
    if (!staged_) take_lines_back();
}

// Those of the bursts to come, which the reader still has from the last lap. Unrolled, this loop outruns the
// core's miss buffers, and the prefetches are dropped.
void RingWriter::take_lines_back() {
    const uint32_t end = published_ + std::min(prefetch_distance, limit_ - published_);
    uint32_t next = int32_t(prefetched_ - published_) > 0 ? prefetched_ : published_ + line;
    for (; int32_t(end - next) > 0; next += line) __builtin_prefetch(memory_->at(next), 1);
    prefetched_ = next;
}

// When the reader has moved its index, the time that it takes to come tells how far away the reader is.
uint32_t RingWriter::read_consumed() {
    std::ignore = memory_->produced.load(std::memory_order_relaxed);  // So that no TLB miss is timed.
    const uint64_t start = time_now();
    const uint32_t consumed = memory_->consumed.load(std::memory_order_acquire);
    const bool far = time_now() - start > rte_get_tsc_hz() / far_lines_per_second;
    if (consumed != limit_ - usable) distance_ = std::clamp(distance_ + (far ? 2 : -1), 0, int{farthest});
    return consumed;
}

bool RingWriter::refresh(uint32_t needed) {
    const uint32_t consumed = read_consumed();
    const uint32_t last_seen = limit_ - usable;
    if (consumed - last_seen > published_ - last_seen) {
        broken_->store(true, std::memory_order_relaxed);
        return false;
    }
    limit_ = consumed + usable;
    return needed <= limit_ - position();
}

}  // namespace ipath
