#include "ipath/ipath_pmd/link/distributor.hpp"

#include <algorithm>

namespace ipath {

Collector::Collector(Mesh& mesh, Gate& gate) : inboxes_{Inbox{gate}, Inbox{gate}, Inbox{gate}} {
    for (size_t plane = 0; plane < plane_count; ++plane)
        lanes_[plane] = mesh.open_lane(Plane(plane), Lane::any, {&inboxes_[plane]});
}

Distributor::Distributor(Mesh& mesh, Gate& gate) : outboxes_{Outbox{gate}, Outbox{gate}, Outbox{gate}} {
    for (size_t plane = 0; plane < plane_count; ++plane)
        connections_[plane] = mesh.connect(Plane(plane), outboxes_[plane]);
}

inline bool Distributor::write(Outbox::Ring& ring, Bytes packet, WhenFull when_full) {
    // A stalled ring may have a little room left, which is no sign of its reader.
    if (!ring.has_room(ring.stalled ? max_packet_size : packet.size())) [[unlikely]] {
        ring.stalled |= when_full == WhenFull::give_up;
        return ring.stalled && drop(DistributorDrop::queue_stalled);
    }
    ring.stalled = false;
    copy_record(ring, packet);
    return true;
}

bool Distributor::place(Bytes packet, WhenFull when_full) {
    const Bytes transport = transport_of(packet);
    if (transport.empty()) [[unlikely]]
        return drop(DistributorDrop::bad_header);
    Outbox::Ring* ring = way_for(transport).ring_for(transport);
    return ring != nullptr ? write(*ring, packet, when_full) : place_unusual(packet, transport, when_full);
}

[[gnu::noinline]] bool Distributor::place_unusual(Bytes packet, Bytes transport, WhenFull when_full) {
    const Qpn qpn = destination_in(transport);
    if (plane_of(Opcode{transport[0]}) == Plane::datagram) {
        if (qpn <= Qpn::gsi) return punt(mads_, packet, DistributorDrop::mad_backlog);
        if (qpn == Qpn::multicast) return place_multicast(packet, transport, when_full);
        if (use(Plane::datagram).target(Side::remote, qpn) != nullptr)
            return punt(resolutions_, packet, DistributorDrop::resolution_backlog);
    }
    return drop(DistributorDrop::no_such_qp);
}

bool Distributor::place_multicast(Bytes packet, Bytes transport, WhenFull when_full) {
    const auto targets = use(Plane::datagram).targets(Side::remote);
    const auto must_wait = [&](Outbox::Target& target) {
        Outbox::Ring* ring = Way::of_datagram(target, Qpn::multicast).ring_for(transport);
        return ring != nullptr && !ring->stalled && !ring->has_room(packet.size());
    };
    if (when_full == WhenFull::wait && std::ranges::any_of(targets, must_wait)) return false;

    bool for_control = false;  // One copy there serves every lane.
    for (Outbox::Target& target : targets) {
        if (Outbox::Ring* ring = Way::of_datagram(target, Qpn::multicast).ring_for(transport)) {
            write(*ring, packet, WhenFull::give_up);
        } else {
            for_control = true;
        }
    }
    return !for_control || punt(resolutions_, packet, DistributorDrop::resolution_backlog);
}

[[gnu::cold]] bool Distributor::punt(PacketQueue& queue, Bytes packet, DistributorDrop if_full) {
    return queue.push(packet) || drop(if_full);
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
            take(packet);
            return --left > 0 ? Verdict::more : Verdict::enough;
        });
    return found;
}

}  // namespace ipath
