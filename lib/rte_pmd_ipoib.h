/* IPoIB's own controls on a net_ipoib port, for C and C++. Link with `pkg-config libipath`.
 *
 * These calls take the driver's control lock, so they are not for a forwarding loop. Any thread may make
 * them, but not while another configures, starts, stops or closes the port.
 *
 * Each returns 0 or a negative errno:
 *   -ENODEV    there is no such port
 *   -ENOTSUP   it is another driver's
 *   -EINVAL    a null pointer, or a value that is out of range
 *   -ENETDOWN  the call needs a started port
 */
#ifndef RTE_PMD_IPOIB_H
#define RTE_PMD_IPOIB_H

#include <infiniband/verbs.h>
#include <rte_ether.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RTE_PMD_IPOIB_ADDR_LEN 20

/* A link address as on the wire, and as Linux shows it: flags, a QPN of three bytes, and a GID. */
struct rte_pmd_ipoib_addr {
    uint8_t bytes[RTE_PMD_IPOIB_ADDR_LEN];
};

enum rte_pmd_ipoib_mode {
    RTE_PMD_IPOIB_MODE_DATAGRAM,
    RTE_PMD_IPOIB_MODE_CONNECTED,
};

/* Numbers are in the host's byte order. */
struct rte_pmd_ipoib_info {
    enum rte_pmd_ipoib_mode mode;

    /* Of the InfiniBand port, which several ethdevs may share. */
    enum ibv_port_state port_state;
    uint64_t guid;
    uint16_t lid; /* 0 until a subnet manager has given one. */
    uint16_t sm_lid;

    /* These are zero while the ethdev is stopped. The address changes with each start. */
    struct rte_pmd_ipoib_addr addr;
    uint16_t pkey;         /* The table entry in use, with its membership bit; 0 if there is none. */
    uint16_t datagram_mtu; /* What every destination can take, groups included. */
};

int rte_pmd_ipoib_get_info(uint16_t port_id, struct rte_pmd_ipoib_info* info);

/* Writes the cause and the remedy in one line, cut to fit `size`. It is empty while the link is up. */
int rte_pmd_ipoib_why_down(uint16_t port_id, char* text, size_t size);

/* As the device argument mode=. Call it before rte_eth_dev_configure(), since it changes the largest MTU.
 *   -EBUSY   the port is started
 *   -EINVAL  an MTU has been set that is too high for datagrams
 */
int rte_pmd_ipoib_set_mode(uint16_t port_id, enum rte_pmd_ipoib_mode mode);

/* Finds a neighbour by ARP or ND, on a port that has ip=. `family` is AF_INET or AF_INET6, and `ip` points to
 * a struct in_addr or in6_addr. It never waits: the first call asks, and a later one has the answer.
 *   -EAGAIN       there is no answer yet; give up when you see fit
 *   -ENETUNREACH  `ip` is on none of the port's subnets, or the port has no ip=
 */
int rte_pmd_ipoib_resolve(uint16_t port_id, int family, const void* ip, struct rte_pmd_ipoib_addr* addr);

/* The Ethernet address that stands for a link address. Frames to it go there from now on, with no ARP or ND.
 *   -EINVAL  `addr` is not one interface's
 */
int rte_pmd_ipoib_addr_to_alias(uint16_t port_id, const struct rte_pmd_ipoib_addr* addr,
                                struct rte_ether_addr* alias);

/* The link address behind an alias, such as the source of a received frame.
 *   -ENOENT  the port does not know the alias
 */
int rte_pmd_ipoib_alias_to_addr(uint16_t port_id, const struct rte_ether_addr* alias,
                                struct rte_pmd_ipoib_addr* addr);

/* Joins or leaves one IP multicast group, as an IGMP or MLD report from the application does. `family` and
 * `group` are as for rte_pmd_ipoib_resolve(). The SA is asked in the background, and a join outlasts a stop.
 *   -ENOSPC  the port is in as many groups as it can be
 */
int rte_pmd_ipoib_join(uint16_t port_id, int family, const void* group);
int rte_pmd_ipoib_leave(uint16_t port_id, int family, const void* group);

#ifdef __cplusplus
}
#endif

#endif
