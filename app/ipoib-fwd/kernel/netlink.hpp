#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <vector>

#include <libmnl/libmnl.h>
#include <linux/rtnetlink.h>

#include "ipath/core/pinned.hpp"
#include "ipath/inet/address.hpp"

namespace ipath::router {

// A routing netlink socket that never blocks.
class Netlink : Pinned {
public:
    using Handler = std::function<void(const nlmsghdr&)>;
    enum class Received : uint8_t { some, nothing, overrun };

    // It hears of changes in `groups`, each an RTNLGRP. Throws a SetupError.
    explicit Netlink(std::initializer_list<int> groups = {});

    [[nodiscard]] int fd() const { return mnl_socket_get_fd(socket_.get()); }

    // Starts a request, with a zeroed Header. Attributes may be added to request() until send().
    template <class Header>
    Header& start(uint16_t type, uint16_t flags) {
        return *static_cast<Header*>(start(type, flags, sizeof(Header)));
    }
    [[nodiscard]] nlmsghdr* request() { return reinterpret_cast<nlmsghdr*>(request_.data()); }
    void send();
    // Sends, and hands over the whole answer. Returns 0 or an errno. For a socket with no groups.
    int call(const Handler& answer = {});

    // Hands over the messages of one datagram. After an overrun, changes have been missed.
    Received receive(const Handler& handler);

private:
    void* start(uint16_t type, uint16_t flags, size_t header_size);

    std::unique_ptr<mnl_socket, decltype(&mnl_socket_close)> socket_;
    alignas(nlmsghdr) std::array<uint8_t, 256> request_{};
    std::vector<uint8_t> buffer_;
};

// If the message ends an answer: 0, or the errno that it failed with.
std::optional<int> outcome_of(const nlmsghdr& message);

template <class Header>
const Header& family_header(const nlmsghdr& message) {
    return *static_cast<const Header*>(mnl_nlmsg_get_payload(&message));
}

// A run of attributes from the kernel, by type. It points into their message.
class Attributes {
public:
    explicit Attributes(Bytes run);
    template <class Header>
    static Attributes after(const nlmsghdr& message) {
        return Attributes{
            Bytes{static_cast<const uint8_t*>(mnl_nlmsg_get_payload_offset(&message, sizeof(Header))),
                  static_cast<const uint8_t*>(mnl_nlmsg_get_payload_tail(&message))}};
    }

    [[nodiscard]] bool has(uint16_t type) const { return by_type_.at(type) != nullptr; }
    // These give nothing, or 0, for one that is absent.
    [[nodiscard]] Bytes bytes(uint16_t type) const;
    [[nodiscard]] uint32_t number(uint16_t type) const;
    [[nodiscard]] std::optional<inet::IpAddress> address(uint16_t type, size_t offset = 0) const;

private:
    std::array<const nlattr*, RTA_MAX + 1> by_type_{};
};

}  // namespace ipath::router
