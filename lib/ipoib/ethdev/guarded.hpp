#pragma once

#include <cerrno>

#include "ipath/core/error.hpp"
#include "ipath/core/log.hpp"

namespace ipoib::ethdev {

// No exception may reach C: it becomes a line in the log and a negative errno.
template <class Action>
int guarded(const char* name, Action action) {
    try {
        action();
        return 0;
    } catch (const ipath::SetupError& error) {
        ipath::log::error("{}: {}", name, error.what());
        return -error.code();
    } catch (const std::bad_alloc&) {
        ipath::log::error("{}: out of memory", name);
        return -ENOMEM;
    }
}

}  // namespace ipoib::ethdev
