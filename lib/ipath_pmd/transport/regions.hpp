#pragma once

#include <span>

#include <infiniband/verbs.h>

#include "ipath/core/bytes.hpp"
#include "ipath/ipath_pmd/transport/published_table.hpp"

namespace ipath {

using Pieces = std::span<const ibv_sge>;

inline uint8_t* bytes_at(uint64_t address) {
    return reinterpret_cast<uint8_t*>(address);  // NOLINT(performance-no-int-to-ptr): as verbs name memory.
}

struct Region {
    uint32_t key;
    unsigned access;
    uint64_t start;
    uint64_t size;
};

// A protection domain's keys. They are looked up at every use, so that a region can end under a request.
// All 32 bits of a key are random: it is drawn again until its low bits name a free slot.
class Regions {
public:
    static constexpr uint32_t max_regions = 32768;

    [[nodiscard]] bool allows(uint32_t key, uint64_t address, uint64_t length, unsigned access) const {
        const Region* region = table_[key];
        if (region == nullptr || region->key != key || (region->access & access) != access) [[unlikely]]
            return length == 0;
        const uint64_t offset = address - region->start;
        return (offset <= region->size && length <= region->size - offset) || length == 0;
    }

    [[nodiscard]] bool allows(Pieces pieces, unsigned access) const {
        for (const ibv_sge& piece : pieces)  // NOLINT(readability-use-anyofallof): that one is unrolled.
            if (!allows(piece.lkey, piece.addr, piece.length, access)) return false;
        return true;
    }

    // For control. add() gives the region its key.
    void add(Region& region);
    void remove(const Region& region);

private:
    PublishedTable<const Region, 2 * max_regions> table_;
    uint32_t count_ = 0;
};

inline uint64_t size_of(Pieces pieces) {
    uint64_t size = 0;
    for (const ibv_sge& piece : pieces) size += piece.length;
    return size;
}

// These start `offset` bytes into pieces that are allowed and long enough.
void gather(Pieces from, uint32_t offset, MutableBytes to);
void scatter(Bytes from, Pieces to, uint32_t offset);

}  // namespace ipath
