#include "ipath/ipath_pmd/transport/long_copy.hpp"

namespace ipath {
namespace {

void copy(uint8_t* to, const uint8_t* from, size_t size, const uint8_t* ahead, ptrdiff_t lookahead) {
    if (size < RTE_CACHE_LINE_SIZE) return void(std::memcpy(to, from, size));
    Vectors{}.run([=](auto width) {
        copy_lines<width>(to, from, size, lookahead, [ahead](size_t at) { rte_prefetch0(ahead + at); });
    });
}

}  // namespace

void copy_long(MutableBytes record, const uint8_t* from, ptrdiff_t lookahead) {
    copy(record.data(), from, record.size(), from + record.size(), lookahead);
}

void gather_long(const rte_mbuf* packet, size_t offset, MutableBytes record, ptrdiff_t lookahead) {
    if (record.size() < long_copy_size) return void(gather(packet, offset, record));
    for (; offset >= packet->data_len; packet = packet->next) offset -= packet->data_len;
    for (; !record.empty(); packet = packet->next, offset = 0) {
        const Bytes left = first_segment(packet).subspan(offset);
        const size_t size = std::min(record.size(), left.size());
        const bool goes_on_here = left.size() >= 2 * size || packet->next == nullptr;
        copy(record.data(), left.data(), size,
             goes_on_here ? left.data() + size : first_segment(packet->next).data(), lookahead);
        record = record.subspan(size);
    }
}

}  // namespace ipath
