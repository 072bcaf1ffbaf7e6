#include "ipath/ipath_pmd/link/inspector.hpp"

#include "ipath/ipath_pmd/link/record_ring.hpp"
#include "ipath/ipath_pmd/wire/crc_loop.hpp"

namespace ipath {
namespace {

// Short enough to be still in the first-level cache when it is consumed.
constexpr uint32_t longest_run = 16 * 1024;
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
    size_t passed = std::min({produced - position, before_wrap, longest_run});
    if (crcs_)
        passed = with_crcs([records, passed](auto crcs) {
            // Lines past the end are the writer's, and touching them would slow it down.
            const uint8_t* const prefetch_stop = std::to_address(records.end()) - prefetch_distance - 128;
            return walk(records, passed, [crcs, prefetch_stop](Bytes frame) {
                if (std::to_address(frame.end()) < prefetch_stop) {
                    const uint8_t* const ahead = frame.data() + prefetch_distance;
                    rte_prefetch0(ahead);
                    rte_prefetch0(ahead + 64);
                    for (size_t offset = 128; offset < frame.size(); offset += 64)
                        rte_prefetch0(ahead + offset);
                }
                return crcs.compute(packet_in(frame)) == crcs_in(frame);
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
