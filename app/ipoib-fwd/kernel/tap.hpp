#pragma once

#include <set>

#include "ipath/core/file_descriptor.hpp"

#include "control/routed_port.hpp"
#include "kernel/netlink.hpp"

namespace ipath::router {

class Host;

// A port as the kernel sees it. It belongs to the control lcore, and the device ends with it.
//
// The device is marked NOARP, so the kernel neither resolves nor defends an address: only IP packets cross,
// and the port does ARP and ND in its own link's format.
class Tap : Pinned {
public:
    // It has the name that the port's configuration gives. Throws a SetupError.
    Tap(ControlLoop& loop, RoutedPort& port, Host& host, Netlink& requests);
    ~Tap() { port_.to_kernel = nullptr; }

    [[nodiscard]] const std::string& name() const { return name_; }
    [[nodiscard]] uint32_t index() const { return index_; }
    [[nodiscard]] RoutedPort& port() const { return port_; }

    // Takes the device's addresses. It puts the port's own among them right, and returns the others.
    std::vector<inet::Prefix> reconcile(const std::set<inet::Prefix>& in_kernel);

private:
    void configure();
    void follow_port();
    ifinfomsg& start_link_change();
    void change_address(uint16_t type, const inet::Prefix& address);
    bool write(const rte_mbuf* packet);
    void read();

    RoutedPort& port_;
    Host& host_;
    Netlink& requests_;
    std::string name_;
    inet::MacAddress mac_;
    FileDescriptor device_;
    uint32_t index_;
    std::set<inet::Prefix> given_;  // The addresses that came from the port.
    std::vector<uint8_t> buffer_;
    std::vector<Subscription> subscriptions_;
};

}  // namespace ipath::router
