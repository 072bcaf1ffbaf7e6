#include "ipath/ipath_pmd/transport/long_copy.hpp"

#include "ipath/core/gate.hpp"
#include "ipath/core/simd.hpp"
#include "ipath/ipath_pmd/link/record_ring.hpp"

namespace ipath {
namespace {

template <size_t width>
[[gnu::always_inline]] inline void copy_lines(uint8_t* to, const uint8_t* from, size_t size,
                                              const uint8_t* ahead) {
    typedef uint8_t Vector
        [[gnu::vector_size(width), gnu::aligned(1)]];  // An alias would lose the attributes.
    const auto copy_line = [&](size_t at) {
        for (size_t part = at; part < at + cache_line; part += width)
            *reinterpret_cast<Vector*>(to + part) = *reinterpret_cast<const Vector*>(from + part);
    };
    copy_line(0);
    for (size_t at = cache_line - reinterpret_cast<uintptr_t>(to) % cache_line; at + cache_line < size;
         at += cache_line) {
        rte_prefetch0(ahead + at);
        __builtin_prefetch(to + at + RingWriter::prefetch_reach, 1);
        copy_line(at);
    }
    copy_line(size - cache_line);
}

void copy_plain(uint8_t* to, const uint8_t* from, size_t size, const uint8_t* ahead) {
    copy_lines<16>(to, from, size, ahead);
}

[[gnu::target("avx2"), gnu::flatten]] void copy_avx2(uint8_t* to, const uint8_t* from, size_t size,
                                                     const uint8_t* ahead) {
    copy_lines<32>(to, from, size, ahead);
}

void copy(uint8_t* to, const uint8_t* from, size_t size, const uint8_t* ahead) {
    if (size < cache_line) return void(std::memcpy(to, from, size));
    (may_use_avx2() ? copy_avx2 : copy_plain)(to, from, size, ahead);
}

}  // namespace

void copy_long(MutableBytes record, const uint8_t* from) {
    copy(record.data(), from, record.size(), from + record.size());
}

void gather_long(const rte_mbuf* packet, size_t offset, MutableBytes record) {
    if (record.size() < long_copy_size) return void(gather(packet, offset, record));
    for (; offset >= packet->data_len; packet = packet->next) offset -= packet->data_len;
    for (; !record.empty(); packet = packet->next, offset = 0) {
        const Bytes left = first_segment(packet).subspan(offset);
        const size_t size = std::min(record.size(), left.size());
        const bool goes_on_here = left.size() >= 2 * size || packet->next == nullptr;
        copy(record.data(), left.data(), size,
             goes_on_here ? left.data() + size : first_segment(packet->next).data());
        record = record.subspan(size);
    }
}

}  // namespace ipath
