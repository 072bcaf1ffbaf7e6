#pragma once

#include "ipath/ipath_pmd/link/distributor.hpp"
#include "ipath/ipath_pmd/link/packet_copy.hpp"

namespace ipath {

IPATH_COUNTER_NAMES(DepartureCounter, tx_drop_too_long, tx_waited_for_mbufs)

// The packets that wait for a DPDK port: control's, and then those in the rings of a mesh.
class Departures : Pinned {
public:
    // Each mbuf of `pool` holds a whole frame. A packet longer than `longest` is a counted drop.
    Departures(Mesh& mesh, Gate& gate, rte_mempool* pool, size_t longest)
        : collector_{mesh, gate}, supply_{pool, RTE_MBUF_PORT_INVALID}, longest_{longest} {}

    // For control. False if too many are waiting.
    [[nodiscard]] bool add_control(Bytes packet) { return control_.push(packet); }
    void report(Tally& tally) const { counters_.report(tally); }

    // Inside the gate.

    // Whether collect() has anything to show.
    [[nodiscard]] bool poll() {
        bool found = !control_.empty();
        for (Inbox& inbox : collector_.inboxes()) found |= inbox.poll();
        return found;
    }

    // Calls `wrap(Bytes packet, allocate)` for each of a burst of packets, and returns the front of `room`
    // with their frames. Unless it drops the packet, that calls `allocate(size)` once and writes the frame
    // there.
    template <size_t width, class Wrap>
    Burst collect(Burst room, Wrap wrap) {
        const MbufSupply supply = supply_;
        const Burst mbufs = supply.take(room);
        if (mbufs.empty()) return counters_.add(DepartureCounter::tx_waited_for_mbufs), mbufs;

        size_t count = 0;
        const auto allocate = [&](uint32_t size) { return supply.arm<width>(mbufs[count++], size); };
        const auto consume = [&](Bytes packet, Followers& followers) {
            if (packet.size() > longest_) [[unlikely]]
                return counters_.add(DepartureCounter::tx_drop_too_long), Verdict::more;
            const uint8_t* record = packet.data();
            const auto is_as_long = [words = length_field_of(record)](const uint8_t* next) {
                return length_field_of(next) == words;
            };
            do {
                wrap(Bytes{record, packet.size()}, allocate);
                if (count == mbufs.size()) return Verdict::enough;
            } while (followers.take(record, is_as_long));
            return Verdict::more;
        };

        control_.drain(consume);
        first_plane_ = (first_plane_ + 1) % plane_count;
        for (size_t turn = 0; turn < plane_count && count < mbufs.size(); ++turn)
            collector_.inboxes()[(first_plane_ + turn) % plane_count].drain(consume);
        supply.give_back(mbufs.subspan(count));
        return mbufs.first(count);
    }

private:
    Collector collector_;
    PacketQueue control_;
    MbufSupply supply_;
    size_t longest_;
    size_t first_plane_ = 0;
    Counters<DepartureCounter> counters_;
};

}  // namespace ipath
