#pragma once

#include <memory>
#include <span>

#include "ipath/core/file_descriptor.hpp"
#include "ipath/core/pinned.hpp"
#include "ipath/ipath_pmd/link/record_ring.hpp"

namespace ipath {

// The rings from one outbox to one lane, mapped from one sealed memfd.
class RingBundle : Pinned {
public:
    enum class Pages : uint8_t {
        huge_if_any,
        on_demand,  // For rings that may never be used.
    };

    // Makes them, and gives the descriptor for the reader's end. Throws SetupError.
    static std::shared_ptr<RingBundle> create(size_t count, Pages pages, FileDescriptor& memfd);
    // Maps a peer's. Throws SetupError if they are too small or could shrink under us.
    static std::shared_ptr<RingBundle> adopt(size_t count, const FileDescriptor& memfd);

    RingBundle(std::span<RingMemory> rings, size_t mapped_size) : rings_{rings}, mapped_size_{mapped_size} {}
    ~RingBundle();

    [[nodiscard]] std::span<RingMemory> rings() const { return rings_; }

private:
    std::span<RingMemory> rings_;
    size_t mapped_size_;
};

}  // namespace ipath
