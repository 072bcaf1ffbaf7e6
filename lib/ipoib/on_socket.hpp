#pragma once

#include <cerrno>
#include <memory>

#include <rte_malloc.h>

#include "ipath/core/error.hpp"

namespace ipoib {

struct SocketFree {
    template <class T>
    void operator()(T* object) const {
        std::destroy_at(object);
        rte_free(object);
    }
};
template <class T>
using OnSocket = std::unique_ptr<T, SocketFree>;

// Like std::make_unique, in DPDK's memory on one NUMA node.
template <class T, class... Args>
OnSocket<T> make_on_socket(int socket, Args&&... arguments) {
    std::unique_ptr<void, decltype(&rte_free)> memory{
        rte_malloc_socket(nullptr, sizeof(T), RTE_CACHE_LINE_SIZE, socket), rte_free};
    if (!memory)
        throw ipath::SetupError{"NUMA node " + std::to_string(socket) + " has no memory for a queue",
                                "reserve hugepages there, or put the queue on another node", ENOMEM};
    OnSocket<T> object{new (memory.get()) T(std::forward<Args>(arguments)...)};
    std::ignore = memory.release();
    return object;
}

}  // namespace ipoib
