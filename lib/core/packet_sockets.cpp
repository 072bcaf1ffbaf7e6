#include "ipath/core/packet_sockets.hpp"

#include <ethdev_driver.h>
#include <fcntl.h>
#include <linux/ethtool.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "ipath/core/error.hpp"
#include "ipath/core/ethernet_quirks.hpp"
#include "ipath/core/file_descriptor.hpp"

namespace ipath {
namespace {

// How the driver's private structures begin, in DPDK 22.11 to 24.11.
struct Internals {
    unsigned queues;
    int interface;
    char* name;
    rte_ether_addr mac;
    tpacket_req geometry;
};
struct Ring {
    int socket;
    unsigned transmit_room;  // Padding, in a receive queue.
    iovec* frames;
    uint8_t* memory;  // A socket's transmit ring follows its receive ring.
    unsigned frame_count;
    unsigned next_frame;
};

void check(bool done, const Internals& port) {
    if (!done)
        throw SetupError::from_errno(errno, std::string{"open a packet socket on "} + port.name,
                                     "keep CAP_NET_RAW, and bring the interface up");
}

template <class T>
bool set_option(int socket, int name, const T& value) {
    return setsockopt(socket, SOL_PACKET, name, &value, sizeof value) == 0;
}

int option(int socket, int name) {
    int value = 0;
    socklen_t size = sizeof value;
    getsockopt(socket, SOL_PACKET, name, &value, &size);
    return value;
}

// The driver puts its sockets in a fanout group that reassembles IPv4, and a socket cannot leave its group.
// So a new one takes over the descriptor and the memory of the old.
void replace_socket(const Internals& port, Ring& rx, Ring& tx) {
    const FileDescriptor fresh{socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0)};
    check(bool{fresh}, port);
    for (const int name : {PACKET_VERSION, PACKET_LOSS, PACKET_QDISC_BYPASS})
        check(set_option(fresh.get(), name, option(rx.socket, name)), port);
    const sockaddr_ll address{
        .sll_family = AF_PACKET, .sll_protocol = RTE_BE16(ETH_P_ALL), .sll_ifindex = port.interface};
    const size_t size = size_t{2} * port.geometry.tp_block_size * port.geometry.tp_block_nr;
    check(set_option(fresh.get(), PACKET_RX_RING, port.geometry) &&
              set_option(fresh.get(), PACKET_TX_RING, port.geometry) &&
              bind(fresh.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
              mmap(rx.memory, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fresh.get(), 0) !=
                  MAP_FAILED &&
              dup3(fresh.get(), rx.socket, O_CLOEXEC) >= 0,
          port);
    rx.next_frame = tx.next_frame = 0;
}

// For good, since another port or process may have opened the interface by the time that we close it.
void turn_gro_off(unsigned interface) {
    if (EthernetQuirks::ethtool(interface, ETHTOOL_GGRO).value_or(0) == 0) return;
    if (!EthernetQuirks::ethtool(interface, ETHTOOL_SGRO, 0))
        throw SetupError::from_errno(errno, "turn GRO off, which makes frames too long for net_af_packet",
                                     "run `ethtool -K INTERFACE gro off` as root");
}

}  // namespace

void receive_frames_unjoined(uint16_t port) {
    const rte_eth_dev_data& data = *rte_eth_devices[port].data;
    const auto& internals = *static_cast<const Internals*>(data.dev_private);
    constexpr int mode_shift = 16;
    int group = PACKET_FANOUT_FLAG_UNIQUEID << mode_shift;
    for (uint16_t queue = 0; queue < data.nb_rx_queues; ++queue) {
        Ring& rx = *static_cast<Ring*>(data.rx_queues[queue]);
        Ring unused{};
        replace_socket(internals, rx,
                       queue < data.nb_tx_queues ? *static_cast<Ring*>(data.tx_queues[queue]) : unused);
        if (data.nb_rx_queues == 1) break;
        check(set_option(rx.socket, PACKET_FANOUT, group | PACKET_FANOUT_HASH << mode_shift), internals);
        group = uint16_t(option(rx.socket, PACKET_FANOUT));
    }
    turn_gro_off(internals.interface);
}

}  // namespace ipath
