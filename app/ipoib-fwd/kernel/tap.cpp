#include "kernel/tap.hpp"

#include <cstring>

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include "ipath/core/error.hpp"
#include "ipath/core/log.hpp"

#include "config/rules.hpp"
#include "control/host.hpp"

namespace ipath::router {
namespace {

using inet::EthernetHeader;
using inet::EtherType;

// OSPF's and VRRP's. They are joined from the start, so that a daemon hears its peers as soon as it listens.
constexpr std::array routing_groups{"224.0.0.5", "224.0.0.6", "224.0.0.18", "ff02::5", "ff02::6", "ff02::12"};
constexpr inet::MacAddress router_mac{2, 0, 0, 0, 0, 1};
constexpr size_t largest_frame = sizeof(EthernetHeader) + sizeof(inet::Ipv6Header) + UINT16_MAX;
// More than the kernel can have to say in answer to what a worker gives it in one turn.
constexpr size_t frames_per_turn = 2 * Punts::capacity;

FileDescriptor create(const std::string& name) {
    FileDescriptor device{open("/dev/net/tun", O_RDWR | O_CLOEXEC | O_NONBLOCK)};
    ifreq request{};
    name.copy(request.ifr_name, IFNAMSIZ - 1);
    request.ifr_flags = short(IFF_TAP | IFF_NO_PI | IFF_TUN_EXCL);
    if (device && ioctl(device.get(), TUNSETIFF, &request) == 0) return device;
    const int code = errno;
    throw SetupError::from_errno(code, "make the tap " + quote(name),
                                 code == EBUSY ? "use a name that no interface has"
                                               : "run with CAP_NET_ADMIN and access to /dev/net/tun");
}

void set_option(const std::string& tap, std::string_view family, std::string_view option, char value) {
    const std::string path = fmt::format("/proc/sys/net/{}/conf/{}/{}", family, tap, option);
    const FileDescriptor file{open(path.c_str(), O_WRONLY | O_CLOEXEC)};
    if (!file && errno == ENOENT) return;  // The kernel has no IPv6.
    if (!file || write(file.get(), &value, 1) != 1)
        throw SetupError::from_errno(errno, "write " + path, "let the router write to /proc/sys/net");
}

}  // namespace

Tap::Tap(ControlLoop& loop, RoutedPort& port, Host& host, Netlink& requests)
    : port_{port},
      host_{host},
      requests_{requests},
      name_{port.config().tap},
      mac_{2, 0, 0, 1, uint8_t(raw(port.id()) >> 8), uint8_t(raw(port.id()))},
      device_{create(name_)},
      index_{if_nametoindex(name_.c_str())},
      buffer_(largest_frame) {
    follow_port();
    configure();
    for (const char* group : routing_groups)
        subscriptions_.push_back(port.interface().join(inet::IpAddress::parse(group)));
    subscriptions_.push_back(port.interface().on_change([this] { follow_port(); }));
    subscriptions_.push_back(loop.watch(device_.get(), [this] { read(); }));
    port.to_kernel = [this](const rte_mbuf* packet) { return write(packet); };
}

ifinfomsg& Tap::start_link_change() {
    auto& link = requests_.start<ifinfomsg>(RTM_SETLINK, NLM_F_ACK);
    link.ifi_index = int(index_);
    return link;
}

void Tap::configure() {
    set_option(name_, "ipv4", "promote_secondaries", '1');  // An address outlives others of its subnet.
    set_option(name_, "ipv6", "addr_gen_mode", '1');        // The link-local address is the port's.
    set_option(name_, "ipv6", "accept_ra", '0');            // A router solicits no routers.
    ifinfomsg& link = start_link_change();
    link.ifi_flags = link.ifi_change = IFF_UP | IFF_NOARP;
    mnl_attr_put(requests_.request(), IFLA_ADDRESS, mac_.size(), mac_.data());
    if (const int code = requests_.call()) throw SetupError::from_errno(code, "bring up " + quote(name_));
}

void Tap::follow_port() {
    const int carrier = port_.interface().is_up() ? 1 : 0;
    if (carrier != 0) {  // An InfiniBand port has no MTU until then.
        start_link_change();
        mnl_attr_put_u32(requests_.request(), IFLA_MTU,
                         std::min<uint32_t>(port_.interface().mtu(), UINT16_MAX - sizeof(EthernetHeader)));
        if (const int code = requests_.call())
            log::warning("tap {}: cannot set its MTU: {}", name_, std::strerror(code));
    }
    ioctl(device_.get(), TUNSETCARRIER, &carrier);
}

std::vector<inet::Prefix> Tap::reconcile(const std::set<inet::Prefix>& in_kernel) {
    // In order, because the kernel's daemons speak from the first.
    std::vector<inet::Prefix> own = port_.config().addresses;
    if (const inet::IpAddress link_local = port_.interface().link_local_address(); link_local.is_link_local())
        own.push_back({link_local, 64});
    std::set<inet::Prefix> wanted{own.begin(), own.end()};

    std::vector<inet::Prefix> others;
    for (const inet::Prefix& address : in_kernel) {
        if (wanted.contains(address)) continue;
        if (given_.contains(address))
            change_address(RTM_DELADDR, address);
        else if (inet::is_host_address(address.address))
            others.push_back(address);
    }
    for (const inet::Prefix& address : own)
        if (!in_kernel.contains(address)) change_address(RTM_NEWADDR, address);
    given_ = std::move(wanted);
    return others;
}

void Tap::change_address(uint16_t type, const inet::Prefix& address) {
    const bool add = type == RTM_NEWADDR;
    requests_.start<ifaddrmsg>(type, NLM_F_ACK | (add ? NLM_F_CREATE | NLM_F_REPLACE : 0)) = {
        .ifa_family = uint8_t(address.address.is_v4() ? AF_INET : AF_INET6),
        .ifa_prefixlen = address.length,
        .ifa_flags = IFA_F_NODAD,
        .ifa_index = index_};
    const Bytes wire = address.address.wire();
    for (const uint16_t attribute : {IFA_LOCAL, IFA_ADDRESS})
        mnl_attr_put(requests_.request(), attribute, wire.size(), wire.data());
    if (const int code = requests_.call())
        log::warning("tap {}: cannot {} {}: {}", name_, add ? "add" : "remove", to_string(address),
                     std::strerror(code));
}

// The kernel deals with the packet before the call returns, so no queue is shared by kinds of traffic.
bool Tap::write(const rte_mbuf* packet) {
    const size_t size = std::min(sizeof(EthernetHeader) + packet->pkt_len, buffer_.size());
    const MutableBytes payload = MutableBytes{buffer_}.first(size).subspan(sizeof(EthernetHeader));
    gather(packet, 0, payload);
    inet::MacAddress to = mac_;
    if (const inet::IpAddress destination = inet::destination_of(packet); destination.is_multicast())
        to = inet::group_mac(destination);
    else if ((packet->ol_flags & inet::link_multicast_flag) != 0)
        to = inet::group_mac(inet::limited_broadcast);
    store(buffer_.data(), EthernetHeader{to, router_mac, inet::ether_type_of(payload.data())});
    return ::write(device_.get(), buffer_.data(), size) == ssize_t(size);
}

void Tap::read() {
    for (size_t count = 0; count < frames_per_turn; ++count) {
        const ssize_t size = ::read(device_.get(), buffer_.data(), buffer_.size());
        if (size < 0 && errno == EBADFD) {
            log::error("tap {} has been deleted; take its key out and put it back, reloading each time",
                       name_);
            subscriptions_.clear();
        }
        if (size < ssize_t{sizeof(EthernetHeader)}) return;
        const Bytes payload = Bytes{buffer_}.first(size).subspan(sizeof(EthernetHeader));
        host_.send_for_kernel(port_, load<EthernetHeader>(buffer_.data()).type.get(), payload);
    }
}

}  // namespace ipath::router
