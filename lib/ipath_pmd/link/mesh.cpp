#include "ipath/ipath_pmd/link/mesh.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <sys/mman.h>

#include "ipath/core/error.hpp"

namespace ipath {
namespace {

// Across the link, each way. The peer chooses how many there are, so only the first get their memory at once.
constexpr size_t max_rings = 4096;
constexpr size_t max_populated_rings = 256;
// How long a queue has to read what a departed writer left.
constexpr Duration reading_grace = 2s;
constexpr Duration reap_interval = 50ms;

// For `count` more rings, beside those of `bundles` that cross the link. Throws a SetupError.
RingBundle::Pages pages_for(size_t count, const auto& bundles, const auto& crosses) {
    for (const auto& [number, bundle] : bundles)
        if (crosses(bundle)) count += bundle.memory->rings().size();
    if (count > max_rings)
        throw SetupError{fmt::format("the link would need over {} rings one way", max_rings),
                         "use fewer queues or interfaces at its ends", ENOSPC};
    return count <= max_populated_rings ? RingBundle::Pages::huge_if_any : RingBundle::Pages::on_demand;
}

}  // namespace

void Outbox::index(Side side) {
    auto& targets = targets_[raw(side)];
    const auto any = std::ranges::find(targets, Lane::any, &Target::lane);
    by_lane_[raw(side)].fill(any == targets.end() ? nullptr : &*any);
    for (Target& target : targets) by_lane_[raw(side)][raw(target.lane)] = &target;
}

Mesh::Mesh(ControlLoop& loop, Failed failed)
    : loop_{loop}, failed_{std::move(failed)}, reaper_{loop, [this] { reap(); }} {}

Mesh::Reservation Mesh::reserve_lane() {
    for (size_t lane = raw(Lane::management) + 1; lane < raw(Lane::any); ++lane) {
        if (reserved_[lane]) continue;
        reserved_[lane] = true;
        return {Lane(lane), Subscription{[this, lane] { reserved_[lane] = false; }}};
    }
    throw SetupError{fmt::format("the port's {} lanes are all in use", lane_count - 2),
                     "use fewer interfaces or queues on one port", ENOSPC};
}

Subscription Mesh::open_lane(Plane plane, Lane lane, std::vector<Inbox*> queues, bool carries_ip) {
    if (queues.empty() || queues.size() > max_queues)
        throw SetupError{fmt::format("{} receive queues", queues.size()),
                         fmt::format("use 1 to {}", max_queues)};
    for (Inbox* inbox : queues) inbox->pump_ = pump_;
    const LaneKey key{plane, lane};
    const MeshMessage announcement{.kind = MeshMessage::Kind::lane_opened,
                                   .plane = plane,
                                   .lane = lane,
                                   .carries_ip = uint8_t(carries_ip),
                                   .queues = uint32_t(queues.size()),
                                   .opening = ++serial_};
    lanes_.emplace(key, LocalLane{announcement, std::move(queues)});
    Subscription opened{[this, key] { close_lane(key); }};
    tell(announcement);
    for (const auto& [outbox, its_plane] : outboxes_)
        if (its_plane == plane) wire(*outbox, Side::local, announcement);
    return opened;
}

void Mesh::close_lane(LaneKey key) {
    unwire([&](const Outgoing& outgoing) { return outgoing.side == Side::local && outgoing.key == key; });
    for (auto next = incoming_.begin(); next != incoming_.end();)
        if (const auto entry = next++; entry->second.key == key) stop_reading(entry->first);
    lanes_.erase(key);
    tell({.kind = MeshMessage::Kind::lane_closed, .plane = key.first, .lane = key.second});
}

Subscription Mesh::connect(Plane plane, Outbox& outbox) {
    outbox.pump_ = pump_;
    outboxes_.emplace(&outbox, plane);
    Subscription connected{[this, &outbox] { disconnect(outbox); }};
    for (const auto& [key, lane] : lanes_)
        if (key.first == plane) wire(outbox, Side::local, lane.announcement);
    for (const auto& [key, lane] : peer_lanes_)
        if (key.first == plane) wire(outbox, Side::remote, lane);
    set_has_peer(outbox);
    return connected;
}

void Mesh::disconnect(Outbox& outbox) {
    unwire([&](const Outgoing& outgoing) { return outgoing.outbox == &outbox; });
    outboxes_.erase(&outbox);
}

void Mesh::wire(Outbox& outbox, Side side, const MeshMessage& lane) {
    const bool local = side == Side::local;
    if (local && lane.lane == Lane::any) return;

    const auto crosses = [](const Outgoing& other) { return other.side == Side::remote; };
    FileDescriptor memfd;
    const auto memory = RingBundle::create(
        lane.queues, local ? RingBundle::Pages::on_demand : pages_for(lane.queues, outgoing_, crosses),
        memfd);
    const LaneKey key{lane.plane, lane.lane};
    Outbox::Target target{.lane = lane.lane, .carries_ip = lane.carries_ip != 0, .bundle = ++serial_};
    for (RingMemory& ring : memory->rings())
        target.rings.emplace_back(ring, local ? nullptr : inspector_, broken_);
    outgoing_.emplace(target.bundle, Outgoing{&outbox, side, key, memory});

    if (local) {
        read_from(target.bundle, {key, memory}, nullptr);
    } else {
        MeshMessage made = lane;
        made.kind = MeshMessage::Kind::bundle_made;
        made.bundle = target.bundle;
        tell(made, std::move(memfd));
    }
    const Gate::Claim claim{outbox.gate_};
    outbox.targets_[raw(side)].push_back(std::move(target));
    outbox.index(side);
}

template <class Doomed>
void Mesh::unwire(Doomed doomed) {
    std::erase_if(outgoing_, [&](const auto& entry) {
        const uint64_t bundle = entry.first;
        const Outgoing& outgoing = entry.second;
        if (!doomed(outgoing)) return false;
        const Gate::Claim claim{outgoing.outbox->gate_};
        std::erase_if(outgoing.outbox->targets_[raw(outgoing.side)],
                      [&](const Outbox::Target& target) { return target.bundle == bundle; });
        outgoing.outbox->index(outgoing.side);
        if (outgoing.side == Side::local) {
            end_bundle(incoming_.at(bundle));
        } else {
            tell({.kind = MeshMessage::Kind::bundle_ended, .bundle = bundle});
        }
        return true;
    });
}

void Mesh::read_from(uint64_t bundle, Incoming incoming, Inspector* inspector) {
    RingMemory* ring = incoming.memory->rings().data();
    for (Inbox* inbox : lanes_.at(incoming.key).queues) {
        const Gate::Claim claim{inbox->gate_};
        inbox->sources_.push_back({RingReader{*ring++, inspector, broken_, pace_}, bundle});
    }
    incoming_.emplace(bundle, std::move(incoming));
}

void Mesh::stop_reading(uint64_t bundle) {
    for (Inbox* inbox : lanes_.at(incoming_.at(bundle).key).queues) {
        const Gate::Claim claim{inbox->gate_};
        const auto source = std::ranges::find(inbox->sources_, bundle, &Inbox::Source::bundle);
        unread_ += source->ring.discard();
        inbox->sources_.erase(source);
    }
    incoming_.erase(bundle);
}

void Mesh::end_bundle(Incoming& incoming) {
    incoming.peer_bundle.reset();
    incoming.ended = loop_.now();
    if (!reaper_.pending()) reaper_.start(reap_interval);
}

void Mesh::reap() {
    for (auto next = incoming_.begin(); next != incoming_.end();) {
        const uint64_t bundle = next->first;
        const Incoming& incoming = next++->second;
        if (!incoming.ended) continue;
        const auto has_read_it = [&](Inbox* inbox) {
            const Gate::Claim claim{inbox->gate_};
            return std::ranges::find(inbox->sources_, bundle, &Inbox::Source::bundle)->ring.is_drained();
        };
        if (loop_.now() - *incoming.ended >= reading_grace ||
            std::ranges::all_of(lanes_.at(incoming.key).queues, has_read_it)) {
            stop_reading(bundle);
        } else {
            reaper_.start(reap_interval);
        }
    }
}

void Mesh::attach_peer(Tell tell, Inspector* inspector) {
    tell_ = std::move(tell);
    inspector_ = inspector;
    broken_ = false;
    watchdog_ = loop_.poll([this] {
        if (broken_.load(std::memory_order_relaxed) && broken_.exchange(false)) failed_("a ring is corrupt");
        return false;
    });
    for (const auto& [key, lane] : lanes_) tell_(lane.announcement, {});
    for (const auto& [outbox, plane] : outboxes_) set_has_peer(*outbox);
}

void Mesh::detach_peer() {
    tell_ = nullptr;
    watchdog_.reset();
    for (const auto& [outbox, plane] : outboxes_) set_has_peer(*outbox);
    unwire([](const Outgoing& outgoing) { return outgoing.side == Side::remote; });
    peer_lanes_.clear();
    for (auto& [bundle, incoming] : incoming_)
        if (incoming.peer_bundle) end_bundle(incoming);
}

void Mesh::hear(const MeshMessage& message, const FileDescriptor& memfd) {
    try {
        apply(message, memfd);
    } catch (const SetupError& error) {
        failed_(error.what());
    }
}

void Mesh::apply(const MeshMessage& message, const FileDescriptor& memfd) {
    if (raw(message.plane) >= plane_count || raw(message.lane) >= lane_count)
        throw SetupError{"the peer named a lane that cannot exist"};
    const LaneKey key{message.plane, message.lane};

    switch (message.kind) {
    case MeshMessage::Kind::lane_opened:
        if (message.queues == 0 || message.queues > max_queues || !peer_lanes_.emplace(key, message).second)
            throw SetupError{"the peer opened a lane twice, or with a bad number of queues"};
        for (const auto& [outbox, plane] : outboxes_)
            if (plane == message.plane) wire(*outbox, Side::remote, message);
        return;
    case MeshMessage::Kind::lane_closed:
        unwire(
            [&](const Outgoing& outgoing) { return outgoing.side == Side::remote && outgoing.key == key; });
        peer_lanes_.erase(key);
        return;
    case MeshMessage::Kind::bundle_made:
        // It may have crossed our lane_closed.
        if (const auto lane = lanes_.find(key);
            lane != lanes_.end() && lane->second.announcement.opening == message.opening) {
            const size_t count = lane->second.queues.size();
            const auto pages = pages_for(
                count, incoming_, [](const Incoming& other) { return other.peer_bundle || other.ended; });
            const auto memory = RingBundle::adopt(count, memfd);
            if (pages != RingBundle::Pages::on_demand)
                madvise(memory->rings().data(), memory->rings().size_bytes(), MADV_POPULATE_WRITE);
            read_from(++serial_, {key, memory, message.bundle}, inspector_);
        }
        return;
    case MeshMessage::Kind::bundle_ended:
        for (auto& [bundle, incoming] : incoming_)
            if (incoming.peer_bundle == message.bundle) end_bundle(incoming);
        return;
    }
    throw SetupError{"the peer sent an unknown message"};
}

void Mesh::set_has_peer(Outbox& outbox) const {
    const Gate::Claim claim{outbox.gate_};
    outbox.has_peer_ = tell_ != nullptr;
}

void Mesh::tell(const MeshMessage& message, FileDescriptor memfd) const {
    if (tell_) tell_(message, std::move(memfd));
}

}  // namespace ipath
