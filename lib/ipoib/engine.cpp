#include "ipath/ipoib/engine.hpp"

#include "ipath/inet/steering.hpp"

namespace ipoib {
namespace {

std::optional<HardwareAddress> sender_of(EtherType type, Bytes body) {
    std::optional<inet::LinkAddress> sender;
    if (type == EtherType::arp) {
        if (const auto arp = inet::ArpMessage::parse(body, sizeof(HardwareAddress)))
            sender = arp->sender_link;
    } else if (const auto nd = inet::NdMessage::parse(body, sizeof(HardwareAddress));
               nd && nd->type != inet::NdType::redirect) {
        sender = nd->link_address;
    }
    if (!sender || !HardwareAddress::of(*sender).is_unicast()) return std::nullopt;
    return HardwareAddress::of(*sender);
}

}  // namespace

Engine::Engine(std::shared_ptr<Port> port, EngineOptions options)
    : options_{std::move(options)},
      port_{std::move(port)},
      sa_{rdmacm::SaClient::of(port_)},
      channel_{open_channel()},
      drain_{[this] { loop().readers().drain(); }},
      table_{loop()},
      carrier_{options_.name,
               *port_,
               *sa_,
               *channel_,
               options_.interface,
               [this](auto change) { follow(change); }},
      senders_(options_.send_queues.size()),
      receivers_(options_.receive_queues.size()),
      connections_ender_{loop(), [this] { end_connections(); }},
      context_{loop(), *sa_, *channel_, carrier_, table_},
      peers_{context_},
      groups_{context_},
      resolver_{loop(), table_, *this, {.router = options_.interface.router}},
      everybody_{groups_.join(inet::all_hosts), groups_.join(inet::all_nodes)} {
    publish_queues(nullptr);
    publish_state();
    set_mode(options_.interface.mode);
    enabled_ = port_->enable();
}

Engine::~Engine() = default;

std::unique_ptr<DatagramChannel> Engine::open_channel() {
    options_.interface.validate();
    for (const auto& queue : options_.receive_queues)
        receive_gates_.push_back(make_on_socket<Gate>(queue.socket, loop().readers()));
    for (const auto& queue : options_.send_queues)
        send_gates_.push_back(make_on_socket<Gate>(queue.socket, loop().readers()));
    DatagramOptions channel = channel_options();
    channel.control_received = [this](const Arrival& arrival, Bytes body) { receive_control(arrival, body); };
    return port_->open_datagram(channel);
}

DatagramOptions Engine::channel_options() const {
    DatagramOptions channel{.frame_header = options_.frame_header, .mbuf_port = options_.mbuf_port};
    for (const auto& queue : options_.receive_queues)
        channel.receive_queues.push_back({&receive_gate(channel.receive_queues.size()), queue.pool});
    for (const auto& queue : options_.send_queues)
        channel.send_queues.push_back({&send_gate(channel.send_queues.size()), queue.socket});
    return channel;
}

void Engine::set_mode(Mode mode) {
    const bool on = mode == Mode::connected;
    if (on == is_connected_mode()) return;
    if (!connections_) {
        connections_ = std::make_unique<connected::Connections>(
            *this, port_, [this](const rte_mbuf* packet, uint32_t mtu) { too_big_.emit(packet, mtu); });
        publish_queues(connections_.get());
    }
    context_.dialer = on ? &connections_->dialer() : nullptr;
    publish_state();
    connections_->listen(on);
    peers_.follow_mode();
    on ? connections_ender_.cancel() : connections_ender_.start();
    changed_.emit();
}

void Engine::publish_queues(connected::Connections* connections) {
    for (size_t queue = 0; queue < senders_.size(); ++queue)
        senders_[queue] = connections != nullptr ? &connections->sender(queue) : &channel_->sender(queue);
    for (size_t queue = 0; queue < receivers_.size(); ++queue)
        receivers_[queue] =
            connections != nullptr ? &connections->receiver(queue) : &channel_->receiver(queue);
}

void Engine::end_connections() {
    if (!connections_->empty()) return connections_ender_.start(100ms);
    publish_queues(nullptr);
    loop().readers().synchronize();
    connections_->report(earlier_connections_);
    connections_.reset();
}

std::vector<ConnectionEntry> Engine::connections() const {
    return connections_ ? connections_->list() : std::vector<ConnectionEntry>{};
}

void Engine::set_addresses(const std::vector<inet::Prefix>& addresses) {
    resolver_.set_addresses(addresses);
    groups_.forget_broadcast_addresses();
    readdressed_.emit();
}

void Engine::limit_mtu(std::optional<uint32_t> limit) {
    mtu_limit_ = limit;
    publish_state();
}

void Engine::publish_state() {
    const uint32_t limit = mtu_limit_.value_or(UINT32_MAX);
    const uint32_t connected_mtu = options_.interface.mtu.value_or(Options::max_connected_mtu);
    published_.datagram_mtu = std::min(carrier_.mtu(), limit);
    published_.mtu = std::min(is_connected_mode() ? connected_mtu : carrier_.mtu(), limit);
    if (is_connected_mode()) connections_->set_mtu(published_.mtu);
    published_.up = carrier_.is_up();
    if (options_.resolves) resolver_.set_identity(address().link_address(), link_local_address());
}

void Engine::follow(Carrier::Change change) {
    // Workers are told first, so that they refuse packets rather than hold them.
    publish_state();
    peers_.follow(change);
    groups_.follow(change);
    resolver_.set_link_up(carrier_.is_up());
    if (change == Carrier::Change::down) forget_neighbors();
    if (change == Carrier::Change::down && connections_) connections_->link_went_down();

    // Peers see the new LID in our announcements, and ask for their paths again.
    const Lid lid = port_->attributes().lid;
    if (std::exchange(announced_lid_, lid) != lid) resolver_.announce_all();
    if (change != Carrier::Change::flush) changed_.emit();
}

// A neighbour may have restarted meanwhile. Its answer shows that it is ready, and no packet is sent before.
void Engine::forget_neighbors() {
    for (const inet::NeighborEntry& neighbor : resolver_.neighbors())
        if (neighbor.link_address && neighbor.state != "permanent")
            resolver_.set_neighbor(neighbor.address, std::nullopt);
}

inet::HoldOptions Engine::hold_options(size_t queue) {
    return {.resolve = [this](const IpAddress& key) { resolve(key); },
            .unreachable = [this](const rte_mbuf* packet) { unreachable_.emit(packet); },
            .limits = {.pool_share = uint32_t(std::max<size_t>(4, 2 * options_.send_queues.size()))},
            .socket = options_.send_queues.at(queue).socket};
}

void Engine::resolve(const IpAddress& key) {
    // IPv6's scope 0 is reserved, which leaves ff00::/16 to those who bind adjacencies of their own.
    const bool reserved = !key.is_v4() && key.is_multicast() && key.bytes[1] == 0;
    if (key.is_multicast() && !reserved) return groups_.want(key, key);
    if (resolver_.is_broadcast(key)) return groups_.want(key, limited_broadcast);
    if (options_.resolves) resolver_.resolve(key);
    peers_.want(key);
}

void Engine::receive_control(const Arrival& arrival, Bytes body) {
    const EtherType type = type_of(arrival.tag);
    const bool resolution = inet::is_address_resolution(type, body);
    const auto sender = resolution ? sender_of(type, body) : std::nullopt;
    if (sender) peers_.heard(sender->gid, arrival.source);
    if (resolution) resolver_.receive(type, body);
    if (options_.overhear) options_.overhear(arrival, body, sender);
}

void Engine::send_unicast(const inet::LinkAddress& to, EtherType type, Bytes packet) {
    peers_.send_control(HardwareAddress::of(to), type, packet);
}

void Engine::send_multicast(const IpAddress& group, EtherType type, Bytes packet) {
    groups_.send_control(group, type, packet);
}

void Engine::publish(inet::Adjacency& neighbor, const inet::LinkAddress& address) {
    peers_.bind(neighbor, HardwareAddress::of(address));
    if (neighbor.used) peers_.want(neighbor.key);
}

void Engine::report(Tally& tally) const {
    channel_->report(tally);
    resolver_.report(tally);
    if (connections_) connections_->report(tally);
    for (const auto& [name, count] : earlier_connections_) tally[name] += count;
    context_.events.report(tally, "ipoib_");
}

}  // namespace ipoib
