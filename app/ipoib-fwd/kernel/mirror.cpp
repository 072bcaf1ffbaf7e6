#include "kernel/mirror.hpp"

#include "control/router.hpp"
#include "kernel/kernel_routes.hpp"
#include "kernel/tap.hpp"

namespace ipath::router {
namespace {

constexpr size_t changes_per_turn = 64;

class Mirror : Pinned {
public:
    explicit Mirror(Router& router)
        : router_{router},
          routes_{router.loop(), router.routes(), [this](uint32_t index) { return port_of(index); }},
          watch_{router.loop().watch(changes_.fd(), [this] { take_changes(); })},
          closing_{router.on_closing([this](RoutedPort& port) {
              close_taps([&](const Tap& tap) { return &tap.port() == &port; });
          })} {}

    void converge() {
        close_taps([](const Tap& tap) { return tap.name() != tap.port().config().tap; });
        for (RoutedPort* port : router_.ports()) {
            if (port->config().tap.empty() || port->to_kernel) continue;
            auto tap = std::make_unique<Tap>(router_.loop(), *port, router_.host(), requests_);
            const uint32_t index = tap->index();
            taps_.emplace(index, std::move(tap));
        }
        follow_addresses();
    }

private:
    [[nodiscard]] PortId port_of(uint32_t index) const {
        const auto tap = taps_.find(index);
        return tap == taps_.end() ? PortId::none : tap->second->port().id();
    }

    void close_taps(const std::function<bool(const Tap&)>& unwanted) {
        std::erase_if(taps_, [&](const auto& tap) {
            if (!unwanted(*tap.second)) return false;
            router_.set_extra_addresses(tap.second->port(), {});
            routes_.read_again_soon();
            return true;
        });
    }

    void take_changes() {
        bool changed = false;
        const Netlink::Handler note = [&](const nlmsghdr& message) {
            static_assert(offsetof(ifaddrmsg, ifa_index) == offsetof(ifinfomsg, ifi_index));
            if (!taps_.contains(family_header<ifaddrmsg>(message).ifa_index)) return;
            changed = true;
            // The routes and nexthops that needed an address or a link go with it, unannounced.
            if (message.nlmsg_type != RTM_NEWADDR) routes_.read_again_soon();
        };
        auto received = Netlink::Received::some;
        for (size_t count = 0; received == Netlink::Received::some && count < changes_per_turn; ++count)
            received = changes_.receive(note);
        if (received == Netlink::Received::overrun) routes_.read_again_soon();
        if (changed || received == Netlink::Received::overrun) follow_addresses();
    }

    // Addresses are few, so any change has them all read.
    void follow_addresses() {
        std::map<uint32_t, std::set<inet::Prefix>> found;
        bool interrupted = false;
        requests_.start<ifaddrmsg>(RTM_GETADDR, NLM_F_DUMP);
        const int code = requests_.call([&](const nlmsghdr& message) {
            interrupted |= (message.nlmsg_flags & NLM_F_DUMP_INTR) != 0;
            const auto& header = family_header<ifaddrmsg>(message);
            const auto attributes = Attributes::after<ifaddrmsg>(message);
            if (const auto address = attributes.address(attributes.has(IFA_LOCAL) ? IFA_LOCAL : IFA_ADDRESS))
                found[header.ifa_index].insert({*address, header.ifa_prefixlen});
        });
        if (code != 0 || interrupted) return retry_.start(10ms);
        for (const auto& [index, tap] : taps_)
            router_.set_extra_addresses(tap->port(), tap->reconcile(found[index]));
    }

    Router& router_;
    Netlink requests_;
    // Apart from routes, so that a virtual address never waits behind a full table.
    Netlink changes_{RTNLGRP_LINK, RTNLGRP_IPV4_IFADDR, RTNLGRP_IPV6_IFADDR};
    std::map<uint32_t, std::unique_ptr<Tap>> taps_;  // By interface index.
    KernelRoutes routes_;
    Timer retry_{router_.loop(), [this] { follow_addresses(); }};
    Subscription watch_;
    Subscription closing_;
};

}  // namespace

Subscription mirror_to_kernel(Router& router) {
    const auto mirror = std::make_shared<std::optional<Mirror>>();
    const auto configured = std::make_shared<Subscription>(router.on_configured([&router, &mirror = *mirror] {
        const bool wanted =
            std::ranges::any_of(router.ports(), [](const auto* port) { return !port->config().tap.empty(); });
        if (wanted && !mirror) mirror.emplace(router);
        if (mirror) mirror->converge();
        if (!wanted) mirror.reset();
    }));
    return Subscription{[mirror, configured] {
        configured->reset();
        mirror->reset();
    }};
}

}  // namespace ipath::router
