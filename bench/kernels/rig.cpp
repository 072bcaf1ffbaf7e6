#include "rig.hpp"

#include "ipath/core/error.hpp"
#include "ipath/inet/ip.hpp"

namespace ipath::bench {

Ports::Ports() {
    const auto is_active = [](const Port& port) { return port.attributes().state == IBV_PORT_ACTIVE; };
    wait_for([&] { return is_active(*a) && is_active(*b); }, "the subnet manager");
}

void Ports::wait_for(const std::function<bool()>& done, const char* what) {
    if (!loop.run_until(done, 60s)) throw SetupError{std::string{"waited in vain for "} + what};
}

Hosts::Hosts(ipoib::Mode mode)
    : from{ipoib::Interface::open("from", a, {.mode = mode}, {{pool.get()}, {SOCKET_ID_ANY}})},
      to{ipoib::Interface::open("to", b, {.mode = mode}, {{pool.get()}, {SOCKET_ID_ANY}})} {
    from->set_addresses({{host(1), 15}});
    to->set_addresses({{host(2), 15}});
    wait_for([&] { return from->is_up() && to->is_up(); }, "the broadcast group");
}

Burst make_packets(rte_mempool* pool, Burst room, const inet::IpAddress& to, uint16_t size) {
    if (rte_pktmbuf_alloc_bulk(pool, room.data(), room.size()) != 0) throw SetupError{"the pool is empty"};
    inet::Ipv4Header header{0x45, 0, size, 0, 0, 64, inet::Protocol::udp, 0, {198, 18, 0, 1}};
    std::ranges::copy(to.wire(), header.destination.begin());
    for (rte_mbuf* packet : room) {
        packet->pkt_len = packet->data_len = size;
        store(rte_pktmbuf_mtod(packet, void*), header);
    }
    return room;
}

}  // namespace ipath::bench
