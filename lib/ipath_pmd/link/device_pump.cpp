#include "ipath/ipath_pmd/link/device_pump.hpp"

namespace ipath {
namespace {

void free_all(Burst& packets) {
    if (packets.empty()) return;
    BulkFree bulk{packets.front()};
    for (const rte_mbuf* packet : packets) bulk.note(packet);
    bulk.free(std::exchange(packets, {}));
}

size_t longest_packet(const Framing& framing) {
    return framing.device_mtu() + (max_packet_size - crcs_size - max_payload) - framing.overhead();
}

}  // namespace

template <class Work>
void DevicePump::Direction::try_run(Work work) {
    if (taken.load(std::memory_order_relaxed) || taken.exchange(true, std::memory_order_acquire)) return;
    if (const Gate::Pass pass{gate}; pass) work();
    taken.store(false, std::memory_order_release);
}

template <class Work>
bool DevicePump::Direction::run_if_neglected(Work work) {
    if (!gate.idle_since(idle_mark)) return false;
    bool moved = false;
    try_run([&] { moved = work(); });
    std::ignore = gate.idle_since(idle_mark);  // Our own pass does not count.
    return moved;
}

DevicePump::DevicePump(ControlLoop& loop, Mesh& far, const Device& device, Deliver deliver)
    : loop_{loop},
      framing_{device.framing},
      inspector_{device.inspector},
      deliver_{std::move(deliver)},
      in_{loop.readers()},
      distributor_{far, in_.gate},
      out_{loop.readers()},
      departures_{far, out_.gate, device.pool, longest_packet(framing_)},
      tender_{loop.poll([this] { return tend(); })} {}

DevicePump::~DevicePump() {
    free_all(in_.held);
    free_all(out_.held);
}

bool DevicePump::tend() {
    bool busy = in_.run_if_neglected([this] { return pull(); });
    busy |= out_.run_if_neglected([this] { return push(); });
    const auto deliver = [this](Bytes packet) { deliver_({packet.data(), packet.size() + crcs_size}); };
    return distributor_.take_control(deliver) || busy;
}

void DevicePump::receive() {
    in_.try_run([this] { pull(); });
    if (unsent_.load(std::memory_order_relaxed)) transmit();
}

bool DevicePump::pull() {
    if (in_.held.empty()) {
        Burst frames = Burst{in_.room}.first(framing_.receive(in_.room));
        // Drivers cap their bursts, but none as low as this.
        constexpr size_t short_burst = 16;
        constexpr size_t deepest_queue = 32768;
        pulled_since_ += frames.size();
        if (frames.size() < short_burst || pulled_since_ > deepest_queue) holding_since_.reset();
        if (frames.empty()) return false;
        if (!up_.load(std::memory_order_relaxed)) {
            in_.counters.add(PumpCounter::rx_drop_link_down, frames.size());
            free_all(frames);
            return true;
        }
        in_.held = frames;
    }

    using enum Distributor::WhenFull;
    size_t count = framing_.unwrap(in_.held, {distributor_, wait, inspector_});
    if (count < in_.held.size() && has_held_too_long())
        count += framing_.unwrap(in_.held.subspan(count), {distributor_, give_up, inspector_});
    distributor_.flush();
    Burst done = in_.held.first(count);
    free_all(done);
    in_.held = in_.held.subspan(count);
    return count > 0;
}

// The time runs until all that was in the device's queue has left it. So a MAD there does not wait for a slow
// reader, and a reader that is merely the bottleneck loses nothing.
bool DevicePump::has_held_too_long() {
    const Instant now = loop_.now();
    if (!holding_since_) {
        holding_since_ = now;
        pulled_since_ = 0;
    }
    return now - *holding_since_ >= longest_hold;
}

bool DevicePump::send_control(Bytes frame) {
    if (!departures_.add_control(packet_in(frame))) return false;
    transmit();
    return true;
}

void DevicePump::transmit() {
    bool ran = false;
    out_.try_run([&] { push(), ran = true; });
    if (!ran) unsent_.store(true, std::memory_order_relaxed);
}

bool DevicePump::push() {
    const auto mark_unsent = [this](bool unsent) {
        if (unsent_.load(std::memory_order_relaxed) != unsent)
            unsent_.store(unsent, std::memory_order_relaxed);
    };
    mark_unsent(false);
    if (out_.held.empty() && departures_.poll()) out_.held = framing_.wrap(departures_, out_.room);
    const size_t offered = out_.held.size();
    if (!up_.load(std::memory_order_relaxed)) {
        out_.counters.add(PumpCounter::tx_drop_link_down, offered);
        free_all(out_.held);
    } else {
        out_.held = out_.held.subspan(framing_.send(out_.held));
    }
    if (!out_.held.empty() || departures_.poll()) mark_unsent(true);
    return out_.held.size() < offered;
}

void DevicePump::report(Tally& tally) const {
    in_.counters.report(tally);
    out_.counters.report(tally);
    departures_.report(tally);
    distributor_.drops().report(tally, "rx_drop_");
}

}  // namespace ipath
