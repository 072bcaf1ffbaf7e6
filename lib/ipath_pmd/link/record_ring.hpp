#pragma once

#include <atomic>

#include "ipath/core/counters.hpp"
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
    static constexpr uint32_t capacity = 512 * 1024;
    static constexpr uint32_t slack = 8 * 1024;

    // Free-running byte counts, on lines that the adjacent-line prefetcher does not pair.
    alignas(128) std::atomic<uint32_t> produced;
    alignas(128) std::atomic<uint32_t> consumed;
    alignas(4096) std::array<uint8_t, capacity + slack> records;

    uint8_t* at(uint32_t position) { return records.data() + position % capacity; }
};

inline constexpr uint32_t min_packet_size = sizeof(Lrh) + sizeof(Bth);

constexpr uint32_t record_size(uint32_t packet_size) {
    return round_up<uint32_t>(packet_size + crcs_size, 16);
}

// The size of the packet at `position`, or 0 if it is impossible or does not end by `limit`.
inline uint32_t packet_size_at(RingMemory& memory, uint32_t position, uint32_t limit) {
    const uint16_t words =
        *reinterpret_cast<const volatile uint16_t*>(memory.at(position) + offsetof(Lrh, words));
    const uint32_t size = (__builtin_bswap16(words) & 0x7ffU) * 4 - icrc_size;
    const bool possible = size - min_packet_size <= max_packet_size - crcs_size - min_packet_size;
    return possible && record_size(size) <= limit - position ? size : 0;
}

class RingWriter {
public:
    RingWriter(RingMemory& memory, Inspector* inspector, std::atomic<bool>& broken)
        : memory_{&memory}, inspector_{inspector}, broken_{&broken} {}

    [[nodiscard]] bool has_room(uint32_t packet_size) {
        return record_size(packet_size) <= limit_ - position_ || refresh(record_size(packet_size));
    }

    // Room for a packet, which the caller must fill before the next flush, or null if the ring is full.
    [[nodiscard]] uint8_t* push(uint32_t packet_size) {
        if (!has_room(packet_size)) [[unlikely]]
            return nullptr;
        uint8_t* packet = memory_->at(position_);
        position_ += record_size(packet_size);
        prefetch_ahead();
        return packet;
    }

    void flush() {
        if (position_ == published_) return;
        if (inspector_ != nullptr) [[unlikely]]
            inspect();
        published_ = position_;
        memory_->produced.store(position_, std::memory_order_release);
    }

private:
    // Takes ownership of lines before we store to them, since the reader still has them from the last lap.
    void prefetch_ahead() const {
        constexpr uint32_t distance = 4096;
        const uint8_t* ahead = memory_->at(position_ + distance);
        __builtin_prefetch(ahead, 1);
        __builtin_prefetch(ahead + 64, 1);
    }

    bool refresh(uint32_t needed);
    void inspect();

    RingMemory* memory_;
    uint32_t position_ = 0;
    uint32_t limit_ = RingMemory::capacity;
    uint32_t published_ = 0;
    Inspector* inspector_;
    std::atomic<bool>* broken_;
};

// What a consumer says of each packet that it is shown.
enum class Verdict : uint8_t {
    more,    // Done with it.
    enough,  // Done with it, and with this burst.
    later,   // Leave it, and what is behind it in the same ring.
};

class RingReader {
public:
    RingReader(RingMemory& memory, Inspector* inspector, std::atomic<bool>& broken)
        : memory_{&memory}, inspector_{inspector}, broken_{&broken} {}

    [[nodiscard]] bool has_packets() { return position_ != limit_ || refresh(); }

    // Shows `consume` the packets that has_packets() found, and returns its last verdict. They are at least
    // min_packet_size long and otherwise unchecked, and may change under it: copy, then check.
    template <class Consume>
    Verdict drain(Consume& consume) {
        RingMemory& memory = *memory_;
        const uint32_t limit = limit_;
        uint32_t position = position_;
        Verdict verdict = Verdict::more;
        while (verdict == Verdict::more && position != limit) {
            const uint32_t size = packet_size_at(memory, position, limit);
            if (size == 0) [[unlikely]] {
                give_up();
                return Verdict::later;
            }
            // Lines past the limit are the writer's, and touching them would slow it down.
            if (limit - position > prefetch_distance + 128) {
                __builtin_prefetch(memory.at(position + prefetch_distance));
                __builtin_prefetch(memory.at(position + prefetch_distance) + 64);
            }
            verdict = consume(Bytes{memory.at(position), size});
            if (verdict != Verdict::later) position += record_size(size);
        }
        position_ = position;
        if (position - released_ >= release_step) release();
        return verdict;
    }

    // Empties the ring, and says how many packets were in it.
    size_t discard();
    [[nodiscard]] bool is_drained() const;

private:
    static constexpr uint32_t prefetch_distance = 2048;
    // Every store to `consumed` costs a full writer a cache miss.
    static constexpr uint32_t release_step = 32 * 1024;

    void release() {
        released_ = position_;
        memory_->consumed.store(position_, std::memory_order_release);
    }
    bool refresh();
    void inspect(uint32_t produced);
    void give_up();

    RingMemory* memory_;
    uint32_t position_ = 0;
    uint32_t limit_ = 0;
    uint32_t released_ = 0;
    bool dead_ = false;
    uint64_t resting_until_ = 0;
    Inspector* inspector_;
    std::atomic<bool>* broken_;
};

}  // namespace ipath
