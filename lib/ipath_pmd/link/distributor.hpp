#pragma once

#include "ipath/ipath_pmd/link/mesh.hpp"
#include "ipath/ipath_pmd/link/packet_queue.hpp"

// The two halves of something that relays a mesh's packets without owning any QP: a switch port, or the far
// end of a link on a DPDK device.
namespace ipath {

// Takes whatever the other end of a mesh sends.
class Collector : Pinned {
public:
    Collector(Mesh& mesh, Gate& gate);

    // In the order of Plane. Use them inside the gate.
    [[nodiscard]] std::span<Inbox, plane_count> inboxes() { return inboxes_; }

private:
    std::array<Inbox, plane_count> inboxes_;
    std::array<Subscription, plane_count> lanes_;
};

// The BTH of a packet of at least min_packet_size bytes, or null if it has none.
inline const Bth* find_bth(Bytes packet) {
    const NextHeader next = load<Lrh>(packet.data()).next();
    if (next == NextHeader::bth) [[likely]]
        return reinterpret_cast<const Bth*>(packet.data() + sizeof(Lrh));
    if (next != NextHeader::grh || packet.size() < min_packet_size + sizeof(Grh)) return nullptr;
    return reinterpret_cast<const Bth*>(packet.data() + sizeof(Lrh) + sizeof(Grh));
}

IPATH_COUNTER_NAMES(DistributorDrop, bad_header, no_such_qp, queue_stalled, mad_backlog, resolution_backlog)

// The last sender's choice: whether a packet takes the control path to the other end of a mesh, or which of
// its rings. place() and flush() are used inside the gate.
class Distributor : Pinned {
public:
    // Whether the six bytes after each packet are its CRCs, and travel with it.
    enum class Crcs : uint8_t { absent, attached };
    enum class WhenFull : uint8_t {
        wait,
        // The full ring has stalled: drop what is for it, now and until its reader is back.
        give_up,
    };

    Distributor(Mesh& mesh, Gate& gate, Crcs crcs);

    // False if it has to wait, and then nothing was done. Otherwise it was queued, or is a counted drop.
    [[nodiscard]] bool place(Bytes packet, WhenFull when_full = WhenFull::wait);
    // Ends a burst.
    void flush();

    // For the control lcore: shows a bounded number of the packets for the control path, MADs first, and
    // says whether there were any.
    bool take_control(const std::function<void(Bytes packet)>& take);

    [[nodiscard]] const Counters<DistributorDrop>& drops() const { return drops_; }

private:
    class Datagram;

    bool place_datagram(Bytes packet, const Bth* bth, Qpn qpn, WhenFull when_full);
    bool place_multicast(Bytes packet, const Datagram& datagram, WhenFull when_full);
    bool write(Outbox::Ring& ring, Bytes packet, WhenFull when_full);
    bool punt(PacketQueue& queue, Bytes packet, DistributorDrop if_full);
    bool drop(DistributorDrop reason);
    Outbox& use(Plane plane);

    std::array<Outbox, plane_count> outboxes_;
    std::array<bool, plane_count> used_{};
    size_t trailer_;
    Counters<DistributorDrop> drops_;
    // Apart, so that a flood of ARP or ND cannot crowd out the subnet manager.
    PacketQueue mads_;
    PacketQueue resolutions_;
    std::array<Subscription, plane_count> connections_;
};

}  // namespace ipath
