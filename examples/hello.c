/* Plain C on a net_ipoib port: shows the port, finds a neighbour, sends it one UDP datagram, and prints the
 * answer.
 *
 *   cc hello.c -o hello $(pkg-config --cflags --libs libipath)
 *   ./hello [EAL options] --vdev net_ipoib0,link=LINK,ip=ADDRESS/LENGTH -- ADDRESS PEER TEXT
 */

#include <arpa/inet.h>
#include <inttypes.h>
#include <ipath/rte_pmd_ipoib.h>
#include <rte_cycles.h>
#include <rte_ethdev.h>
#include <rte_ip.h>
#include <rte_udp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { port = 0, echo_port = 7, longest_text = 1024, patience_ms = 60000 };

static void check(int result, const char* step) {
    if (result < 0) rte_exit(EXIT_FAILURE, "cannot %s: %s\n", step, strerror(-result));
}

/* Waits a millisecond, and ends the program once it has waited too long in all. */
static void wait_for(const char* what) {
    static int waited_ms;
    if (++waited_ms > patience_ms) rte_exit(EXIT_FAILURE, "gave up: %s\n", what);
    rte_delay_us_sleep(1000);
}

static void start_port(struct rte_mempool* pool) {
    const struct rte_eth_conf defaults = {0};
    check(rte_eth_dev_configure(port, 1, 1, &defaults), "configure the port");
    check(rte_eth_rx_queue_setup(port, 0, 0, rte_socket_id(), NULL, pool), "set up the receive queue");
    check(rte_eth_tx_queue_setup(port, 0, 0, rte_socket_id(), NULL), "set up the transmit queue");
    check(rte_eth_dev_start(port), "start the port");
    for (char why[256];; wait_for(why)) {
        check(rte_pmd_ipoib_why_down(port, why, sizeof why), "ask for the link's state");
        if (why[0] == '\0') return;
    }
}

static void print_address(const char* whose, const struct rte_pmd_ipoib_addr* address) {
    printf("%s", whose);
    for (int i = 0; i < RTE_PMD_IPOIB_ADDR_LEN; ++i) printf("%c%02x", i == 0 ? ' ' : ':', address->bytes[i]);
    printf("\n");
}

static void show_port(void) {
    struct rte_pmd_ipoib_info info;
    check(rte_pmd_ipoib_get_info(port, &info), "read the port");
    printf("GUID 0x%016" PRIx64 ", LID %u, P_Key 0x%04x, MTU %u\n", info.guid, info.lid, info.pkey,
           info.datagram_mtu);
    print_address("we are", &info.addr);
}

static struct rte_ether_addr find_neighbor(struct in_addr peer) {
    struct rte_pmd_ipoib_addr address;
    int result;
    while ((result = rte_pmd_ipoib_resolve(port, AF_INET, &peer, &address)) == -EAGAIN)
        wait_for("the peer does not answer ARP");
    check(result, "resolve the peer");
    print_address("the peer is", &address);

    struct rte_ether_addr alias;
    check(rte_pmd_ipoib_addr_to_alias(port, &address, &alias), "give the peer an alias");
    return alias;
}

static void send_text(struct rte_mempool* pool, struct in_addr own, struct in_addr peer, const char* text) {
    struct rte_mbuf* frame = rte_pktmbuf_alloc(pool);
    if (frame == NULL) check(-ENOMEM, "make a frame");
    const uint16_t size = strlen(text);
    memcpy(rte_pktmbuf_append(frame, size), text, size);

    struct rte_udp_hdr* udp = (void*)rte_pktmbuf_prepend(frame, sizeof *udp);
    *udp = (struct rte_udp_hdr){htons(echo_port), htons(echo_port), htons(frame->data_len), 0};
    struct rte_ipv4_hdr* ip = (void*)rte_pktmbuf_prepend(frame, sizeof *ip);
    *ip = (struct rte_ipv4_hdr){.version_ihl = RTE_IPV4_VHL_DEF,
                                .total_length = htons(frame->data_len),
                                .time_to_live = 64,
                                .next_proto_id = IPPROTO_UDP,
                                .src_addr = own.s_addr,
                                .dst_addr = peer.s_addr};
    ip->hdr_checksum = rte_ipv4_cksum(ip);
    struct rte_ether_hdr* ethernet = (void*)rte_pktmbuf_prepend(frame, sizeof *ethernet);
    *ethernet =
        (struct rte_ether_hdr){.dst_addr = find_neighbor(peer), .ether_type = htons(RTE_ETHER_TYPE_IPV4)};

    while (rte_eth_tx_burst(port, 0, &frame, 1) == 0) wait_for("the link takes nothing");
}

static void print_answer(void) {
    const int headers =
        sizeof(struct rte_ether_hdr) + sizeof(struct rte_ipv4_hdr) + sizeof(struct rte_udp_hdr);
    for (int answered = 0; !answered;) {
        struct rte_mbuf* frame;
        while (rte_eth_rx_burst(port, 0, &frame, 1) == 0) wait_for("the peer does not echo");
        answered = RTE_ETH_IS_IPV4_HDR(frame->packet_type) &&
                   (frame->packet_type & RTE_PTYPE_L4_MASK) == RTE_PTYPE_L4_UDP && frame->data_len >= headers;
        if (answered)
            printf("it says %.*s\n", frame->data_len - headers,
                   rte_pktmbuf_mtod_offset(frame, char*, headers));
        rte_pktmbuf_free(frame);
    }
}

int main(int argc, char** argv) {
    const int parsed = rte_eal_init(argc, argv);
    if (parsed < 0) check(-rte_errno, "start DPDK");
    argv += parsed;
    struct in_addr own, peer;
    if (argc - parsed != 4 || inet_pton(AF_INET, argv[1], &own) != 1 ||
        inet_pton(AF_INET, argv[2], &peer) != 1 || strlen(argv[3]) > longest_text)
        rte_exit(EXIT_FAILURE, "after --, give our IPv4 address, the peer's, and a short text\n");

    struct rte_mempool* pool =
        rte_pktmbuf_pool_create("frames", 4095, 64, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
    if (pool == NULL) check(-rte_errno, "make mbufs");
    start_port(pool);
    show_port();
    send_text(pool, own, peer, argv[3]);
    print_answer();

    check(rte_eth_dev_stop(port), "stop the port");
    check(rte_eth_dev_close(port), "close the port");
    return rte_eal_cleanup();
}
