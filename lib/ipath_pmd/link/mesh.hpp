#pragma once

#include <bitset>
#include <map>

#include "ipath/core/control_loop.hpp"
#include "ipath/ipath_pmd/link/boxes.hpp"
#include "ipath/ipath_pmd/link/ring_bundle.hpp"

namespace ipath {

// What the meshes at the two ends of a link tell each other, in order.
struct MeshMessage {
    enum class Kind : uint8_t { lane_opened, lane_closed, bundle_made, bundle_ended };

    Kind kind;
    Plane plane;
    Lane lane;
    uint8_t carries_ip;
    uint32_t queues;
    uint64_t opening;  // Tells this opening of a lane from earlier ones.
    uint64_t bundle;
};

// One end's share of a link's rings. It gives every outbox a ring to every inbox of its plane, at the other
// end and (for loopback) at this one, and keeps that so as queues and peers come and go, without disturbing
// the rings that stay. It belongs to the control lcore.
class Mesh : Pinned {
public:
    static constexpr uint32_t max_queues = 64;

    // `memfd` comes with bundle_made. It must not call back into this mesh: defer that with a Timer.
    using Tell = std::function<void(const MeshMessage&, FileDescriptor memfd)>;
    // The peer broke the rules, or rings for it could not be made: reset the link.
    using Failed = std::function<void(const std::string& cause)>;

    Mesh(ControlLoop& loop, Failed failed);

    // For the port's users.

    struct Reservation {
        Lane lane;
        Subscription held;
    };
    // The lowest free lane, so that a restarted program has the same QPNs.
    Reservation reserve_lane();
    // Lane::any needs no reservation, and gets no loopback. Inboxes and outboxes outlive the result.
    Subscription open_lane(Plane plane, Lane lane, std::vector<Inbox*> queues, bool carries_ip = false);
    Subscription connect(Plane plane, Outbox& outbox);

    // For the link.

    // Set before any user comes.
    void set_pump(Pump* pump) { pump_ = pump; }
    void set_pace(RingReader::Pace pace) { pace_ = pace; }
    void attach_peer(Tell tell, Inspector* inspector);
    void detach_peer();
    void hear(const MeshMessage& message, const FileDescriptor& memfd);

    void report(Tally& tally) const { tally["rx_drop_unread_at_close"] += unread_; }

private:
    using LaneKey = std::pair<Plane, Lane>;
    struct LocalLane {
        MeshMessage announcement;
        std::vector<Inbox*> queues;
    };
    struct Outgoing {
        Outbox* outbox;
        Side side;
        LaneKey key;
        std::shared_ptr<RingBundle> memory;
    };
    struct Incoming {
        LaneKey key;
        std::shared_ptr<RingBundle> memory;
        std::optional<uint64_t> peer_bundle;
        std::optional<Instant> ended;  // Its writer has gone, and it stays only until it has been read.
    };

    void close_lane(LaneKey key);
    void disconnect(Outbox& outbox);
    void wire(Outbox& outbox, Side side, const MeshMessage& lane);
    template <class Doomed>
    void unwire(Doomed doomed);
    void read_from(uint64_t bundle, Incoming incoming, Inspector* inspector);
    void stop_reading(uint64_t bundle);
    void end_bundle(Incoming& incoming);
    void reap();
    void apply(const MeshMessage& message, const FileDescriptor& memfd);
    void set_has_peer(Outbox& outbox) const;
    void tell(const MeshMessage& message, FileDescriptor memfd = {}) const;

    ControlLoop& loop_;
    Failed failed_;
    Tell tell_;
    Pump* pump_ = nullptr;
    RingReader::Pace pace_ = RingReader::Pace::resting;
    Inspector* inspector_ = nullptr;
    std::bitset<lane_count> reserved_;
    std::map<LaneKey, LocalLane> lanes_;
    std::map<LaneKey, MeshMessage> peer_lanes_;
    std::map<Outbox*, Plane> outboxes_;
    std::map<uint64_t, Outgoing> outgoing_;
    std::map<uint64_t, Incoming> incoming_;
    uint64_t serial_ = 0;
    uint64_t unread_ = 0;
    std::atomic<bool> broken_{false};
    Timer reaper_;
    Subscription watchdog_;
};

}  // namespace ipath
