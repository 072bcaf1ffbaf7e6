#pragma once

#include "ipath/inet/steering.hpp"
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

// A packet of at least min_packet_size bytes from its BTH on, or nothing if it has none.
inline Bytes transport_of(Bytes packet) {
    const NextHeader next = load<Lrh>(packet.data()).next();
    if (next == NextHeader::bth) [[likely]]
        return packet.subspan(sizeof(Lrh));
    if (next != NextHeader::grh || packet.size() < min_packet_size + sizeof(Grh)) return {};
    return packet.subspan(sizeof(Lrh) + sizeof(Grh));
}

inline const Bth* find_bth(Bytes packet) { return reinterpret_cast<const Bth*>(transport_of(packet).data()); }

inline Qpn destination_in(Bytes transport) {
    return Qpn{__builtin_bswap32(load<uint32_t>(&transport[offsetof(Bth, congestion)])) & 0xff'ffff};
}

IPATH_COUNTER_NAMES(DistributorDrop, bad_header, no_such_qp, queue_stalled, mad_backlog, resolution_backlog)

// The last sender's choice: whether a packet takes the control path to the other end of a mesh, or which of
// its rings. place(), way_for() and flush() are used inside the gate.
class Distributor : Pinned {
public:
    enum class WhenFull : uint8_t {
        wait,
        // The full ring has stalled: drop what is for it, now and until its reader is back.
        give_up,
    };

    // Where a packet goes. It leads nowhere for a multicast, a MAD or an unknown QP. It holds until flush().
    struct Way {
        static Way of_datagram(Outbox::Target& target, Qpn qpn) {
            return target.carries_ip ? Way{.by_payload = &target} : Way{&target.ring_of(qpn)};
        }

        // Null for ARP and ND too. A payload is read as IPoIB's: an EtherType, two reserved bytes and the
        // network header.
        [[nodiscard]] Outbox::Ring* ring_for(Bytes transport) const {
            if (by_payload == nullptr) return ring;
            auto& rings = by_payload->rings;
            constexpr size_t tag_size = 4;
            const size_t tag =
                sizeof(Bth) + sizeof(Deth) +
                (Opcode{transport[0]} == Opcode::ud_send_only_immediate ? sizeof(Immediate) : 0);
            if (transport.size() < tag + tag_size) [[unlikely]]
                return rings.data();
            const auto type = load<BigEndian<inet::EtherType>>(&transport[tag]).get();
            const Bytes network = transport.subspan(tag + tag_size);
            if (inet::is_address_resolution(type, network)) [[unlikely]]
                return nullptr;
            if (rings.size() == 1) return rings.data();
            return &rings[inet::queue_for(inet::flow_hash(type, network), rings.size())];
        }

        // For a caller that writes the packet itself, whose `size` bytes end with `transport`: the record to
        // fill, or null if it has to be placed.
        [[nodiscard]] uint8_t* reserve(Bytes transport, uint32_t size) const {
            Outbox::Ring* to = ring_for(transport);
            return to != nullptr && !to->stalled ? to->push(size) : nullptr;
        }

        Outbox::Ring* ring = nullptr;
        Outbox::Target* by_payload = nullptr;
    };

    Distributor(Mesh& mesh, Gate& gate);

    // False if it has to wait, and then nothing was done. Otherwise it was queued, or is a counted drop.
    [[nodiscard]] bool place(Bytes packet, WhenFull when_full = WhenFull::wait);
    // Packets whose BTHs start with the same eight bytes have the same way.
    [[nodiscard]] Way way_for(Bytes transport) {
        const Plane plane = plane_of(Opcode{transport[0]});
        const Qpn qpn = destination_in(transport);
        Outbox::Target* target = use(plane).target(Side::remote, qpn);
        if (target == nullptr || (plane == Plane::datagram && (qpn <= Qpn::gsi || qpn == Qpn::multicast)))
            [[unlikely]]
            return {};
        return plane == Plane::datagram ? Way::of_datagram(*target, qpn) : Way{&target->ring_of(qpn)};
    }
    // Ends a burst.
    void flush();

    // For the control lcore: shows a bounded number of the packets for the control path, MADs first, and
    // says whether there were any.
    bool take_control(const std::function<void(Bytes packet)>& take);

    [[nodiscard]] const Counters<DistributorDrop>& drops() const { return drops_; }

private:
    Outbox& use(Plane plane) {
        used_[raw(plane)] = true;
        return outboxes_[raw(plane)];
    }

    bool place_unusual(Bytes packet, Bytes transport, WhenFull when_full);
    bool place_multicast(Bytes packet, Bytes transport, WhenFull when_full);
    bool write(Outbox::Ring& ring, Bytes packet, WhenFull when_full);
    bool punt(PacketQueue& queue, Bytes packet, DistributorDrop if_full);
    bool drop(DistributorDrop reason);

    std::array<Outbox, plane_count> outboxes_;
    std::array<bool, plane_count> used_{};
    Counters<DistributorDrop> drops_;
    // Apart, so that a flood of ARP or ND cannot crowd out the subnet manager.
    PacketQueue mads_;
    PacketQueue resolutions_;
    std::array<Subscription, plane_count> connections_;
};

}  // namespace ipath
