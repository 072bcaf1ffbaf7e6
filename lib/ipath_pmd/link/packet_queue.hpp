#pragma once

#include <memory>

#include "ipath/core/pinned.hpp"
#include "ipath/ipath_pmd/link/record_ring.hpp"

namespace ipath {

// Copies a packet into a ring that has room for it. The length is written again, because whoever owns the
// source could have changed it since it was checked.
inline void copy_record(RingWriter& ring, Bytes packet) {
    uint8_t* record = ring.push(packet.size());
    std::memcpy(record, packet.data(), packet.size());
    reinterpret_cast<Lrh*>(record)->words = uint16_t((packet.size() + icrc_size) / 4);
}

// A record ring in private memory: up to 1 MiB of packets, from one lcore to one other or to itself. Pages
// that it never fills cost nothing.
class PacketQueue : Pinned {
public:
    [[nodiscard]] bool has_room(Bytes packet) { return writer_.has_room(packet.size()); }
    [[nodiscard]] bool push(Bytes packet) {
        if (!has_room(packet)) return false;
        copy_record(writer_, packet);
        writer_.flush();
        return true;
    }

    [[nodiscard]] bool empty() const { return reader_.is_drained(); }
    // As RingReader::drain. It may leave some for the next call.
    template <class Consume>
    void drain(Consume&& consume) {
        if (reader_.has_packets()) reader_.drain(consume);
    }
    size_t discard() { return reader_.discard(); }

private:
    std::unique_ptr<RingMemory> memory_ = std::make_unique_for_overwrite<RingMemory>();
    std::atomic<bool> broken_{false};
    RingWriter writer_{*memory_, nullptr, broken_, RingWriter::Stores::cached};
    RingReader reader_{*memory_, nullptr, broken_};
};

}  // namespace ipath
