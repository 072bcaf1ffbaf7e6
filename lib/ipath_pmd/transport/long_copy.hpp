#pragma once

#include "ipath/ipath_pmd/link/packet_copy.hpp"

// Copies into a record ring. Its lines are still the reader's from the last lap, so each line that is copied
// takes back one that will soon be needed.
namespace ipath {

// For at least one line. `lookahead` is the ring's, and `each_line(offset)` is called as the copy goes.
template <size_t width, class EachLine>
[[gnu::always_inline]] inline void copy_lines(uint8_t* to, const uint8_t* from, size_t size,
                                              ptrdiff_t lookahead, EachLine each_line) {
    constexpr size_t line = RTE_CACHE_LINE_SIZE;
    copy_blocks<width, line>(to, from);
    for (size_t at = line - reinterpret_cast<uintptr_t>(to) % line; at + line < size; at += line) {
        each_line(at);
        __builtin_prefetch(to + at + lookahead, 1);
        copy_blocks<width, line>(to + at, from + at);
    }
    copy_blocks<width, line>(to + size - line, from + size - line);
}

// For a body that is likely to be in this core's cache.
template <size_t width>
[[gnu::always_inline]] inline void copy_to_ring(uint8_t* to, const uint8_t* from, size_t size,
                                                ptrdiff_t lookahead) {
    if (size <= 128) [[likely]] {
        // The ring has asked for this line already, among so many that the request may have been dropped.
        __builtin_prefetch(to + lookahead / 4, 1);
        return copy_payload<width>(to, from, size);
    }
    __builtin_prefetch(to + lookahead, 1);
    copy_lines<width>(to, from, size, lookahead, [](size_t) {});
    __builtin_prefetch(to + size + lookahead, 1);
}

// A long message is not likely to be, so these also fetch its next packet's lines. Shorter packets gain
// nothing.
inline constexpr size_t long_copy_size = 1024;

void copy_long(MutableBytes record, const uint8_t* from, ptrdiff_t lookahead);
// As gather(), for a chain that is known to be long enough.
void gather_long(const rte_mbuf* packet, size_t offset, MutableBytes record, ptrdiff_t lookahead);

}  // namespace ipath
