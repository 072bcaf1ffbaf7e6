#include "ipath/ipoib/connected/acceptor.hpp"

#include "ipath/core/error.hpp"
#include "ipath/rdmacm/ib_cm/codec.hpp"

namespace ipoib::connected {
namespace {

using Kind = rdmacm::CmEvent::Kind;
using rdmacm::RejectReason;

// Senders close their own idle connections, so this is for those of peers that have gone.
constexpr int idle_factor = 2;
// From one port, whatever QPNs it claims. Linux opens one for each of our addresses, and we one for each
// queue.
constexpr ptrdiff_t most_for_a_peer = 1024;

// A DREQ can overtake the last packets, and Linux, told to disconnect, goes on sending until its timewait
// ends. That follows from the packet lifetime, which the peer chooses.
Duration lingering_for(const rdmacm::Path& path) {
    using namespace rdmacm::ib_cm;  // NOLINT(google-build-using-namespace)
    return std::min<Duration>(duration_of(ack_timeout(path.packet_lifetime, ack_patience)), 20s) + 500ms;
}

}  // namespace

struct Acceptor::Accepted : End {
    using End::End;

    uint64_t incarnation = 0;
    bool established = false;
    Duration lingering{};
    std::optional<Timer> closing;
};

Acceptor::Acceptor(Exchange& exchange, size_t queues, Greeted greeted)
    : exchange_{exchange},
      greeted_{std::move(greeted)},
      loads_(queues),
      reaper_{exchange.loop, [this] { reap(); }} {
    reap();
}

Acceptor::~Acceptor() = default;

void Acceptor::listen(bool on) {
    listeners_.clear();
    if (!on) return;
    const Qpn qpn = exchange_.greeting.qpn.get();
    for (const uint64_t service : {service_of(qpn), rfc_service_of(qpn)})
        listeners_.push_back(
            exchange_.cm.listen(service, {.connect = std::bind_front(&Acceptor::on_request, this)}));
}

void Acceptor::on_request(std::unique_ptr<rdmacm::Connection> request,
                          const rdmacm::ConnectRequest& details) {
    const Carrier& carrier = exchange_.carrier;
    if (details.type != IBV_QPT_RC || loads_.empty() || !carrier.is_up() ||
        !same_partition(details.path.pkey, carrier.pkey())) {
        exchange_.events.add(Event::refused);
        return request->reject();
    }
    const Greeting greeting = Greeting::in(details.offer);
    const PeerId peer{details.path.dgid, greeting.qpn.get()};
    forget_earlier_life(peer, greeting);
    const ptrdiff_t of_this_peer = std::distance(accepted_.lower_bound({peer.first, Qpn{}}),
                                                 accepted_.upper_bound({peer.first, Qpn::multicast}));
    if (size() >= exchange_.limits.receiving || of_this_peer >= most_for_a_peer) {
        exchange_.events.add(Event::over_limit);
        return request->reject(RejectReason::no_resources);
    }

    auto entry = accepted_.end();
    try {
        const size_t queue = std::ranges::min_element(loads_) - loads_.begin();
        entry = accepted_.emplace(
            peer, std::make_unique<Accepted>(exchange_.loop, exchange_.channel.open_receiving(queue), queue));
        ++loads_[queue];
        entry->second->cm = std::move(request);
        entry->second->incarnation = greeting.incarnation.get();
        entry->second->lingering = lingering_for(details.path);
        accept(entry);
    } catch (const SetupError&) {
        // The adapter has no QP, or will not take the path. Ending the request rejects it.
        exchange_.events.add(Event::refused);
        if (entry != accepted_.end()) erase(entry);
        return;
    }
    greeted_(peer, greeting);
}

void Acceptor::accept(Table::iterator entry) {
    Accepted& end = *entry->second;
    end.mtu = exchange_.greeting.mtu();
    end.enter(IBV_QPS_INIT);
    end.enter(IBV_QPS_RTR);
    end.cm->on_event([this, entry](const rdmacm::CmEvent& event) { on_event(entry, event.kind); });
    end.qp_events = end.qp->on_event([this, entry, &end](ibv_event_type event) {
        if (event == IBV_EVENT_COMM_EST && end.cm->establish_by_data()) end.established = true;
        if (event != IBV_EVENT_QP_FATAL) return;
        exchange_.events.add(Event::broken);
        erase(entry);
    });
    end.cm->accept(exchange_.offer(end.qp->qpn(), end.cm->starting_psn()));
    exchange_.events.add(Event::accepted);
}

void Acceptor::on_event(Table::iterator entry, Kind kind) {
    if (kind == Kind::established)
        entry->second->established = true;
    else if (kind == Kind::disconnect_requested || kind == Kind::disconnected)
        close(entry);
    else if (kind != Kind::timewait_exit)
        erase(entry);
}

void Acceptor::forget_earlier_life(const PeerId& peer, const Greeting& greeting) {
    for (auto [entry, end] = accepted_.equal_range(peer); entry != end;)
        entry = greeting.has_restarted_since(entry->second->incarnation) ? erase(entry) : std::next(entry);
}

void Acceptor::close(Table::iterator entry) {
    Accepted& end = *entry->second;
    end.cm->disconnect();
    if (!end.closing) end.closing.emplace(exchange_.loop, [this, entry] { erase(entry); });
    end.closing->start(end.lingering);
}

Acceptor::Table::iterator Acceptor::erase(Table::iterator entry) {
    --loads_[entry->second->queue];
    return accepted_.erase(entry);
}

void Acceptor::close_all() {
    for (auto entry = accepted_.begin(); entry != accepted_.end(); ++entry) close(entry);
}

void Acceptor::drop_all() {
    while (!accepted_.empty()) erase(accepted_.begin());
}

void Acceptor::reap() {
    for (auto entry = accepted_.begin(); entry != accepted_.end(); ++entry) {
        Accepted& end = *entry->second;
        if (!end.was_idle() || end.closing) continue;
        exchange_.events.add(Event::reaped);
        close(entry);
    }
    reaper_.start(idle_factor * exchange_.limits.idle);
}

void Acceptor::list(std::vector<ConnectionEntry>& entries) const {
    for (const auto& [peer, end] : accepted_) {
        const char* state = end->closing ? "closing" : end->established ? "established" : "connecting";
        entries.push_back({peer.first, peer.second, ConnectionEntry::Direction::receive, end->queue,
                           end->qp->qpn(), state, end->mtu});
    }
}

}  // namespace ipoib::connected
