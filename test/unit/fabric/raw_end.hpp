#pragma once

#include "ipath/ipath_pmd/link/link.hpp"

#include "support/lab.hpp"
#include "unit/link/numbered_packets.hpp"

namespace ipath::test {

using Packet = std::vector<uint8_t>;
using Packets = std::vector<Packet>;

inline constexpr Qpn ip_qpn = qpn_at(Lane{1}, 0);

// An IPoIB datagram whose network header starts with `number`.
inline Packet tagged_packet(HeaderTemplate::Fields fields, uint16_t type, uint32_t number,
                            size_t size = 1000) {
    Packet payload(size);
    store(payload.data(), BigEndian{type});
    for (size_t at = 4; at + sizeof number <= std::min<size_t>(size, 24); at += sizeof number)
        store(&payload[at], number);
    if (is_multicast(fields.dlid)) fields.global = GlobalRoute{};
    return make_datagram(HeaderTemplate{fields}, Qkey{1}, ip_qpn, payload);
}

// A link's datagram plane, with one queue that sends and some that receive.
class RawQueues {
public:
    RawQueues(ControlLoop& loop, Link& link, size_t receivers = 1) : gate_{loop.readers()} {
        std::vector<Inbox*> inboxes;
        while (inboxes.size() < receivers)
            inboxes.push_back(inboxes_.emplace_back(std::make_unique<Inbox>(gate_)).get());
        lane_ = link.mesh().open_lane(Plane::datagram, lane_of(ip_qpn), inboxes, true);
        connection_ = link.mesh().connect(Plane::datagram, outbox_);
    }

    // False if the link is full.
    bool send(Bytes packet) {
        Outbox::Target* target = outbox_.target(Side::remote, ip_qpn);
        const bool sent = target != nullptr && push(target->rings.front(), packet);
        outbox_.flush();
        return sent;
    }

    Packets receive(size_t queue = 0, size_t most = SIZE_MAX) {
        Packets packets;
        Inbox& inbox = *inboxes_.at(queue);
        while (packets.size() < most && (inbox.poll() || !inbox.is_drained()))
            inbox.drain([&](Bytes packet) {
                packets.emplace_back(packet.begin(), packet.end());
                return packets.size() < most ? Verdict::more : Verdict::enough;
            });
        return packets;
    }

private:
    Gate gate_;
    std::vector<std::unique_ptr<Inbox>> inboxes_;
    Outbox outbox_{gate_};
    Subscription lane_;
    Subscription connection_;
};

}  // namespace ipath::test
