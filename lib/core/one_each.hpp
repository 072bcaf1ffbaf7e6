#pragma once

#include <map>
#include <memory>
#include <mutex>

namespace ipath {

// The one T of this owner, which `make` supplies if nobody holds one now. The T keeps its owner alive.
template <class T, class Make>
std::shared_ptr<T> one_for(const void* owner, Make make) {
    static std::mutex mutex;
    static std::map<const void*, std::weak_ptr<T>> living;
    const std::scoped_lock lock{mutex};
    if (auto existing = living[owner].lock()) return existing;
    std::erase_if(living, [](const auto& entry) { return entry.second.expired(); });
    std::shared_ptr<T> made = make();
    living[owner] = made;
    return made;
}

}  // namespace ipath
