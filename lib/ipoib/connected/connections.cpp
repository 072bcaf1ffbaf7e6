#include "ipath/ipoib/connected/connections.hpp"

#include <rte_random.h>
#include <unistd.h>

#include "ipath/ipoib/engine.hpp"

namespace ipoib::connected {
namespace {

ConnectedOptions channel_options(const Engine& engine) {
    const DatagramOptions datagram = engine.channel_options();
    return {.receive_queues = datagram.receive_queues,
            .send_queues = datagram.send_queues,
            .frame_header = datagram.frame_header,
            .mbuf_port = datagram.mbuf_port};
}

}  // namespace

std::shared_ptr<rdmacm::IbCm> connection_manager(const std::shared_ptr<Port>& port) {
    try {
        return rdmacm::IbCm::of(port);
    } catch (const SetupError&) {
        if (access("/sys/module/ib_cm", F_OK) != 0) throw;
        throw SetupError{
            "mode=connected needs the connection manager of " + port->name() + ", and the kernel has it",
            "use mode=datagram, or unload the kernel's ib_cm, and with it the kernel's IPoIB and RDMA CM: "
            "modprobe -r ib_ipoib rdma_ucm rdma_cm ib_cm",
            EBUSY};
    }
}

Connections::Connections(Engine& engine, const std::shared_ptr<Port>& port, const TooBig& too_big)
    : cm_{connection_manager(port)},
      channel_{port->open_connected(channel_options(engine))},
      drain_{[&loop = port->loop()] { loop.readers().drain(); }},
      exchange_{port->loop(),
                *cm_,
                *channel_,
                engine.carrier(),
                engine.options().interface.connections,
                {.qpn = engine.channel().qpn(), .incarnation = rte_rand() | 1}},
      dialer_{exchange_, engine.options().send_queues.size()},
      acceptor_{exchange_, engine.options().receive_queues.size(),
                std::bind_front(&Dialer::greeted, &dialer_)} {
    const EngineOptions& options = engine.options();
    for (size_t queue = 0; queue < options.send_queues.size(); ++queue) {
        const int socket = options.send_queues[queue].socket;
        const Sender::Parts parts{engine.channel().sender(queue), channel_->sender(queue),
                                  engine.published().datagram_mtu, queue, options.frame_header};
        senders_.push_back(make_on_socket<Sender>(socket, parts, port->loop(), too_big, socket));
    }
    for (size_t queue = 0; queue < options.receive_queues.size(); ++queue)
        receivers_.push_back(make_on_socket<Receiver>(options.receive_queues[queue].socket,
                                                      engine.channel().receiver(queue),
                                                      channel_->receiver(queue)));
}

void Connections::listen(bool on) {
    acceptor_.listen(on);
    if (!on) acceptor_.close_all();
}

void Connections::set_mtu(uint32_t mtu) {
    if (exchange_.greeting.mtu() == mtu) return;
    exchange_.greeting.receive_size = uint32_t(mtu + sizeof(PayloadTag));
    dialer_.close_all();
    acceptor_.close_all();
}

std::vector<ConnectionEntry> Connections::list() const {
    std::vector<ConnectionEntry> entries;
    dialer_.list(entries);
    acceptor_.list(entries);
    return entries;
}

void Connections::report(Tally& tally) const {
    channel_->report(tally);
    for (const auto& sender : senders_) sender->report(tally);
    exchange_.events.report(tally, "connections_");
}

}  // namespace ipoib::connected
