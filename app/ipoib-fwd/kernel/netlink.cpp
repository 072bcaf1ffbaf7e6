#include "kernel/netlink.hpp"

#include <cerrno>

#include "ipath/core/error.hpp"

namespace ipath::router {
namespace {

constexpr size_t largest_datagram = 65536;
// The kernel doubles it, and charges about a kilobyte for each change that waits.
constexpr int backlog_bytes = 16 << 20;

}  // namespace

Netlink::Netlink(std::initializer_list<int> groups)
    : socket_{mnl_socket_open2(NETLINK_ROUTE, SOCK_CLOEXEC | SOCK_NONBLOCK), mnl_socket_close},
      buffer_(largest_datagram) {
    if (!socket_ || mnl_socket_bind(socket_.get(), 0, MNL_SOCKET_AUTOPID) != 0)
        throw SetupError::from_errno(errno, "open a netlink socket");
    // It is refused in a user namespace, where overruns then come sooner.
    setsockopt(fd(), SOL_SOCKET, SO_RCVBUFFORCE, &backlog_bytes, sizeof backlog_bytes);
    for (int group : groups)
        if (mnl_socket_setsockopt(socket_.get(), NETLINK_ADD_MEMBERSHIP, &group, sizeof group) != 0)
            throw SetupError::from_errno(errno, "follow the kernel's routing", "use Linux 5.3 or later");
}

void* Netlink::start(uint16_t type, uint16_t flags, size_t header_size) {
    request_ = {};
    nlmsghdr* message = mnl_nlmsg_put_header(request_.data());
    message->nlmsg_type = type;
    message->nlmsg_flags = NLM_F_REQUEST | flags;
    return mnl_nlmsg_put_extra_header(message, header_size);
}

void Netlink::send() {
    if (mnl_socket_sendto(socket_.get(), request(), request()->nlmsg_len) < 0)
        throw SetupError::from_errno(errno, "send a netlink request");
}

// The kernel answers within the system calls that ask and read, so there is nothing to wait for.
int Netlink::call(const Handler& answer) {
    send();
    std::optional<int> outcome;
    const Handler take = [&](const nlmsghdr& message) {
        outcome = outcome_of(message);
        if (!outcome && answer) answer(message);
    };
    while (!outcome)
        if (receive(take) != Received::some) return EIO;
    return *outcome;
}

Netlink::Received Netlink::receive(const Handler& handler) {
    auto left = int(mnl_socket_recvfrom(socket_.get(), buffer_.data(), buffer_.size()));
    if (left < 0) return errno == EAGAIN ? Received::nothing : Received::overrun;
    for (const auto* message = reinterpret_cast<const nlmsghdr*>(buffer_.data()); mnl_nlmsg_ok(message, left);
         message = mnl_nlmsg_next(message, &left))
        handler(*message);
    return Received::some;
}

std::optional<int> outcome_of(const nlmsghdr& message) {
    if (message.nlmsg_type != NLMSG_DONE && message.nlmsg_type != NLMSG_ERROR) return std::nullopt;
    return -family_header<int>(message);
}

Attributes::Attributes(Bytes run) {
    const auto keep = [](const nlattr* attribute, void* self) {
        auto& by_type = static_cast<Attributes*>(self)->by_type_;
        if (const size_t type = mnl_attr_get_type(attribute); type < by_type.size())
            by_type[type] = attribute;
        return int{MNL_CB_OK};
    };
    mnl_attr_parse_payload(run.data(), run.size(), keep, this);
}

Bytes Attributes::bytes(uint16_t type) const {
    if (!has(type)) return {};
    return {static_cast<const uint8_t*>(mnl_attr_get_payload(by_type_[type])),
            mnl_attr_get_payload_len(by_type_[type])};
}

uint32_t Attributes::number(uint16_t type) const { return has(type) ? mnl_attr_get_u32(by_type_[type]) : 0; }

std::optional<inet::IpAddress> Attributes::address(uint16_t type, size_t offset) const {
    const Bytes value = bytes(type);
    if (value.size() == offset + 4) return inet::IpAddress::from_v4(&value[offset]);
    if (value.size() != offset + 16) return std::nullopt;
    // An IPv4-mapped address would pass for an IPv4 one.
    const auto address = inet::IpAddress::from_v6(&value[offset]);
    return address.is_v4() ? std::nullopt : std::optional{address};
}

}  // namespace ipath::router
