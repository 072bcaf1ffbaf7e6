#include "ipath/ipath_pmd/transport/connected_queues.hpp"
#include "ipath/ipath_pmd/transport/trains.hpp"

namespace ipath {

SoftConnectedReceiver::SoftConnectedReceiver(SoftPort& port, const ConnectedOptions& options, size_t queue)
    : engine_{port,
              *options.receive_queues[queue].gate,
              {.responses = true},
              [this] { receive({}, nullptr); }},
      supply_{options.receive_queues[queue].pool, options.mbuf_port},
      frame_header_{options.frame_header},
      max_message_{options.max_message} {
    check_limit("frame_header", frame_header_, supply_.room());
}

std::unique_ptr<Connection> SoftConnectedReceiver::open() {
    return std::make_unique<SoftConnection>(std::make_unique<ConnectionQp>(engine_, Requester::Shape{}));
}

size_t SoftConnectedReceiver::receive(Burst room, Arrival* arrivals) {
    engine_.begin();
    const size_t count = !room.empty() && engine_.requests().poll()
                             ? vectors_.run([=, this](auto width) { return hear<width>(room, arrivals); })
                             : 0;
    engine_.send_responses();
    engine_.end();
    return count;
}

template <size_t width>
[[gnu::always_inline]] inline size_t SoftConnectedReceiver::hear(Burst room, Arrival* arrivals) {
    // A copy, which stores through byte pointers cannot be taken to change.
    const MbufSupply supply = supply_;
    const uint32_t max_body =
        std::min<uint32_t>(supply.room() - frame_header_, max_message_ - sizeof(PayloadTag));

    // Long messages bring their own mbufs, so the count may pass those that were taken.
    Delivery delivery{supply.take(room), arrivals, frame_header_};
    size_t& count = delivery.count;
    size_t unusual_budget = max_burst;
    engine_.requests().drain([&](Bytes packet, Followers& followers) {
        const auto usual = engine_.match_usual(packet);
        const uint32_t body = usual.payload.size() - sizeof(PayloadTag);
        if (usual.qp != nullptr && body <= max_body && !delivery.is_full()) [[likely]] {
            const Arrival arrival{load<PayloadTag>(usual.payload.data()), usual.lrh.slid.get(), false};
            const Psn first = usual.qp->responder().expected();
            const size_t before = count;
            read_train<width>(packet.data(), followers, {usual.payload.data() + sizeof(PayloadTag), body},
                              arrival, supply, delivery, [&](const uint8_t* next) {
                                  return usual.is_repeated_by(next, first + uint32_t(count - before)) &&
                                         load<uint32_t>(next + min_packet_size) ==
                                             load<uint32_t>(&arrival.tag);
                              });
            usual.qp->responder().accept_usual(count - before);
            static_cast<ConnectionQp*>(usual.qp)->note_activity(count - before);
            return count == room.size() ? Verdict::enough : Verdict::more;
        }
        if (rte_mbuf* message = hear_unusual(packet, arrivals[count])) {
            if (!delivery.is_full()) supply.give_back(room.subspan(count, 1));
            room[count++] = message;
        }
        return count == room.size() || --unusual_budget == 0 ? Verdict::enough : Verdict::more;
    });
    if (!delivery.is_full()) supply.give_back(delivery.mbufs.subspan(count));
    return count;
}

// Returns the message that the packet ends, if any.
[[gnu::noinline]] rte_mbuf* SoftConnectedReceiver::hear_unusual(Bytes bytes, Arrival& arrival) {
    const auto packet = engine_.parse(bytes, Plane::request);
    auto* qp = static_cast<ConnectionQp*>(packet ? engine_.admit(*packet) : nullptr);
    if (qp == nullptr) return nullptr;
    const Position position{*packet};
    Bytes body = packet->payload;
    if (!position.is_send || qp->responder().offset() + body.size() > max_message_)
        return qp->responder().refuse(syndrome::invalid_request), nullptr;
    qp->responder().accept(*packet);
    qp->note_activity();

    Owned<rte_mbuf>& message = qp->partial();
    if (position.first) {
        if (body.size() < sizeof(PayloadTag)) return engine_.count(TransportReceiveDrop::bad_size), nullptr;
        qp->partial_tag() = load<PayloadTag>(body.data());
        body = body.subspan(sizeof(PayloadTag));
        message.reset(rte_mbuf_raw_alloc(supply_.pool()));
        if (!message) return engine_.count(TransportReceiveDrop::no_mbuf), nullptr;
        supply_.arm(message.get(), frame_header_);
    }
    if (message && !append(message.get(), supply_.pool(), body)) {
        engine_.count(TransportReceiveDrop::no_mbuf);
        message.reset();
    }
    if (!position.last) return nullptr;
    qp->expect_more_like(*packet);
    arrival = {qp->partial_tag(), packet->lrh.slid.get(), false};
    return message.release();
}

}  // namespace ipath
