#pragma once

#include <algorithm>
#include <vector>

#include "ipath/core/gate.hpp"
#include "ipath/ipath_pmd/link/record_ring.hpp"

// A queue's ends of the rings: the Inbox that it reads and the Outbox that it writes. The queue uses them
// inside its gate, and the Mesh claims that gate to change them.
namespace ipath {

// Packets that could wait on one another never share a ring.
enum class Plane : uint8_t { datagram, request, response };
inline constexpr size_t plane_count = 3;

constexpr Plane plane_of(Opcode opcode) {
    if (service_of(opcode) == Service::ud) return Plane::datagram;
    return is_response(opcode) ? Plane::response : Plane::request;
}

// The top seven bits of a software QPN name its lane: the inboxes, one set for each plane, that its packets
// go to. So the last sender can pick the ring without knowing the receiver's QPs. Lane 0 has QP0 and QP1,
// which use the control path. A switch or a cable opens `any`, which takes every QPN.
enum class Lane : uint8_t { management = 0, any = 127 };
inline constexpr size_t lane_count = 128;
inline constexpr uint32_t qps_per_lane = 1U << 17;

constexpr Lane lane_of(Qpn qpn) { return Lane(raw(qpn) / qps_per_lane % lane_count); }
constexpr uint32_t index_in_lane(Qpn qpn) { return raw(qpn) % qps_per_lane; }
constexpr Qpn qpn_at(Lane lane, uint32_t index) { return Qpn(raw(lane) * qps_per_lane + index); }

// For a link that has to move packets between the rings and a device. Any lcore may call, and none waits.
class Pump : Pinned {
public:
    virtual ~Pump() = default;
    virtual void receive() = 0;
    virtual void transmit() = 0;
};

class alignas(cache_line) Inbox : Pinned {
public:
    explicit Inbox(Gate& gate) : gate_{gate} {}

    // Begins a burst: whether drain() has anything to show.
    [[nodiscard]] bool poll() {
        if (pump_ != nullptr) pump_->receive();
        bool found = false;
        for (Source& source : sources_) found |= source.ring.has_packets();
        return found;
    }

    // Calls `Verdict consume(Bytes packet)` as RingReader::drain does. Rings take turns to go first.
    template <class Consume>
    void drain(Consume&& consume) {
        const size_t count = sources_.size();
        for (size_t left = count; left > 0; --left) {
            next_ = next_ + 1 < count ? next_ + 1 : 0;
            if (sources_[next_].ring.drain(consume) == Verdict::enough) return;
        }
    }

    // Whether nothing is left. poll() can say no a moment sooner, while it rests.
    [[nodiscard]] bool is_drained() const {
        return std::all_of(sources_.begin(), sources_.end(),
                           [](const Source& source) { return source.ring.is_drained(); });
    }

private:
    friend class Mesh;
    struct alignas(cache_line) Source {
        RingReader ring;
        uint64_t bundle;
    };

    Gate& gate_;
    Pump* pump_ = nullptr;
    std::vector<Source> sources_;
    size_t next_ = 0;
};

// Whether a packet crosses the link, or loops back to a QP of the same port.
enum class Side : uint8_t { remote, local };

class alignas(cache_line) Outbox : Pinned {
public:
    struct alignas(cache_line) Ring : RingWriter {
        using RingWriter::RingWriter;
        bool stalled = false;  // A Distributor has stopped waiting for its reader.
    };

    // The rings to one lane: one for each of its queues.
    struct Target {
        Lane lane;
        // Its datagrams are IPoIB's: spread them by flow, and give ARP and ND to the control path.
        bool carries_ip;
        std::vector<Ring> rings;
        uint64_t bundle;

        // For a lane that does not carry IP.
        Ring& ring_of(Qpn qpn) { return rings[rings.size() == 1 ? 0 : index_in_lane(qpn) % rings.size()]; }
    };

    explicit Outbox(Gate& gate) : gate_{gate} {}

    // Null if nothing there has this QPN.
    [[nodiscard]] Target* target(Side side, Qpn qpn) const { return by_lane_[raw(side)][raw(lane_of(qpn))]; }
    // Where a multicast goes: each of these gets a copy.
    [[nodiscard]] std::span<Target> targets(Side side) { return targets_[raw(side)]; }
    // Whether the link is up. While it is not, hold packets back instead of dropping them.
    [[nodiscard]] bool has_peer() const { return has_peer_; }

    // Ends a burst.
    void flush() {
        for (auto& targets : targets_)
            for (Target& target : targets)
                for (Ring& ring : target.rings) ring.flush();
        if (pump_ != nullptr) pump_->transmit();
    }

private:
    friend class Mesh;
    void index(Side side);

    Gate& gate_;
    Pump* pump_ = nullptr;
    bool has_peer_ = false;
    std::array<std::vector<Target>, 2> targets_;
    std::array<std::array<Target*, lane_count>, 2> by_lane_{};
};

}  // namespace ipath
