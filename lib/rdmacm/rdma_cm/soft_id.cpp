#include "ipath/rdmacm/rdma_cm/soft_id.hpp"

#include <algorithm>

#include "ipath/core/error.hpp"
#include "ipath/inet/ip.hpp"
#include "ipath/ipath_pmd/port/verbs.hpp"

namespace rdmacm::rdma_cm {
namespace {

using ipath::SetupError;
using ipath::inet::IpAddress;

IpAddress wildcard_like(const IpAddress& other) {
    return other.is_v4() ? ipath::inet::unspecified_v4 : IpAddress{};
}

int errno_of(const SaError& error) {
    switch (error.kind) {
    case SaError::Kind::timeout:
        return ETIMEDOUT;
    case SaError::Kind::port_down:
        return ENETDOWN;
    case SaError::Kind::overloaded:
        return ENOMEM;
    default:
        return EINVAL;
    }
}

}  // namespace

SoftId::SoftId(Devices& devices, rdma_port_space space)
    : devices_{devices},
      claim_{.id = this, .space = space},
      deadline_{devices.loop(), [this] { raise_in_order(end_query(-ETIMEDOUT)); }},
      deferrer_{devices.loop(), [this] {
                    EventData data = std::move(deferred_.front());
                    deferred_.pop_front();
                    if (!deferred_.empty()) deferrer_.start();
                    raise(std::move(data));
                }} {}

void SoftId::raise_later(EventData data) {
    deferred_.push_back(std::move(data));
    deferrer_.start();
}

void SoftId::expect(std::initializer_list<State> states) const {
    if (state_ == State::device_removed)
        throw SetupError{"the id's device has been removed", "end the id", ENODEV};
    if (std::ranges::find(states, state_) == states.end())
        throw SetupError{"the id is in the wrong state", "keep to librdmacm's order of calls"};
}

void SoftId::attach(std::shared_ptr<Device> device) {
    if (device == device_) return;
    const auto entry = device->ids.insert(device->ids.end(), this);
    // Before device_, which keeps the list that the old one is in.
    attached_ = ipath::Subscription{[&ids = device->ids, entry] { ids.erase(entry); }};
    port_ = device->network->port();
    device_ = std::move(device);
}

void SoftId::on_device_change() {
    if (device_->removed) {
        state_ = State::device_removed;
        claim_.listening = false;
        deadline_.cancel();
        served_.reset();
        query_.reset();
        groups_.clear();
        connection_.reset();
        lookup_.reset();
        return raise_later({RDMA_CM_EVENT_DEVICE_REMOVAL});
    }
    const IpAddress& own = claim_.address.ip;
    const bool lost = !is_loopback(own) && (!network().has_address(own) || network().gid_of(own) != own_gid_);
    if (!std::exchange(address_lost_, lost) && lost) raise_later({RDMA_CM_EVENT_ADDR_CHANGE});
}

void SoftId::set_option(Option option, uint8_t value) {
    switch (option) {
    case Option::tos:
        tos_ = value;
        return;
    case Option::reuseaddr:
        expect({State::idle});
        claim_.reuse = value != 0;
        return;
    case Option::afonly:
        expect({State::idle, State::bound});
        claim_.one_family = value != 0;
        return;
    case Option::ack_timeout:
        if (is_datagram(claim_.space) || value > 31)
            throw SetupError{"an ACK timeout is 0 to 31, for connections"};
        ack_timeout_ = value;
        return;
    }
    throw SetupError{"unknown option", {}, ENOSYS};
}

void SoftId::bind_addr(const Address& address) {
    expect({State::idle});
    std::shared_ptr<Device> device;
    if (!address.ip.is_unspecified() && !is_loopback(address.ip)) {
        device = devices_.find([&](const Network& network) { return network.has_address(address.ip); });
        if (!device)
            throw SetupError{"no device has the address " + to_string(address.ip),
                             "bind to one that has been added", EADDRNOTAVAIL};
    }
    claim_.address = address;
    bound_ = devices_.ports().bind(claim_);
    state_ = State::bound;
    if (!device) return;
    attach(device);
    own_gid_ = network().gid_of(address.ip);
}

void SoftId::listen(int /*backlog*/) {
    expect({State::idle, State::bound});
    if (state_ == State::idle) bind_addr({ipath::inet::unspecified_v4});
    ipath::Subscription served = devices_.serve(claim_.space, claim_.address.port);
    devices_.ports().start_listening(claim_);
    served_ = std::move(served);
    state_ = State::listening;
}

void SoftId::start_query(State state, ipath::Duration timeout) {
    state_ = state;
    deadline_.start(timeout);
}

void SoftId::raise_in_order(EventData data) {
    deferred_.empty() ? raise(std::move(data)) : raise_later(std::move(data));
}

EventData SoftId::end_query(int status) {
    deadline_.cancel();
    query_.reset();
    if (state_ == State::resolving_address) {
        state_ = status == 0 ? State::address_resolved : State::bound;
        return {status == 0 ? RDMA_CM_EVENT_ADDR_RESOLVED : RDMA_CM_EVENT_ADDR_ERROR, status};
    }
    state_ = status == 0 ? State::route_resolved : State::address_resolved;
    return {status == 0 ? RDMA_CM_EVENT_ROUTE_RESOLVED : RDMA_CM_EVENT_ROUTE_ERROR, status};
}

void SoftId::resolve_addr(const std::optional<Address>& source, const Address& destination,
                          ipath::Duration timeout) {
    expect({State::idle, State::bound});
    const Address own =
        state_ == State::bound ? claim_.address : source.value_or(Address{wildcard_like(destination.ip)});
    if (own.ip.family() != destination.ip.family())
        throw SetupError{"the two addresses are of different families"};
    if (state_ == State::idle) bind_addr(own);

    peer_ = destination;
    if (peer_.ip.is_unspecified()) peer_.ip = IpAddress::parse(peer_.ip.is_v4() ? "127.0.0.1" : "::1");
    const bool loopback = is_loopback(peer_.ip);
    const auto reaches = [&](const Network& network) {
        if (device_ && &network != device_->network.get()) return false;
        return loopback ? network.port()->attributes().state == IBV_PORT_ACTIVE
                        : network.source_for(peer_.ip).has_value();
    };
    start_query(State::resolving_address, timeout);
    // An interface's own address is reached through that interface, whichever others share its subnet.
    auto device = devices_.find(
        [&](const Network& network) { return network.has_address(peer_.ip) && reaches(network); });
    if (!device) device = devices_.find(reaches);
    if (!device) return raise_later(end_query(loopback ? -ENODEV : -ENETUNREACH));

    attach(device);
    if (own.ip.is_unspecified())
        claim_.address.ip = loopback ? peer_.ip : network().source_for(peer_.ip).value();
    own_gid_ = network().gid_of(claim_.address.ip);
    // A group has no GID to find: this only chooses the device for join_multicast().
    if (loopback || peer_.ip.is_multicast() || network().has_address(peer_.ip)) {
        path_.dgid = network().has_address(peer_.ip) ? network().gid_of(peer_.ip) : own_gid_;
        return raise_later(end_query(0));
    }
    query_ = network().resolve(peer_.ip, [this](const ipath::Gid& gid) {
        path_.dgid = gid;
        raise_in_order(end_query(0));
    });
}

void SoftId::resolve_route(ipath::Duration timeout) {
    expect({State::address_resolved});
    // Linux gives IPv4's type of service to the SA as the QoS class, and OpenSM's policies go by that.
    const PathQuery query{own_gid_,
                          path_.dgid,
                          network().pkey(),
                          tos_,
                          service_id(claim_.space, peer_.port),
                          peer_.ip.is_v4() ? tos_ : uint8_t{0}};
    query_ = network().find_path(query, [this](const auto& path) {
        if (path) path_ = *path;
        raise_in_order(end_query(path ? 0 : -errno_of(path.error())));
    });
    start_query(State::resolving_route, timeout);
}

void SoftId::set_paths(const Path& primary, const std::optional<Path>& alternate) {
    expect({State::address_resolved});
    path_ = primary;
    alternate_ = alternate;
    raise_later(end_query(0));
}

void SoftId::join_multicast(const IpAddress& group, JoinRequest::Role role) {
    expect({State::bound, State::address_resolved});
    if (!device_ || !is_datagram(claim_.space))
        throw SetupError{"only a datagram id with a device can join",
                         "bind it, or resolve the group's address"};
    if (!group.is_multicast() && !group.is_unspecified())
        throw SetupError{to_string(group) + " is not a group"};
    if (groups_.contains(group))
        throw SetupError{"the id is in " + to_string(group) + " already", {}, EADDRINUSE};

    // The membership is kept up through the SA's restarts. Only what changes for the user is reported.
    auto answer = [this, group,
                   last = std::optional<tl::expected<Group, int>>{}](const auto& joined) mutable {
        const tl::expected<Group, int> now = joined.map_error(errno_of);
        const bool still_usable = last && *last && !now && now.error() == ETIMEDOUT;
        if (still_usable || (last && (*last == now || (!*last && !now)))) return;
        last = now;
        if (!now)
            return raise_later(
                {.event = RDMA_CM_EVENT_MULTICAST_ERROR, .status = -now.error(), .group = group});
        raise_later({.event = RDMA_CM_EVENT_MULTICAST_JOIN,
                     .ud = {to_ah_attr(now->address, port_->attributes()), raw(ipath::Qpn::multicast),
                            raw(now->qkey)},
                     .group = group});
    };
    // Shared, because what it remembers has to outlast any copy that is made to call it.
    const auto shared = std::make_shared<decltype(answer)>(answer);
    groups_.emplace(group, network().join(claim_.address.ip, group, claim_.space == RDMA_PS_IPOIB, role,
                                          [shared](const auto& joined) { (*shared)(joined); }));
}

void SoftId::leave_multicast(const IpAddress& group) {
    if (groups_.erase(group) == 0)
        throw SetupError{"the id is not in " + to_string(group), {}, EADDRNOTAVAIL};
    deferred_.remove_if(
        [&](const EventData& data) { return data.is_about_a_group() && data.group == group; });
    if (deferred_.empty()) deferrer_.cancel();
}

}  // namespace rdmacm::rdma_cm
