#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

#include <rte_prefetch.h>

#include "ipath/core/counters.hpp"
#include "ipath/core/pinned.hpp"
#include "ipath/ipath_pmd/link/rests.hpp"
#include "ipath/ipath_pmd/wire/headers.hpp"

// A single-producer ring of whole IB packets, packed at 16 bytes, with no descriptors: the LRH has the
// length. Each record has room for its CRCs, whether or not the link uses them. A record that starts near the
// end runs on into slack instead of wrapping.
//
// The other end can write every byte of it. Neither side ever reads or writes outside it for that, and a
// side that finds nonsense stops and raises its `broken` flag.
namespace ipath {

class Inspector;

struct RingMemory {
    static constexpr uint32_t capacity = 1024 * 1024;
    static constexpr uint32_t slack = 8 * 1024;

    // Free-running byte counts, too far apart for a prefetcher to fetch one with the other.
    alignas(128) std::atomic<uint32_t> produced;
    alignas(2048) std::atomic<uint32_t> consumed;
    alignas(4096) std::array<uint8_t, capacity + slack> records;

    uint8_t* at(uint32_t position) { return records.data() + position % capacity; }
};

inline constexpr uint32_t min_packet_size = sizeof(Lrh) + sizeof(Bth);

constexpr uint32_t record_size(uint32_t packet_size) {
    return round_up<uint32_t>(packet_size + crcs_size, 16);
}

// As it lies in the LRH. Records in which it is equal are equally long.
inline uint16_t length_field_of(const uint8_t* record) {
    return *reinterpret_cast<const volatile uint16_t*>(record + offsetof(Lrh, words));
}

// The size of a record's packet, or 0 if it is impossible or the record is longer than `room`.
inline uint32_t packet_size_of(const uint8_t* record, uint32_t room) {
    const uint32_t size = (__builtin_bswap16(length_field_of(record)) & 0x7ffU) * 4 - icrc_size;
    const bool possible = size - min_packet_size <= max_packet_size - crcs_size - min_packet_size;
    return possible && record_size(size) <= room ? size : 0;
}

class RingWriter {
public:
    // Between cores that share no cache, taking lines back from the reader is several times slower than
    // going through memory. A writer of large bursts that finds its reader that far away therefore builds
    // records in a private buffer, and copies them out with non-temporal stores.
    enum class Stores : uint8_t { adaptive, cached, streaming };

    RingWriter(RingMemory& memory, Inspector* inspector, std::atomic<bool>& broken,
               Stores stores = Stores::adaptive);

    [[nodiscard]] bool has_room(uint32_t packet_size) {
        const uint32_t size = record_size(packet_size);
        return size <= window_end_ - cursor_ || size <= limit_ - position() || refresh(size);
    }

    // Room for a packet, which the caller must fill before the next push or flush, or null if the ring is
    // full.
    [[nodiscard]] uint8_t* push(uint32_t packet_size) {
        const uint32_t size = record_size(packet_size);
        if (size > window_end_ - cursor_ && !open_window(packet_size)) [[unlikely]]
            return nullptr;
        uint8_t* const record = cursor_;
        cursor_ = record + size;
        return record;
    }

    // How far from the last record, for its filler, lie the lines that are worth prefetching for writing.
    [[nodiscard]] ptrdiff_t lookahead() const { return lookahead_; }

    void flush() {
        if (position() != published_) publish();
    }

    // Keeps the writer's place in registers, for a loop that pushes many packets.
    // The writer is not used otherwise while this lives.
    class Batch : Pinned {
    public:
        explicit Batch(RingWriter& ring) : ring_{ring}, cursor_{ring.cursor_}, end_{ring.window_end_} {}
        ~Batch() { ring_.cursor_ = cursor_; }

        // Says how many of `wanted` packets of one size may now be pushed: none only if the ring is full.
        [[nodiscard]] size_t make_room(uint32_t packet_size, size_t wanted) {
            const uint32_t size = record_size(packet_size);
            if (size * wanted <= size_t(end_ - cursor_)) [[likely]]
                return wanted;
            if (size > end_ - cursor_) {
                ring_.cursor_ = cursor_;
                if (!ring_.open_window(packet_size)) return 0;
                cursor_ = ring_.cursor_;
                end_ = ring_.window_end_;
            }
            return std::min<size_t>(wanted, uint32_t(end_ - cursor_) / size);
        }
        uint8_t* push(uint32_t packet_size) {
            return std::exchange(cursor_, cursor_ + record_size(packet_size));
        }

    private:
        RingWriter& ring_;
        uint8_t* cursor_;
        uint8_t* end_;
    };

private:
    struct alignas(64) Staging {
        static constexpr uint32_t window = 8192;
        // With the part of a line that comes before it, and of another after.
        std::array<uint8_t, window + 128> bytes;
    };

    [[nodiscard]] uint32_t position() const { return window_position_ + uint32_t(cursor_ - window_); }
    bool open_window(uint32_t packet_size);
    void finish_records();
    void publish();
    void take_lines_back();
    bool refresh(uint32_t needed);
    uint32_t read_consumed();

    // Records go into a window, which is a stretch of the ring or of the staging buffer. Those before
    // `window_` are finished.
    uint8_t* cursor_;
    uint8_t* window_end_;
    uint8_t* window_;
    uint32_t window_position_ = 0;
    uint32_t published_ = 0;
    uint32_t limit_;
    uint32_t last_burst_ = 0;
    uint32_t prefetched_ = 0;
    int32_t lookahead_ = 0;
    Stores stores_;
    bool staged_ = false;
    bool needs_fence_ = false;
    uint8_t distance_ = 0;
    RingMemory* memory_;
    Inspector* inspector_;
    std::atomic<bool>* broken_;
    std::unique_ptr<Staging> staging_;
};

// What a consumer says of each packet that it is shown.
enum class Verdict : uint8_t {
    more,    // Done with it.
    enough,  // Done with it, and with this burst.
    later,   // Leave it, and what is behind it in the same ring.
};

// The records behind the one that a consumer is being shown, for it to take those of the same size with no
// more ado. Finding a record's size makes the next one wait for a load; guessing it does not.
class Followers {
public:
    static constexpr uint32_t prefetch_distance = 4096;

    // Moves `record` on if `is_alike(next)`, which has to compare the lengths. The record is then consumed.
    template <class IsAlike>
    [[gnu::always_inline]] bool take(const uint8_t*& record, IsAlike is_alike) {
        if (next_ >= stop_ || !is_alike(next_)) return false;
        record = pass();
        return true;
    }

private:
    friend class RingReader;

    // Of the records from `first`, only those that start before `wrap` follow, and they end by `limit`.
    Followers(const uint8_t* first, uint32_t step, const uint8_t* wrap, const uint8_t* limit)
        : next_{first},
          stop_{std::min(wrap, limit - step + 1)},
          // Lines past the limit are the writer's, and touching them would slow it down.
          prefetch_stop_{limit - step - prefetch_distance - 64},
          step_{step} {}

    // Not __builtin_prefetch: g++ takes a function of nothing else to have no effect, and drops its calls.
    [[gnu::always_inline]] const uint8_t* pass() {
        if (next_ < prefetch_stop_) {
            rte_prefetch0(next_ + prefetch_distance);
            rte_prefetch0(next_ + prefetch_distance + 64);
            for (uint32_t offset = 128; offset < step_; offset += 64)
                rte_prefetch0(next_ + prefetch_distance + offset);
        }
        return std::exchange(next_, next_ + step_);
    }

    const uint8_t* next_;
    const uint8_t* stop_;
    const uint8_t* prefetch_stop_;
    size_t step_;
};

class RingReader {
public:
    // Rests spare a busy writer on another core. They would only delay one that does the reading itself.
    enum class Pace : uint8_t { resting, eager };

    RingReader(RingMemory& memory, Inspector* inspector, std::atomic<bool>& broken, Pace pace = Pace::resting)
        : memory_{&memory}, pace_{pace}, inspector_{inspector}, broken_{&broken} {}

    [[nodiscard]] bool has_packets() { return position_ != limit_ || refresh(); }

    // Shows `consume` the packets that has_packets() found, and returns its last verdict. They are at least
    // min_packet_size long and otherwise unchecked, and may change under it: copy, then check. It may have a
    // second parameter for a packet's Followers, and does not say `later` after taking any.
    template <class Consume>
    Verdict drain(Consume& consume) {
        RingMemory& memory = *memory_;
        const uint32_t limit = limit_;
        uint32_t position = position_;
        Verdict verdict = Verdict::more;
        while (verdict == Verdict::more && position != limit) {
            const uint8_t* const record = memory.at(position);
            const uint32_t size = packet_size_of(record, limit - position);
            if (size == 0) [[unlikely]] {
                give_up();
                return Verdict::later;
            }
            Followers followers{record, record_size(size), memory.at(0) + RingMemory::capacity,
                                record + (limit - position)};
            followers.pass();
            if constexpr (std::is_invocable_v<Consume, Bytes>)
                verdict = consume(Bytes{record, size});
            else
                verdict = consume(Bytes{record, size}, followers);
            if (verdict != Verdict::later) position += followers.next_ - record;
        }
        position_ = position;
        if (position - released_ >= release_step) release();
        return verdict;
    }

    // Empties the ring, and says how many packets were in it.
    size_t discard();
    [[nodiscard]] bool is_drained() const;

private:
    // Every store to `consumed` costs a full writer a cache miss.
    static constexpr uint32_t release_step = 32 * 1024;

    void release() {
        released_ = position_;
        memory_->consumed.store(position_, std::memory_order_release);
    }
    bool refresh();
    bool inspect();
    void give_up();

    RingMemory* memory_;
    uint32_t position_ = 0;
    uint32_t limit_ = 0;
    uint32_t found_until_ = 0;  // What lies between the limit and this has yet to be inspected.
    uint32_t released_ = 0;
    bool dead_ = false;
    Pace pace_;
    Rests rests_;
    uint64_t resting_until_ = 0;
    Inspector* inspector_;
    std::atomic<bool>* broken_;
};

}  // namespace ipath
