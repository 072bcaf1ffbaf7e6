#include "support/scarcity.hpp"

#include <optional>

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <rte_errno.h>
#include <rte_malloc.h>
#include <rte_memzone.h>

#include "ipath/core/error.hpp"

namespace {

thread_local std::optional<unsigned> allocations_left;

template <class Result, class... Args>
Result* allocate(const char* name, Args... arguments) {
    if (allocations_left == 0) return rte_errno = ENOMEM, nullptr;
    if (allocations_left) --*allocations_left;
    return reinterpret_cast<Result* (*)(Args...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

}  // namespace

// In place of EAL's.
extern "C" {
void* rte_malloc_socket(const char* type, size_t size, unsigned align, int socket) {
    return allocate<void>("rte_malloc_socket", type, size, align, socket);
}
const rte_memzone* rte_memzone_reserve_aligned(const char* name, size_t len, int socket_id, unsigned flags,
                                               unsigned align) {
    return allocate<const rte_memzone>("rte_memzone_reserve_aligned", name, len, socket_id, flags, align);
}
}

namespace ipath::test {

std::vector<Owned<rte_mbuf>> take_all(rte_mempool* pool) {
    std::vector<Owned<rte_mbuf>> taken;
    while (rte_mbuf* mbuf = rte_pktmbuf_alloc(pool)) taken.emplace_back(mbuf);
    return taken;
}

ScarceMemory::ScarceMemory(unsigned allocations) { allocations_left = allocations; }
ScarceMemory::~ScarceMemory() { allocations_left.reset(); }

unsigned refusals_for_want_of_memory(const std::function<void()>& set_up) {
    constexpr unsigned most = 1000;
    for (unsigned allocations = 0; allocations < most; ++allocations) {
        try {
            const ScarceMemory scarce{allocations};
            set_up();
            return allocations;
        } catch (const SetupError& error) {
            EXPECT_NE(std::string_view{error.what()}.find("hugepages"), std::string_view::npos)
                << error.what();
        }
    }
    ADD_FAILURE() << "it was refused with memory to spare";
    return most;
}

}  // namespace ipath::test
