#include "ipath/ipoib/connected/dialer.hpp"

#include "ipath/ipoib/connected/circuit.hpp"

namespace ipoib::connected {
namespace {
// Longer than a QP waits for an ACK, after which it fails and holds nothing.
constexpr Duration drain_patience = 2s;
}  // namespace

Dialer::Dialer(Exchange& exchange, size_t queues)
    : exchange_{exchange}, queues_{queues}, closer_{exchange.loop, [this] { finish_closing(); }} {}

void Dialer::greeted(const PeerId& peer, const Greeting& greeting) {
    if (const auto found = circuits_.find(peer); found != circuits_.end()) found->second->greeted(greeting);
}

void Dialer::close_all() {
    for (const auto& [peer, circuit] : circuits_) circuit->start_afresh();
}

bool Dialer::reserve() {
    if (size_ + queues_ > exchange_.limits.sending) return false;
    size_ += queues_;
    return true;
}

void Dialer::close(const PeerId& peer, Ends ends, std::shared_ptr<const Way> way) {
    if (!way) {
        size_ -= queues_;
        return;
    }
    for (const auto& end : ends) {
        end->cm->on_event(nullptr);
        end->qp_events.reset();
    }
    closing_.push_back({peer, std::move(ends), way, exchange_.loop.now() + drain_patience});
    exchange_.loop.retire(std::move(way));
    if (!closer_.pending()) closer_.start(ControlLoop::poll_interval);
}

void Dialer::finish_closing() {
    const Instant now = exchange_.loop.now();
    size_ -= queues_ * closing_.remove_if([now](const Closing& closing) {
        const auto is_drained = [](const auto& end) { return end->qp->is_drained(); };
        return closing.way.expired() &&
               (now >= closing.deadline || std::ranges::all_of(closing.ends, is_drained));
    });
    if (!closing_.empty()) closer_.start(ControlLoop::poll_interval);
}

void Dialer::list(std::vector<ConnectionEntry>& entries) const {
    const auto add = [&](const PeerId& peer, const End& end, std::string_view state) {
        entries.push_back({peer.first, peer.second, ConnectionEntry::Direction::send, end.queue,
                           end.qp->qpn(), state, end.mtu});
    };
    for (const auto& [peer, circuit] : circuits_)
        for (const auto& end : circuit->ends()) add(peer, *end, end->mtu > 0 ? "established" : "connecting");
    for (const Closing& closing : closing_)
        for (const auto& end : closing.ends) add(closing.peer, *end, "closing");
}

}  // namespace ipoib::connected
