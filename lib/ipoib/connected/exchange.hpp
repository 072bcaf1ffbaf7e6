#pragma once

#include "ipath/ipath_pmd/port/connected_channel.hpp"
#include "ipath/ipoib/carrier.hpp"
#include "ipath/ipoib/connected/greeting.hpp"
#include "ipath/ipoib/listing.hpp"

namespace ipoib::connected {

IPATH_COUNTER_NAMES(Event, opened, accepted, failed, refused, broken, reaped, over_limit, peer_restarts)

// What all the connections of one interface share. Like them, it belongs to the control lcore.
struct Exchange {
    // Our half of a REQ or a REP. It lasts as long as `greeting` does.
    [[nodiscard]] rdmacm::Offer offer(Qpn qpn, Psn starting_psn) const;

    ControlLoop& loop;
    rdmacm::IbCm& cm;
    ConnectedChannel& channel;
    const Carrier& carrier;
    const ConnectionLimits limits;
    Greeting greeting;
    Counters<Event> events;
};

// One end of one connection. Ending it tells the peer. A sending one must be out of workers' reach by then.
struct End : Pinned {
    End(ControlLoop& control, std::unique_ptr<Connection> opened, size_t owning_queue)
        : loop{control}, qp{std::move(opened)}, queue{owning_queue} {}
    ~End();

    // Takes the QP one step on, as the CM has agreed. Throws a SetupError.
    void enter(ibv_qp_state state) const;
    // Whether nothing has been sent or received since this was last called. The first answer is no.
    [[nodiscard]] bool was_idle() {
        const uint32_t activity = qp->activity();
        return std::exchange(last_activity, activity) == activity;
    }

    ControlLoop& loop;
    std::unique_ptr<Connection> qp;
    std::unique_ptr<rdmacm::Connection> cm;
    Subscription qp_events;
    const size_t queue;
    uint32_t mtu = 0;
    std::optional<uint32_t> last_activity;
};

}  // namespace ipoib::connected
