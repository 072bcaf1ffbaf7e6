#include "ipath/rdmacm/kernel/channel.hpp"

#include "ipath/ipath_pmd/verbs/device.hpp"
#include "ipath/rdmacm/kernel/kernel_id.hpp"

namespace rdmacm {

std::unique_ptr<KernelProvider> KernelProvider::create(ipath::ControlLoop& loop) {
    return std::make_unique<kernel::Channel>(loop);
}

namespace kernel {

using ipath::SetupError;

Channel::Channel(ipath::ControlLoop& loop)
    : KernelProvider{loop}, channel_{rdma_create_event_channel(), rdma_destroy_event_channel} {
    if (!channel_)
        throw SetupError::from_errno(
            errno, "open the kernel's RDMA CM",
            "run `modprobe rdma_ucm`, and give this user access to /dev/infiniband/rdma_cm");
    watch_ = ipath::verbs::watch_without_blocking(loop, channel_->fd, [this] { read_events(); });
}

std::unique_ptr<ProviderId> Channel::create_id(rdma_port_space space) {
    if (space == port_space_sdp)
        throw SetupError{"Linux has no SDP port space", "use a shm: or cable: link", EPROTONOSUPPORT};
    rdma_cm_id* id = nullptr;
    if (rdma_create_id(channel_.get(), &id, nullptr, space) != 0)
        throw SetupError::from_errno(errno, "create an id");
    return std::make_unique<KernelId>(*this, id);
}

ipath::Subscription Channel::add(std::shared_ptr<ipath::Port> port) {
    ports_.push_back(port);
    return ipath::Subscription{[this, port = std::move(port)] {
        ports_.erase(std::ranges::find(ports_, port));
        if (std::ranges::count(ports_, port) > 0) return;
        for (KernelId* id : ids_) id->on_port_removed(*port);
    }};
}

ipath::Subscription Channel::enlist(KernelId& id) {
    ids_.insert(&id);
    return ipath::Subscription{[this, &id] { ids_.erase(&id); }};
}

std::shared_ptr<ipath::Port> Channel::port_of(const rdma_cm_id& id) const {
    const auto found = std::ranges::find(ports_, link_of(id), &ipath::Port::name);
    return found == ports_.end() ? nullptr : *found;
}

void Channel::read_events() {
    constexpr int events_per_turn = 128;
    rdma_cm_event* event = nullptr;
    for (int count = 0; count < events_per_turn && rdma_get_cm_event(channel_.get(), &event) == 0; ++count) {
        rdma_cm_id* request = event->event == RDMA_CM_EVENT_CONNECT_REQUEST ? event->id : nullptr;
        auto& id = *static_cast<KernelId*>((request != nullptr ? event->listen_id : event->id)->context);
        EventData data = read_event(*event);
        rdma_ack_cm_event(event);  // First, or destroying the id would wait for it.
        if (request != nullptr) {
            id.hear_request(std::move(data), std::make_unique<KernelId>(*this, request));
        } else {
            id.hear(std::move(data));
        }
    }
}

}  // namespace kernel
}  // namespace rdmacm
