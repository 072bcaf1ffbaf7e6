#include "datapath/worker.hpp"

#include <thread>

#include <rte_cycles.h>

namespace ipath::router {
namespace {

constexpr uint64_t spin_us = 500;
constexpr uint64_t turns_between_chores = 16;

}  // namespace

void Worker::run() {
    const uint64_t spin = rte_get_tsc_hz() * spin_us / 1'000'000;
    uint64_t idle_since = 0;
    while (!stopping_.load(std::memory_order_relaxed)) {
        if (turn()) {
            idle_since = 0;
            continue;
        }
        const uint64_t now = rte_get_tsc_cycles();
        if (idle_since == 0) idle_since = now;
        const Duration sleep = idle_sleep_.load(std::memory_order_relaxed);
        if (now - idle_since < spin || sleep == Duration{}) continue;
        activity_.add(Activity::sleeps);
        std::this_thread::sleep_for(sleep);
        slept_ = true;
    }
}

bool Worker::turn() {
    const Gate::Pass pass{gate_};
    const bool chores =
        std::exchange(slept_, false) || activity_[Activity::turns] % turns_between_chores == 0;
    bool busy = false;
    for (size_t port = 0; port < lanes_.extent(); ++port) {
        Lane* lane = lanes_[PortId(port)];
        if (lane == nullptr) continue;
        busy |= serve(*lane);
        if (chores) busy |= do_chores(*lane);
    }
    activity_.add(Activity::turns);
    activity_.add(Activity::busy_turns, busy ? 1 : 0);
    return busy;
}

bool Worker::serve(Lane& lane) {
    std::array<rte_mbuf*, max_burst> room;
    bool busy = false;
    for (inet::RxQueue* queue : lane.rx) {
        const Burst packets = Burst{room}.first(queue->receive(room));
        if (packets.empty()) continue;
        busy = true;
        lane.flow.add(Flow::received, packets.size());
        lane.observe(packets);
        forwarder_.forward(lane, packets);
    }
    for (const auto& inbox : lane.inboxes) {
        const Burst packets = inbox->pop(Burst{room});
        if (packets.empty()) continue;
        busy = true;
        forwarder_.forward_for_others(lane, packets);
    }
    return busy;
}

bool Worker::do_chores(Lane& lane) {
    // An empty send releases held packets and carries ARP, so control need not borrow the queue.
    if (lane.tx != nullptr) lane.tx->send({}, nullptr);
    if (!lane.outbox) return false;
    std::array<Outgoing, max_burst> room;
    const auto packets = lane.outbox->pop(std::span<Outgoing>{room});
    forwarder_.send_own(lane, packets);
    return !packets.empty();
}

}  // namespace ipath::router
