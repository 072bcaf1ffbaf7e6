// Somebody else's application. It returns one IPv4 packet to its sender through the native API, on a port
// that it shares with the net_ipoib device among its EAL options.

#include <cstdio>
#include <thread>

#include <ipath/core/control_thread.hpp>
#include <ipath/core/error.hpp>
#include <ipath/fabric/port_registry.hpp>
#include <ipath/ipoib/interface.hpp>
#include <ipath/rte_pmd_ipoib.h>
#include <rte_ip.h>

using namespace std::chrono_literals;

int main(int argc, char** argv) try {
    const ipath::Eal eal{argc, argv};
    if (argc != 4) throw ipath::SetupError{"wrong arguments", "after --, give LINK GUID ADDRESS/LENGTH"};
    ipath::PortOptions port;
    port.set("link", argv[1]);
    port.set("guid", argv[2]);

    const auto pool = ipath::make_pool("packets", 4095, RTE_MBUF_DEFAULT_DATAROOM, SOCKET_ID_ANY);
    const auto loop = ipath::background_control_loop();
    std::unique_lock control{*loop};
    const auto ib = ipoib::Interface::open("ib0", ipath::open_port(*loop, port), {},
                                           {.receive_pools = {pool.get()}, .send_sockets = {SOCKET_ID_ANY}});
    ib->set_addresses({ipath::inet::Prefix::parse(argv[3])});
    ipath::inet::RxQueue& in = ib->rx_queue(0);
    ipath::inet::TxQueue& out = ib->tx_queue(0);
    control.unlock();

    rte_mbuf* packet = nullptr;
    while (in.receive({&packet, 1}) == 0) std::this_thread::sleep_for(1ms);
    rte_pmd_ipoib_info ethdev{};
    rte_pmd_ipoib_get_info(0, &ethdev);
    std::printf("the ethdev has LID %u\n", ethdev.lid);

    auto* header = rte_pktmbuf_mtod(packet, rte_ipv4_hdr*);
    const rte_be32_t sender = header->src_addr;
    header->src_addr = header->dst_addr;
    header->dst_addr = sender;
    const ipath::inet::Adjacency* on_link = nullptr;
    while (out.send({&packet, 1}, &on_link) == 0) std::this_thread::sleep_for(1ms);
    std::getchar();

    control.lock();
    return 0;
} catch (const ipath::SetupError& error) {
    std::fprintf(stderr, "consumer: %s\n", error.what());
    return 1;
}
