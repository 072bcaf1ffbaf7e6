#include "ipath/rdmacm/rdma_cm/devices.hpp"

#include <algorithm>

#include "ipath/core/error.hpp"
#include "ipath/rdmacm/rdma_cm/soft_id.hpp"

namespace rdmacm {

std::unique_ptr<SoftProvider> SoftProvider::create(ipath::ControlLoop& loop) {
    return std::make_unique<rdma_cm::Devices>(loop);
}

namespace rdma_cm {

std::unique_ptr<ProviderId> Devices::create_id(rdma_port_space space) {
    if (space != RDMA_PS_TCP && space != port_space_sdp && !is_datagram(space))
        throw ipath::SetupError{"unknown port space", "use TCP, UDP, IPOIB or SDP", EPROTONOSUPPORT};
    return std::make_unique<SoftId>(*this, space);
}

ipath::Subscription Devices::add(std::shared_ptr<Network> network) {
    const std::shared_ptr<ipath::Port> port = network->port();
    const auto device = std::make_shared<Device>(Device{std::move(network), IbCm::of(port)});
    device->watches = {device->network->on_change([&it = *device] {
                           for (SoftId* id : it.ids) id->on_device_change();
                       }),
                       port->on_event([this, weak = std::weak_ptr{device}](ipath::PortEvent event) {
                           if (event == ipath::PortEvent::removed) remove(weak.lock());
                       })};
    devices_.push_back(device);
    ipath::Subscription added{[this, device] { remove(device); }};
    for (auto& [id, service] : services_) listen_on(*device->cm, *port, id, service);
    return added;
}

void Devices::remove(const std::shared_ptr<Device>& device) {
    if (std::exchange(device->removed, true)) return;
    std::erase(devices_, device);
    device->watches = {};
    for (SoftId* id : device->ids) id->on_device_change();
    // An id may keep the device, but its IP interface is free to go.
    device->network.reset();
    if (std::ranges::none_of(devices_, [&](const auto& other) { return other->cm == device->cm; }))
        for (auto& [id, service] : services_) service.on_ports.erase(device->cm.get());
}

std::shared_ptr<Device> Devices::find(const std::function<bool(const Network&)>& fits) const {
    const auto found =
        std::ranges::find_if(devices_, [&](const auto& device) { return fits(*device->network); });
    return found == devices_.end() ? nullptr : *found;
}

ipath::Subscription Devices::serve(rdma_port_space space, uint16_t port) {
    const uint64_t id = service_id(space, port);
    Service& service = services_[id];
    ++service.listeners;
    ipath::Subscription served{[this, id] {
        if (--services_.at(id).listeners == 0) services_.erase(id);
    }};
    for (const auto& device : devices_) listen_on(*device->cm, *device->network->port(), id, service);
    return served;
}

// A request that finds no listener is dropped here, which rejects it.
void Devices::listen_on(IbCm& cm, const ipath::Port& port, uint64_t id, Service& service) {
    if (service.on_ports.contains(&cm)) return;
    IbCm::Listener listener;
    if (is_datagram(rdma_port_space(id >> 16))) {
        listener.look_up = [this, &port, id](std::unique_ptr<PendingLookup> lookup,
                                             const LookupRequest& request) {
            if (const auto to = address(port, id, request.path, request.private_data))
                to->listener->on_request(to->device, to->header, request.path, std::move(lookup));
        };
    } else {
        listener.connect = [this, &port, id](std::unique_ptr<Connection> connection,
                                             const ConnectRequest& request) {
            const auto to = address(port, id, request.path, request.offer.private_data);
            if (to && request.type == IBV_QPT_RC)
                to->listener->on_request(to->device, to->header, request, std::move(connection));
        };
    }
    service.on_ports.emplace(&cm, cm.listen(id, std::move(listener)));
}

std::optional<Devices::Addressed> Devices::address(const ipath::Port& port, uint64_t id, const Path& path,
                                                   ipath::Bytes private_data) const {
    const auto space = rdma_port_space(id >> 16);
    const auto header = read_ip_header(space, private_data);
    if (!header) return std::nullopt;
    const bool from_here = port.attributes().owns(path.address.dlid) || port.attributes().owns(path.dgid);
    // The address must be of the partition that the request came in, and its source reachable there.
    auto device = find([&](const Network& network) {
        if (network.port().get() != &port || !same_partition(network.pkey(), path.pkey)) return false;
        if (is_loopback(header->destination)) return from_here;
        return network.has_address(header->destination) && network.source_for(header->source.ip).has_value();
    });
    SoftId* listener = ports_.listener_for(space, {header->destination, uint16_t(id)});
    if (!device || listener == nullptr) return std::nullopt;
    return Addressed{listener, std::move(device), *header};
}

}  // namespace rdma_cm
}  // namespace rdmacm
