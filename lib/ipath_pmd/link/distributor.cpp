#include "ipath/ipath_pmd/link/distributor.hpp"

#include <algorithm>

#include "ipath/inet/steering.hpp"

namespace ipath {

Collector::Collector(Mesh& mesh, Gate& gate) : inboxes_{Inbox{gate}, Inbox{gate}, Inbox{gate}} {
    for (size_t plane = 0; plane < plane_count; ++plane)
        lanes_[plane] = mesh.open_lane(Plane(plane), Lane::any, {&inboxes_[plane]});
}

// A UD packet's payload, read as IPoIB's: an EtherType, two reserved bytes and the network header.
class Distributor::Datagram {
public:
    Datagram(Bytes packet, const Bth* bth, Qpn qpn) : qpn_{qpn} {
        constexpr size_t tag_size = 4;
        const size_t tag = size_t(reinterpret_cast<const uint8_t*>(bth + 1) - packet.data()) + sizeof(Deth) +
                           (bth->opcode == Opcode::ud_send_only_immediate ? sizeof(Immediate) : 0);
        if (packet.size() < tag + tag_size) return;
        type_ = load<BigEndian<inet::EtherType>>(&packet[tag]).get();
        network_ = packet.subspan(tag + tag_size);
    }

    // Null for the control path.
    [[nodiscard]] Outbox::Ring* ring_in(Outbox::Target& target) const {
        if (!target.carries_ip) return &target.ring_of(qpn_);
        if (inet::is_address_resolution(type_, network_)) [[unlikely]]
            return nullptr;
        if (target.rings.size() == 1) return target.rings.data();
        return &target.rings[inet::queue_for(inet::flow_hash(type_, network_), target.rings.size())];
    }

private:
    Qpn qpn_;
    inet::EtherType type_{};
    Bytes network_;
};

Distributor::Distributor(Mesh& mesh, Gate& gate, Crcs crcs)
    : outboxes_{Outbox{gate}, Outbox{gate}, Outbox{gate}}, trailer_{crcs == Crcs::attached ? crcs_size : 0} {
    for (size_t plane = 0; plane < plane_count; ++plane)
        connections_[plane] = mesh.connect(Plane(plane), outboxes_[plane]);
}

inline Outbox& Distributor::use(Plane plane) {
    used_[raw(plane)] = true;
    return outboxes_[raw(plane)];
}

inline bool Distributor::write(Outbox::Ring& ring, Bytes packet, WhenFull when_full) {
    // A stalled ring may have a little room left, which is no sign of its reader.
    if (!ring.has_room(ring.stalled ? max_packet_size : packet.size())) [[unlikely]] {
        ring.stalled |= when_full == WhenFull::give_up;
        return ring.stalled && drop(DistributorDrop::queue_stalled);
    }
    ring.stalled = false;
    copy_record(ring, packet, trailer_);
    return true;
}

inline bool Distributor::place_datagram(Bytes packet, const Bth* bth, Qpn qpn, WhenFull when_full) {
    if (qpn <= Qpn::gsi) [[unlikely]]
        return punt(mads_, packet, DistributorDrop::mad_backlog);
    const Datagram datagram{packet, bth, qpn};
    if (qpn == Qpn::multicast) [[unlikely]]
        return place_multicast(packet, datagram, when_full);
    Outbox::Target* target = use(Plane::datagram).target(Side::remote, qpn);
    if (target == nullptr) [[unlikely]]
        return drop(DistributorDrop::no_such_qp);
    Outbox::Ring* ring = datagram.ring_in(*target);
    return ring != nullptr ? write(*ring, packet, when_full)
                           : punt(resolutions_, packet, DistributorDrop::resolution_backlog);
}

bool Distributor::place(Bytes packet, WhenFull when_full) {
    const Bth* bth = find_bth(packet);
    if (bth == nullptr) [[unlikely]]
        return drop(DistributorDrop::bad_header);
    const Plane plane = plane_of(bth->opcode);
    const Qpn qpn = bth->dest_qp.get();
    if (plane == Plane::datagram) return place_datagram(packet, bth, qpn, when_full);
    Outbox::Target* target = use(plane).target(Side::remote, qpn);
    return target != nullptr ? write(target->ring_of(qpn), packet, when_full)
                             : drop(DistributorDrop::no_such_qp);
}

[[gnu::noinline]] bool Distributor::place_multicast(Bytes packet, const Datagram& datagram,
                                                    WhenFull when_full) {
    const auto targets = use(Plane::datagram).targets(Side::remote);
    const auto must_wait = [&](Outbox::Target& target) {
        Outbox::Ring* ring = datagram.ring_in(target);
        return ring != nullptr && !ring->stalled && !ring->has_room(packet.size());
    };
    if (when_full == WhenFull::wait && std::ranges::any_of(targets, must_wait)) return false;

    bool for_control = false;  // One copy there serves every lane.
    for (Outbox::Target& target : targets) {
        if (Outbox::Ring* ring = datagram.ring_in(target)) {
            write(*ring, packet, WhenFull::give_up);
        } else {
            for_control = true;
        }
    }
    return !for_control || punt(resolutions_, packet, DistributorDrop::resolution_backlog);
}

[[gnu::cold]] bool Distributor::punt(PacketQueue& queue, Bytes packet, DistributorDrop if_full) {
    return queue.push(packet, trailer_) || drop(if_full);
}

[[gnu::cold]] bool Distributor::drop(DistributorDrop reason) {
    drops_.add(reason);
    return true;
}

void Distributor::flush() {
    for (size_t plane = 0; plane < plane_count; ++plane)
        if (std::exchange(used_[plane], false)) outboxes_[plane].flush();
}

bool Distributor::take_control(const std::function<void(Bytes)>& take) {
    constexpr unsigned most_per_turn = 128;
    const bool found = !mads_.empty() || !resolutions_.empty();
    for (PacketQueue* queue : {&mads_, &resolutions_})
        queue->drain([&, left = most_per_turn](Bytes packet) mutable {
            take({packet.data(), packet.size() + trailer_});
            return --left > 0 ? Verdict::more : Verdict::enough;
        });
    return found;
}

}  // namespace ipath
