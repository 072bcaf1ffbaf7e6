#pragma once

#include "ipath/inet/interface.hpp"
#include "ipath/ipath_pmd/port/port.hpp"
#include "ipath/ipoib/listing.hpp"
#include "ipath/ipoib/options.hpp"

namespace rdmacm {
class Network;
}

namespace ipoib {

struct Queues {
    std::vector<rte_mempool*> receive_pools;  // A receive queue for each. They outlive the interface.
    std::vector<int> send_sockets;            // A transmit queue for each, with its memory on that NUMA node.
};

// IP over one partition of an InfiniBand port (RFC 4391). It belongs to the port's control loop: hold the
// loop's lock to open it, end it, or call anything but its queues' bursts.
class Interface : public ipath::inet::Interface {
public:
    // It starts down, and comes up by itself. `name` is for the log. Throws a SetupError.
    static std::unique_ptr<Interface> open(std::string name, std::shared_ptr<ipath::Port> port,
                                           const Options& options, const Queues& queues);

    [[nodiscard]] virtual ipath::Port& port() const = 0;
    // The table entry in use, with its membership bit, or Pkey::none.
    [[nodiscard]] virtual ipath::Pkey pkey() const = 0;
    // The cause and the remedy, in one line. Empty while it is up.
    [[nodiscard]] virtual std::string why_down() const = 0;
    [[nodiscard]] virtual std::vector<PathEntry> paths() const = 0;
    [[nodiscard]] virtual std::vector<GroupEntry> groups() const = 0;

    // It stays up, and connections drain before they close. A SetupError leaves the mode as it was.
    virtual void set_mode(Mode mode) = 0;
    [[nodiscard]] virtual std::vector<ConnectionEntry> connections() const = 0;
    // In connected mode, called on the control lcore with a packet that was too long for its destination,
    // before it is freed. mtu_towards() can only guess for a neighbour that is still being resolved.
    virtual ipath::Subscription on_too_big(
        std::function<void(const rte_mbuf* packet, uint32_t mtu)> refused) = 0;

    // For rdmacm::SoftProvider::add(), whose result must end before this interface does.
    [[nodiscard]] virtual std::shared_ptr<rdmacm::Network> cm_network() = 0;
};

}  // namespace ipoib
