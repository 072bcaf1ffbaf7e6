#include "ipath/ipath_pmd/link/device_pump.hpp"

#include <algorithm>

namespace ipath {
namespace {

void free_all(Burst& packets) {
    if (!packets.empty()) rte_pktmbuf_free_bulk(packets.data(), packets.size());
    packets = {};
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

DevicePump::DevicePump(ControlLoop& loop, Mesh& far, const Device& device, Framing& framing, Deliver deliver)
    : loop_{loop},
      device_{device},
      framing_{framing},
      deliver_{std::move(deliver)},
      in_{loop.readers()},
      distributor_{far, in_.gate, Distributor::Crcs::attached},
      out_{loop.readers()},
      collector_{far, out_.gate},
      tender_{loop.poll([this] { return tend(); })} {}

DevicePump::~DevicePump() {
    free_all(in_.held);
    free_all(out_.held);
}

bool DevicePump::tend() {
    bool busy = in_.run_if_neglected([this] { return pull(); });
    busy |= out_.run_if_neglected([this] { return push(); });
    return distributor_.take_control(deliver_) || busy;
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
        if (frames.size() < short_burst) holding_since_.reset();
        if (frames.empty()) return false;
        if (!up_.load(std::memory_order_relaxed)) {
            in_.counters.add(PumpCounter::rx_drop_link_down, frames.size());
            free_all(frames);
            return true;
        }
        in_.held = framing_.unwrap(frames);
    }

    size_t count = 0;
    while (count < in_.held.size() && place(in_.held[count])) ++count;
    distributor_.flush();
    rte_pktmbuf_free_bulk(in_.held.data(), count);
    in_.held = in_.held.subspan(count);
    return count > 0;
}

inline bool DevicePump::place(const rte_mbuf* packet) {
    const Bytes frame = first_segment(packet);
    const Lrh* lrh = view_as<Lrh>(frame);
    const size_t size = lrh != nullptr ? lrh->wire_size() : 0;
    if (size < min_packet_size + crcs_size || size > std::min(frame.size(), max_packet_size)) [[unlikely]]
        return in_.counters.add(PumpCounter::rx_drop_bad_length), true;
    if (distributor_.place(frame.first(size - crcs_size))) [[likely]]
        return true;

    // The time runs until the device's queue has emptied, so no frame in it waits longer.
    const Instant now = loop_.now();
    if (!holding_since_) holding_since_ = now;
    return now - *holding_since_ >= longest_hold &&
           distributor_.place(frame.first(size - crcs_size), Distributor::WhenFull::give_up);
}

bool DevicePump::send_control(Bytes frame) {
    if (!control_out_.push(frame.first(frame.size() - crcs_size), crcs_size)) return false;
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
    if (out_.held.empty()) out_.held = framing_.wrap(collect());
    const size_t offered = out_.held.size();
    if (!up_.load(std::memory_order_relaxed)) {
        out_.counters.add(PumpCounter::tx_drop_link_down, offered);
        free_all(out_.held);
    } else {
        out_.held = out_.held.subspan(framing_.send(out_.held));
    }
    if (!out_.held.empty() || !control_out_.empty() ||
        !std::ranges::all_of(collector_.inboxes(), &Inbox::is_drained))
        mark_unsent(true);
    return out_.held.size() < offered;
}

Burst DevicePump::collect() {
    const size_t longest = device_.mtu + (max_packet_size - max_payload) - framing_.overhead();
    size_t count = 0;
    const auto copy = [&](Bytes packet) {
        const size_t size = packet.size() + crcs_size;
        if (size > longest) [[unlikely]]
            return out_.counters.add(PumpCounter::tx_drop_too_long), Verdict::more;
        rte_mbuf* mbuf = rte_pktmbuf_alloc(device_.pool);
        if (mbuf == nullptr) [[unlikely]]
            return out_.counters.add(PumpCounter::tx_waited_for_mbufs), Verdict::later;
        mbuf->pkt_len = mbuf->data_len = size;
        std::memcpy(first_segment(mbuf).data(), packet.data(), size);
        out_.room[count] = mbuf;
        return ++count < out_.room.size() ? Verdict::more : Verdict::enough;
    };

    control_out_.drain(copy);
    first_plane_ = (first_plane_ + 1) % plane_count;
    for (size_t turn = 0; turn < plane_count && count < out_.room.size(); ++turn)
        if (Inbox& inbox = collector_.inboxes()[(first_plane_ + turn) % plane_count]; inbox.poll())
            inbox.drain(copy);
    return Burst{out_.room}.first(count);
}

void DevicePump::report(Tally& tally) const {
    in_.counters.report(tally);
    out_.counters.report(tally);
    distributor_.drops().report(tally, "rx_drop_");
}

}  // namespace ipath
