#include "ipath/ipoib/connected/circuit.hpp"

#include "ipath/core/error.hpp"

namespace ipoib::connected {
namespace {

using Kind = rdmacm::CmEvent::Kind;

// A REQ every half second, so that a peer that restarts is found soon. Subnet managers state a packet
// lifetime of a second whatever the fabric, which would add two more.
constexpr rdmacm::Patience patience{.response_timeout = 16, .retries = 15};
constexpr uint8_t longest_packet_lifetime = 15;
// Less than a hold queue waits. Giving up sooner would teach senders the datagram MTU for minutes.
constexpr Duration hold_time = 3s;
constexpr Duration first_back_off = 500ms;
constexpr uint8_t most_doublings = 4;
// Each such REJ clears one connection of an earlier life out of the peer's CM.
constexpr uint8_t most_stale_rejections = 8;
// Connections that keep ending as soon as they are up have failed, like those that never come up.
constexpr Duration short_life = 5s;
constexpr uint8_t most_early_losses = 4;

}  // namespace

Circuit::Circuit(Dialer& dialer, Endpoint& endpoint, PeerId peer, const std::optional<rdmacm::Path>& path)
    : dialer_{dialer},
      exchange_{dialer.exchange_},
      endpoint_{endpoint},
      peer_{std::move(peer)},
      path_{path},
      timer_{exchange_.loop, [this] { on_timeout(); }} {
    dialer_.circuits_[peer_] = this;
    // Datagrams that are flowing go on until the connections are up.
    if (path_ && endpoint_.is_used())
        connect();
    else
        rest();
}

Circuit::~Circuit() {
    endpoint_.set_detour(std::nullopt);
    hang_up();
    dialer_.circuits_.erase(peer_);
}

void Circuit::set_path(const std::optional<rdmacm::Path>& path) {
    if (std::exchange(path_, path) == path) return;
    failures_ = 0;
    start_afresh();
}

void Circuit::start_afresh() {
    const bool wanted = wanted_ || state_ == State::connecting;
    rest();
    if (wanted) want();
}

void Circuit::want() {
    if (state_ != State::resting) return;
    wanted_ = true;
    if (path_) connect();
}

void Circuit::greeted(const Greeting& greeting) {
    if (state_ == State::connected && greeting.has_restarted_since(incarnation_)) {
        exchange_.events.add(Event::peer_restarts);
        rest();
    }
    heard();
}

void Circuit::heard() {
    if (state_ == State::backing_off) timer_.start();
}

void Circuit::rest() {
    endpoint_.set_detour(inet::unresolved_target);
    hang_up();
    state_ = State::resting;
    wanted_ = false;
    timer_.cancel();
}

void Circuit::connect() {
    wanted_ = false;
    reserved_ = dialer_.reserve();
    if (!reserved_) return back_off(Event::over_limit);
    state_ = State::connecting;
    stale_rejections_ = 0;
    timer_.start(hold_time);
    try {
        for (size_t queue = 0; queue < dialer_.queues_; ++queue) call(queue);
    } catch (const SetupError&) {
        back_off(Event::failed);
    }
}

void Circuit::call(size_t queue) {
    auto end = std::make_unique<End>(exchange_.loop, exchange_.channel.open_sending(queue), queue);
    rdmacm::Path path = path_.value();  // NOLINT(bugprone-unchecked-optional-access): connect() has one.
    path.packet_lifetime = std::min(path.packet_lifetime, longest_packet_lifetime);
    // No retries, as RFC 4755, 7.1 advises: TCP's would multiply them.
    end->cm = exchange_.cm.connect({.service_id = service_of(peer_.second),
                                    .path = path,
                                    .retries = 0,
                                    .patience = patience,
                                    .offer = exchange_.offer(end->qp->qpn(), exchange_.cm.random_psn())},
                                   [this, queue](const rdmacm::CmEvent& event) { on_event(queue, event); });
    end->qp_events = end->qp->on_event([this](ibv_event_type event) {
        if (event == IBV_EVENT_QP_FATAL) on_loss();
    });
    end->enter(IBV_QPS_INIT);
    (queue < ends_.size() ? ends_[queue] : ends_.emplace_back()) = std::move(end);
}

void Circuit::on_event(size_t queue, const rdmacm::CmEvent& event) {
    const bool stale = event.kind == Kind::rejected && event.reason == rdmacm::RejectReason::stale_connection;
    try {
        if (event.kind == Kind::replied) return on_reply(*ends_[queue], Greeting::in(event.offer));
        if (stale && state_ == State::connecting &&
            ++stale_rejections_ <= most_stale_rejections * ends_.size())
            return call(queue);
    } catch (const SetupError&) {
        return back_off(Event::failed);
    }
    if (event.kind == Kind::disconnect_requested && state_ == State::connected &&
        exchange_.loop.now() - connected_at_ >= short_life)
        return rest();
    on_loss();
}

void Circuit::on_reply(End& end, const Greeting& greeting) {
    if (greeting.mtu() == 0) return back_off(Event::failed);
    end.enter(IBV_QPS_RTR);
    end.enter(IBV_QPS_RTS);
    end.cm->confirm();
    end.mtu = std::min(greeting.mtu(), exchange_.greeting.mtu());
    incarnation_ = greeting.incarnation.get();
    exchange_.events.add(Event::opened);
    if (std::ranges::all_of(ends_, [](const auto& each) { return each->mtu > 0; })) publish();
}

void Circuit::publish() {
    std::vector<const Connection*> connections;
    uint32_t mtu = UINT32_MAX;
    for (const auto& end : ends_) {
        connections.push_back(end->qp.get());
        mtu = std::min(mtu, end->mtu);
        std::ignore = end->was_idle();
    }
    way_ = std::make_shared<Way>(mtu, std::move(connections));
    endpoint_.set_detour(reinterpret_cast<inet::Target>(&way_->route));
    state_ = State::connected;
    connected_at_ = exchange_.loop.now();
    timer_.start(exchange_.limits.idle);
}

// One lost packet ends a connection, so the first answer is to open another.
void Circuit::on_loss() {
    if (state_ != State::connected) return back_off(Event::failed);
    if (exchange_.loop.now() - connected_at_ >= short_life) early_losses_ = failures_ = 0;
    if (++early_losses_ > most_early_losses) return back_off(Event::broken);
    exchange_.events.add(Event::broken);
    rest();
}

void Circuit::back_off(Event cause) {
    exchange_.events.add(cause);
    endpoint_.set_detour(std::nullopt);
    hang_up();
    state_ = State::backing_off;
    early_losses_ = 0;
    timer_.start(first_back_off * (1 << failures_));
    if (failures_ < most_doublings) ++failures_;
}

void Circuit::on_timeout() {
    if (state_ == State::connecting) return endpoint_.set_detour(std::nullopt);
    if (state_ == State::backing_off) return endpoint_.is_used() ? connect() : rest();

    failures_ = 0;
    bool idle = true;
    for (const auto& end : ends_) idle &= end->was_idle();
    if (!idle) return timer_.start(exchange_.limits.idle);
    exchange_.events.add(Event::reaped);
    rest();
}

// The adjacencies lead elsewhere by now.
void Circuit::hang_up() {
    if (std::exchange(reserved_, false)) dialer_.close(peer_, std::exchange(ends_, {}), std::move(way_));
}

}  // namespace ipoib::connected
