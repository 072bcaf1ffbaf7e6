#include "control/routed_port.hpp"

#include "ipath/core/log.hpp"

#include "config/infiniband.hpp"

namespace ipath::router {
namespace {

constexpr unsigned handoff_capacity = 512;
constexpr unsigned outbox_capacity = 512;

unsigned rx_queues_wanted(const Attachment& attachment, Workers workers) {
    return attachment.lcores.empty() ? attachment.queues.value_or(workers.size()) : attachment.lcores.size();
}

size_t rx_queues_of(Worker& worker) {
    size_t count = 0;
    for (size_t port = 0; port < worker.lanes().extent(); ++port)
        if (const Lane* lane = worker.lanes()[PortId(port)]) count += lane->rx.size();
    return count;
}

}  // namespace

RoutedPort::RoutedPort(ControlLoop& loop, PortId id, const PortConfig& config, const RoutedPort* parent,
                       PortOpener& opener, Workers workers)
    : loop_{loop},
      id_{id},
      config_{config},
      workers_{workers},
      open_{parent != nullptr
                ? opener.open_vlan(config, parent->open_)
                : opener.open(config, rx_queues_wanted(config.attachment, workers), workers.size())},
      placement_{parent != nullptr ? parent->placement_ : place_queues()},
      lanes_(workers.size()) {
    share_queues();
    follow_interface();
    changes_ = interface().on_change([this] { follow_interface(); });
    for (size_t i = 0; i < workers_.size(); ++i) workers_[i]->lanes().publish(id_, &lanes_[i]);
}

RoutedPort::Placement RoutedPort::place_queues() const {
    Placement placement;
    std::vector<size_t> loads;
    for (const auto& worker : workers_) loads.push_back(rx_queues_of(*worker));
    const std::vector<unsigned>& lcores = config_.attachment.lcores;
    for (size_t queue = 0; queue < interface().rx_queue_count(); ++queue) {
        const size_t worker =
            queue < lcores.size()
                ? std::ranges::find(workers_, lcores[queue], &Worker::lcore) - workers_.begin()
                : std::ranges::min_element(loads) - loads.begin();
        placement.receivers.push_back(worker);
        ++loads.at(worker);
    }

    // Scarce transmit queues go first to the workers that receive from other ports.
    for (size_t worker = 0; worker < workers_.size(); ++worker) placement.senders.push_back(worker);
    std::ranges::stable_sort(placement.senders, {},
                             [&](size_t worker) { return std::ranges::count(placement.receivers, worker); });
    return placement;
}

void RoutedPort::share_queues() {
    for (size_t queue = 0; const size_t worker : placement_.receivers)
        lanes_[worker].rx.push_back(&interface().rx_queue(queue++));
    std::vector<Lane*> order;
    order.reserve(lanes_.size());
    for (const size_t worker : placement_.senders) order.push_back(&lanes_[worker]);
    const size_t senders = std::min(order.size(), interface().tx_queue_count());
    for (size_t i = 0; i < order.size(); ++i) {
        Lane& lane = *order[i];
        lane.port = id_;
        lane.pool = pool();
        if (i < senders) {
            lane.tx = &interface().tx_queue(i);
        } else {
            auto inbox = std::make_unique<Mailbox<rte_mbuf*>>(handoff_capacity);
            lane.handoff = order[i % senders]->inboxes.emplace_back(std::move(inbox)).get();
        }
    }
    order[0]->outbox = std::make_unique<Mailbox<Outgoing>>(outbox_capacity);
    outbox_ = order[0]->outbox.get();
}

void RoutedPort::follow_interface() {
    const bool up = interface().is_up();
    for (Lane& lane : lanes_) {
        lane.mtu = interface().mtu();
        lane.up = up;
    }
    if (std::exchange(was_up_, up) != up) log::info("port {} is {}", name(), up ? "up" : "down");
}

void RoutedPort::close() {
    if (outbox_ == nullptr) return;
    for (const auto& worker : workers_) worker->lanes().publish(id_, nullptr);
    loop_.readers().synchronize();
    for (Lane& lane : lanes_)
        for (const auto& inbox : lane.inboxes)
            for (rte_mbuf* packet = nullptr; inbox->pop(packet);) lane.drop(packet, Drop::port_closed);
    for (Outgoing outgoing{}; outbox_->pop(outgoing);) rte_pktmbuf_free(outgoing.packet);
    outbox_ = nullptr;
}

void RoutedPort::configure(const PortConfig& config, std::span<const NeighborConfig> neighbors) {
    if (ipoib::Interface* link = infiniband()) link->set_mode(InfinibandOptions{config}.interface.mode);
    config_ = config;
    for (Lane& lane : lanes_) lane.clamps_mss = config.clamp_mss;
    set_extra_addresses(extra_addresses_);

    std::map<inet::IpAddress, inet::LinkAddress> wanted;
    for (const NeighborConfig& neighbor : neighbors)
        if (neighbor.port == name()) wanted.emplace(neighbor.address, neighbor.link_address);
    std::erase_if(neighbors_, [&](const auto& neighbor) {
        if (wanted.contains(neighbor.first)) return false;
        interface().set_neighbor(neighbor.first, std::nullopt);
        return true;
    });
    for (const auto& [address, link_address] : wanted) {
        interface().set_neighbor(address, link_address);
        neighbors_[address] = link_address;
    }
}

void RoutedPort::set_extra_addresses(std::vector<inet::Prefix> addresses) {
    extra_addresses_ = std::move(addresses);
    std::vector<inet::Prefix> all = config_.addresses;
    for (const inet::Prefix& extra : extra_addresses_)
        if (std::ranges::count(all, extra) == 0) all.push_back(extra);
    if (all == addresses_) return;
    interface().set_addresses(all);
    addresses_ = std::move(all);
    if (std::ranges::all_of(addresses_, &inet::IpAddress::is_v4, &inet::Prefix::address))
        all_routers_.reset();
    else if (!all_routers_)
        all_routers_ = interface().join(inet::all_routers);  // RFC 4291, 2.8.
}

bool RoutedPort::send(Owned<rte_mbuf> packet, bool on_link) {
    if (!outbox_->push(Outgoing{packet.get(), on_link})) return false;
    std::ignore = packet.release();
    return true;
}

void RoutedPort::set_observer(Observer* observer) {
    for (Lane& lane : lanes_) lane.observer = observer;
}

void RoutedPort::report(Tally& tally) const {
    for (const Lane& lane : lanes_) {
        lane.flow.report(tally);
        lane.drops.report(tally, "drop_");
    }
}

}  // namespace ipath::router
