#pragma once

#include "ipath/ipath_pmd/link/link.hpp"

#include "forgery.hpp"
#include "target.hpp"
#include "unit/link/numbered_packets.hpp"

namespace ipath::fuzz {

// Writes a port's data rings, and reads what is sent to its own QPN. These are the loopback rings, which the
// queues read as they do any, and which cost no memory until they are used.
class LocalPeer : Pinned {
public:
    LocalPeer(ControlLoop& loop, Link& link) : gate_{loop.readers()}, lane_{link.mesh().reserve_lane()} {
        for (size_t plane = 0; plane < plane_count; ++plane) {
            wiring_.push_back(link.mesh().open_lane(Plane(plane), lane_.lane, {&inboxes_[plane]}));
            wiring_.push_back(link.mesh().connect(Plane(plane), outboxes_[plane]));
        }
    }

    [[nodiscard]] Qpn qpn() const { return qpn_at(lane_.lane, 0); }

    // To the queue that has `qpn`, whatever the packet says. False if that has no such plane, or is full.
    bool send(Plane plane, Qpn qpn, const Buffer& packet) {
        Outbox& outbox = outboxes_[raw(plane)];
        Outbox::Target* target = outbox.target(Side::local, qpn);
        const bool sent = target != nullptr && test::push(target->rings.front(), sealed(packet));
        outbox.flush();
        sent_ += size_t{sent};
        return sent;
    }
    size_t take_sent_count() { return std::exchange(sent_, 0); }

    // All that a port sends is well formed.
    void receive(const std::function<void(const PacketView&)>& take) {
        for (Inbox& inbox : inboxes_)
            while (inbox.poll() || !inbox.is_drained())
                inbox.drain([&](Bytes packet) { return take(parse_packet(packet).value()), Verdict::more; });
    }

private:
    size_t sent_ = 0;
    Gate gate_;
    Mesh::Reservation lane_;
    std::array<Inbox, plane_count> inboxes_{Inbox{gate_}, Inbox{gate_}, Inbox{gate_}};
    std::array<Outbox, plane_count> outboxes_{Outbox{gate_}, Outbox{gate_}, Outbox{gate_}};
    std::vector<Subscription> wiring_;
};

}  // namespace ipath::fuzz
