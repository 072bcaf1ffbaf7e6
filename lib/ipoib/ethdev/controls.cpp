// The C calls of rte_pmd_ipoib.h.

#include <rte_ethdev.h>
#include <rte_string_fns.h>

#include "ipath/ipoib/ethdev/device.hpp"
#include "ipath/ipoib/ethdev/guarded.hpp"
#include "ipath/rte_pmd_ipoib.h"

namespace ipoib::ethdev {
namespace {

static_assert(sizeof(rte_pmd_ipoib_addr) == sizeof(HardwareAddress));

// Calls `use` under the control loop's lock. Its result is 0 or a negative errno.
int with_device(uint16_t port_id, const std::function<int(Device&)>& use) {
    if (rte_eth_dev_is_valid_port(port_id) == 0) return -ENODEV;
    Device* device = find_device(port_id);
    if (device == nullptr) return -ENOTSUP;
    const std::scoped_lock lock{device->loop()};
    int result = 0;
    const int failure = guarded(device->name().c_str(), [&] { result = use(*device); });
    return failure != 0 ? failure : result;
}

int with_bridge(uint16_t port_id, const std::function<int(Bridge&)>& use) {
    return with_device(port_id,
                       [&](Device& device) { return device.bridge() ? use(*device.bridge()) : -ENETDOWN; });
}

std::optional<IpAddress> ip_address(int family, const void* bytes) {
    if (bytes == nullptr || (family != AF_INET && family != AF_INET6)) return std::nullopt;
    return family == AF_INET ? IpAddress::from_v4(bytes) : IpAddress::from_v6(bytes);
}

int set_membership(uint16_t port_id, const std::optional<IpAddress>& group, bool joined) {
    if (!group || !group->is_multicast()) return -EINVAL;
    return with_bridge(port_id, [&](Bridge& bridge) {
        return bridge.translator().set_membership(*group, joined) ? 0 : -ENOSPC;
    });
}

}  // namespace

extern "C" {

int rte_pmd_ipoib_get_info(uint16_t port_id, rte_pmd_ipoib_info* info) {
    if (info == nullptr) return -EINVAL;
    return with_device(port_id, [info](Device& device) {
        const PortAttributes& port = device.port().attributes();
        const bool connected = device.arguments().interface.mode == Mode::connected;
        *info = {.mode = connected ? RTE_PMD_IPOIB_MODE_CONNECTED : RTE_PMD_IPOIB_MODE_DATAGRAM,
                 .port_state = port.state,
                 .guid = raw(port.guid()),
                 .lid = raw(port.lid),
                 .sm_lid = raw(port.sm_lid)};
        if (device.bridge() == nullptr) return 0;
        const Engine& engine = device.bridge()->engine();
        store(&info->addr, engine.address());
        info->pkey = raw(engine.carrier().pkey());
        info->datagram_mtu = uint16_t(engine.published().datagram_mtu);
        return 0;
    });
}

int rte_pmd_ipoib_why_down(uint16_t port_id, char* text, size_t size) {
    if (text == nullptr || size == 0) return -EINVAL;
    return with_device(port_id, [&](Device& device) {
        const std::string why = device.bridge() ? device.bridge()->engine().carrier().why_down()
                                                : "the port is stopped; call rte_eth_dev_start()";
        rte_strlcpy(text, why.c_str(), size);
        return 0;
    });
}

int rte_pmd_ipoib_set_mode(uint16_t port_id, rte_pmd_ipoib_mode mode) {
    if (mode != RTE_PMD_IPOIB_MODE_DATAGRAM && mode != RTE_PMD_IPOIB_MODE_CONNECTED) return -EINVAL;
    return with_device(port_id, [mode](Device& device) {
        if (device.bridge()) return -EBUSY;
        device.set_mode(mode == RTE_PMD_IPOIB_MODE_CONNECTED ? Mode::connected : Mode::datagram);
        return 0;
    });
}

int rte_pmd_ipoib_resolve(uint16_t port_id, int family, const void* ip, rte_pmd_ipoib_addr* addr) {
    const auto address = ip_address(family, ip);
    if (!address || addr == nullptr) return -EINVAL;
    return with_bridge(port_id, [&](Bridge& bridge) {
        inet::Resolver& resolver = bridge.engine().resolver();
        if (!bridge.engine().options().resolves || !resolver.is_on_link(*address)) return -ENETUNREACH;
        resolver.resolve(*address);
        const auto found = resolver.link_address_of(*address);
        if (!found) return -EAGAIN;
        store(addr, HardwareAddress::of(*found));
        return 0;
    });
}

int rte_pmd_ipoib_addr_to_alias(uint16_t port_id, const rte_pmd_ipoib_addr* addr, rte_ether_addr* alias) {
    if (addr == nullptr || alias == nullptr || !load<HardwareAddress>(addr).is_unicast()) return -EINVAL;
    return with_bridge(port_id, [&](Bridge& bridge) {
        store(alias, bridge.translator().aliases().learn(load<HardwareAddress>(addr)));
        return 0;
    });
}

int rte_pmd_ipoib_alias_to_addr(uint16_t port_id, const rte_ether_addr* alias, rte_pmd_ipoib_addr* addr) {
    if (alias == nullptr || addr == nullptr) return -EINVAL;
    return with_bridge(port_id, [&](Bridge& bridge) {
        const auto found = bridge.translator().aliases().address_of(load<Mac>(alias));
        if (!found) return -ENOENT;
        store(addr, *found);
        return 0;
    });
}

int rte_pmd_ipoib_join(uint16_t port_id, int family, const void* group) {
    return set_membership(port_id, ip_address(family, group), true);
}

int rte_pmd_ipoib_leave(uint16_t port_id, int family, const void* group) {
    return set_membership(port_id, ip_address(family, group), false);
}

}  // extern "C"

}  // namespace ipoib::ethdev
