#include "ipath/ipoib/endpoint.hpp"

namespace ipoib {

Endpoint::~Endpoint() {
    context_.loop.retire(std::move(route_));
    context_.loop.retire(std::move(destination_));
}

Subscription Endpoint::serve(inet::Adjacency& adjacency) {
    adjacencies_.insert(&adjacency);
    context_.table.set_target(adjacency, target_);
    return Subscription{[this, &adjacency] { adjacencies_.erase(&adjacency); }};
}

bool Endpoint::is_used() const {
    return std::ranges::any_of(adjacencies_, [](const inet::Adjacency* each) { return each->used.load(); });
}

void Endpoint::set_detour(std::optional<inet::Target> detour) {
    detour_ = detour;
    if (path_) set_target(detour.value_or(reinterpret_cast<inet::Target>(route_.get())));
}

void Endpoint::send_control(EtherType type, Bytes body) {
    if (path_) return context_.channel.send_control(*destination_, tag_of(type), body);
    if (waiting_.size() == max_waiting) {
        waiting_.erase(waiting_.begin());
        context_.events.add(ControlEvent::control_packets_discarded);
    }
    waiting_.push_back({type, {body.begin(), body.end()}});
}

void Endpoint::set_path(const AddressVector& path) {
    if (std::exchange(path_, path) == path) return;
    renew();
    set_detour(detour_);
    for (const Waiting& packet : std::exchange(waiting_, {})) send_control(packet.type, packet.body);
}

void Endpoint::clear_path(inet::Target target) {
    path_.reset();
    set_target(target);
}

void Endpoint::renew() {
    if (!path_) return;
    auto old = std::exchange(destination_, context_.channel.make_destination(*path_, qpn_));
    route_->datagram.store(destination_.get(), std::memory_order_release);
    if (old) context_.loop.retire(std::move(old));
}

void Endpoint::set_target(inet::Target target) {
    target_ = target;
    for (inet::Adjacency* adjacency : adjacencies_) context_.table.set_target(*adjacency, target);
}

}  // namespace ipoib
