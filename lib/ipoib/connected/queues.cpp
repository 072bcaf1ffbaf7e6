#include "ipath/ipoib/connected/queues.hpp"

namespace ipoib::connected {
namespace {
// Each may be a long chain, and one error for each flow is enough.
constexpr unsigned too_big_capacity = 32;
}  // namespace

Sender::Sender(const Parts& parts, ControlLoop& loop, const TooBig& too_big, int socket)
    : parts_{parts}, too_big_{loop, too_big, too_big_capacity, socket} {}

size_t Sender::send(Burst packets, const Departure* departures) {
    size_t done = 0;
    while (done < packets.size()) {
        const Burst rest = packets.subspan(done);
        size_t run = stage_connected(rest, departures + done);
        size_t sent = 0;
        if (run > 0)
            sent = parts_.connections.send(rest.first(run), staged_.data());
        else if (run = count_datagrams(rest, departures + done); run > 0)
            sent = parts_.datagrams.send(rest.first(run), departures + done);
        else
            refuse(rest.front(), departures[done++].to);
        done += sent;
        if (sent < run) break;
    }
    return done;
}

// Up to the first packet that has no connection or does not fit it.
size_t Sender::stage_connected(Burst packets, const Departure* departures) {
    size_t count = 0;
    while (count < packets.size()) {
        const Destination* const to = departures[count].to;
        const Way* way = Way::behind(to);
        if (way == nullptr) break;
        const Connection* const connection = way->by_queue[parts_.queue];
        const uint32_t most = way->mtu + parts_.frame_header;
        do {
            if (packets[count]->pkt_len > most) [[unlikely]]
                return count;
            staged_[count].to = connection;
            staged_[count].tag = departures[count].tag;
        } while (++count < packets.size() && departures[count].to == to);
    }
    return count;
}

size_t Sender::count_datagrams(Burst packets, const Departure* departures) const {
    const uint32_t most = parts_.datagram_mtu.load(std::memory_order_relaxed) + parts_.frame_header;
    size_t count = 0;
    while (count < packets.size() && Way::behind(departures[count].to) == nullptr &&
           packets[count]->pkt_len <= most)
        ++count;
    return count;
}

void Sender::refuse(rte_mbuf* packet, const Destination* to) {
    const Way* way = Way::behind(to);
    refused_.add();
    too_big_.punt(packet, way != nullptr ? way->mtu : parts_.datagram_mtu.load(std::memory_order_relaxed));
}

size_t Receiver::receive(Burst room, Arrival* arrivals) {
    size_t count = first_->receive(room, arrivals);
    if (count < room.size()) count += second_->receive(room.subspan(count), arrivals + count);
    // They take turns to go first, so that neither can starve the other.
    std::swap(first_, second_);
    return count;
}

}  // namespace ipoib::connected
