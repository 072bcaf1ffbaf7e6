#pragma once

#include "ipath/core/vectors.hpp"
#include "ipath/ipath_pmd/link/boxes.hpp"
#include "ipath/ipath_pmd/port/datagram_channel.hpp"

namespace ipath {

// The headers of a UD Send with no GRH, and the tag: 32 bytes, which the fast paths treat as one.
struct LocalDatagram {
    Lrh lrh;
    Bth bth;
    Deth deth;
    PayloadTag tag;
};
static_assert(sizeof(LocalDatagram) == 32);

// All that the usual packet needs of it is in its first cache line.
struct alignas(cache_line) SoftDestination final : Destination {
    // Equal for destinations that are reached through the same rings with the usual headers.
    enum class Way : uint16_t { unusual = 0xffff };

    SoftDestination(const HeaderTemplate::Fields& fields, const Deth& deth, Side side);

    Qpn qpn;
    Side side;
    Way way;
    LocalDatagram prebuilt;  // Unless the way is unusual. The length, pad count and tag are 0.
    HeaderTemplate headers;
};

IPATH_COUNTER_NAMES(DatagramSendDrop, too_long, bad_chain, no_such_qp, multicast_ring_full)

class BulkFree;

// One send queue of the software HCA's datagram channel.
class SoftDatagramSender final : public DatagramSender {
public:
    SoftDatagramSender(Gate& gate, Lane own_lane, uint16_t frame_header)
        : outbox_{gate}, own_lane_{own_lane}, frame_header_{frame_header} {}

    size_t send(Burst packets, const Departure* departures) override;

    // For control, inside a claim. With an MTU of 0 it takes nothing.
    void set_mtu(uint32_t mtu) { mtu_ = mtu; }
    Outbox& outbox() { return outbox_; }
    [[nodiscard]] const Counters<DatagramSendDrop>& drops() const { return drops_; }

private:
    template <size_t width>
    size_t write_all(Burst packets, const Departure* departures, BulkFree& sent);
    RingWriter& ring_for(Outbox::Target& target, const rte_mbuf* packet, PayloadTag tag) const;
    bool send_unusual(const rte_mbuf* packet, const Departure& departure);
    bool send_multicast(const rte_mbuf* packet, const Departure& departure, uint32_t size);
    bool write(RingWriter& ring, const rte_mbuf* packet, const Departure& departure);

    Outbox outbox_;
    Vectors vectors_;
    Lane own_lane_;
    uint16_t frame_header_;
    uint32_t mtu_ = 0;
    Counters<DatagramSendDrop> drops_;
};

}  // namespace ipath
