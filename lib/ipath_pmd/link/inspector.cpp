#include "ipath/ipath_pmd/link/inspector.hpp"

#include "ipath/ipath_pmd/link/record_ring.hpp"
#include "ipath/ipath_pmd/wire/crc_loop.hpp"

namespace ipath {
namespace {

// A run is short enough to be still in the first-level cache when it is consumed, unless that would cut the
// consumer's bursts short.
constexpr uint32_t run_bytes = 16 * 1024;
constexpr uint32_t run_packets = 32;
constexpr uint32_t prefetch_distance = 4096;

// Shows `visit` the frames of the records that start in the first `starts` bytes, until it says false or one
// is impossible. Returns the size of those that it passed.
template <class Byte, class Visit>
size_t walk(std::span<Byte> records, size_t starts, Visit visit) {
    Byte* record = records.data();
    for (const Byte* const stop = record + starts; record < stop;) {
        const auto words = length_field_of(record);
        const uint32_t size = packet_size_of(record, std::to_address(records.end()) - record);
        if (size == 0) [[unlikely]]
            break;
        // Guessing that the next is as long spares it the wait for its length, and the arithmetic on that.
        const size_t step = record_size(size);
        const Byte* const alike_stop = std::min<const Byte*>(stop, std::to_address(records.end()) - step + 1);
        do {
            if (!visit(std::span{record, size + crcs_size})) [[unlikely]]
                return record - records.data();
            record += step;
        } while (record < alike_stop && length_field_of(record) == words);
    }
    return record - records.data();
}

}  // namespace

void Inspector::reject(Bytes frame) {
    if (capture_) capture_->record(frame, Capture::Direction::received, true);
    ++(check_crcs(frame) == CrcCheck::bad_icrc ? bad_icrc_ : bad_vcrc_);
}

bool Inspector::outgoing_records(MutableBytes records) {
    size_t passed = records.size();
    if (crcs_)
        passed = with_crcs([records](auto crcs) {
            return walk(records, records.size(), [crcs](MutableBytes frame) {
                return put_crcs(frame, crcs.compute(packet_in(frame))), true;
            });
        });
    return capture(records, passed, Capture::Direction::sent) == records.size();
}

uint32_t Inspector::accept_records(RingMemory& ring, uint32_t position, uint32_t produced) {
    const uint32_t before_wrap = RingMemory::capacity - position % RingMemory::capacity;
    const Bytes records{ring.at(position), std::min(produced - position, before_wrap + RingMemory::slack)};
    const uint32_t first = record_size(packet_size_of(records.data(), records.size()));
    size_t passed = std::min({produced - position, before_wrap, std::max(run_bytes, run_packets * first)});
    if (crcs_)
        passed = with_crcs([records, passed](auto crcs) {
            // Lines past the end are the writer's, and touching them would slow it down.
            const uint8_t* const prefetch_stop = std::to_address(records.end()) - prefetch_distance - 128;
            return walk(records, passed, [crcs, prefetch_stop](Bytes frame) {
                const size_t lookahead = std::to_address(frame.end()) < prefetch_stop ? prefetch_distance : 0;
                rte_prefetch0(frame.data() + lookahead);
                rte_prefetch0(frame.data() + lookahead + 64);
                return crcs.compute(packet_in(frame), lookahead) == crcs_in(frame);
            });
        });
    return position + capture(records, passed, Capture::Direction::received);
}

size_t Inspector::capture(Bytes records, size_t starts, Capture::Direction direction) {
    if (crcs_ && !capture_) return starts;
    return walk(records, starts, [&](Bytes frame) {
        if (capture_) capture_->record(frame, direction, crcs_);
        return true;
    });
}

}  // namespace ipath
