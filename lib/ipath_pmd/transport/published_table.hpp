#pragma once

#include <atomic>
#include <cstdlib>
#include <memory>
#include <new>

namespace ipath {

// Pointers that control sets and workers read. Pages that it has never written take no memory.
template <class T, uint32_t Size>
class PublishedTable {
public:
    PublishedTable() : slots_{static_cast<T**>(std::calloc(Size, sizeof(void*)))} {
        if (!slots_) throw std::bad_alloc{};
    }

    // An index is taken modulo the size.
    [[nodiscard]] T* operator[](uint32_t index) const { return slot(index).load(std::memory_order_acquire); }
    void set(uint32_t index, T* value) { slot(index).store(value, std::memory_order_release); }

private:
    struct Free {
        void operator()(T** slots) const { std::free(static_cast<void*>(slots)); }
    };
    [[nodiscard]] std::atomic_ref<T*> slot(uint32_t index) const {
        return std::atomic_ref{slots_.get()[index % Size]};
    }

    std::unique_ptr<T*, Free> slots_;
};

}  // namespace ipath
