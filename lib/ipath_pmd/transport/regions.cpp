#include "ipath/ipath_pmd/transport/regions.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <unistd.h>

#include "ipath/core/error.hpp"

namespace ipath {
namespace {

template <class Copy>
void for_each_part(Pieces pieces, size_t offset, size_t size, Copy copy) {
    size_t done = 0;
    for (const ibv_sge& piece : pieces) {
        const size_t skipped = std::min<size_t>(offset, piece.length);
        const size_t part = std::min(size - done, piece.length - skipped);
        if (part > 0) copy(bytes_at(piece.addr + skipped), done, part);
        offset -= skipped;
        done += part;
    }
}

}  // namespace

void Regions::add(Region& region) {
    if (count_ == max_regions)
        throw SetupError{fmt::format("the protection domain has its limit of {} memory regions", max_regions),
                         "register fewer and larger ones", ENOMEM};
    region.key = 0;
    while (region.key == 0 || table_[region.key] != nullptr)
        if (getentropy(&region.key, sizeof region.key) != 0)
            throw SetupError::from_errno(errno, "draw a memory key", "allow getrandom(2)");
    table_.set(region.key, &region);
    ++count_;
}

void Regions::remove(const Region& region) {
    table_.set(region.key, nullptr);
    --count_;
}

void gather(Pieces from, uint32_t offset, MutableBytes to) {
    for_each_part(from, offset, to.size(),
                  [&](const uint8_t* part, size_t at, size_t size) { std::memcpy(&to[at], part, size); });
}

void scatter(Bytes from, Pieces to, uint32_t offset) {
    for_each_part(to, offset, from.size(),
                  [&](uint8_t* part, size_t at, size_t size) { std::memcpy(part, &from[at], size); });
}

}  // namespace ipath
