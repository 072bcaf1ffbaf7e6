#pragma once

#include "ipath/ipoib/interface.hpp"

#include "control/port_opener.hpp"
#include "datapath/worker.hpp"

namespace ipath::router {

using Workers = std::span<const std::unique_ptr<Worker>>;

// One of the router's ports: its interface, and its lane in every worker. It belongs to the control lcore.
class RoutedPort : Pinned {
public:
    // Workers use it from now on. Each receive queue goes to the worker that has fewest, unless the
    // configuration names one; a VLAN's queues go where its `parent`'s are. Throws a SetupError.
    RoutedPort(ControlLoop& loop, PortId id, const PortConfig& config, const RoutedPort* parent,
               PortOpener& opener, Workers workers);
    ~RoutedPort() { close(); }

    // Takes it from the workers, and drops what they had yet to send. No route may lead to it.
    void close();

    [[nodiscard]] PortId id() const { return id_; }
    [[nodiscard]] const std::string& name() const { return config_.name; }
    [[nodiscard]] const PortConfig& config() const { return config_; }
    [[nodiscard]] inet::Interface& interface() const { return *open_.interface; }
    // Null for an Ethernet port.
    [[nodiscard]] ipoib::Interface* infiniband() const {
        return dynamic_cast<ipoib::Interface*>(&interface());
    }
    [[nodiscard]] rte_mempool* pool() const { return open_.pool; }
    // The configured ones, then those that it has been given since.
    [[nodiscard]] const std::vector<inet::Prefix>& addresses() const { return addresses_; }

    // Sends a packet of the router's own, by its route or straight onto the link. False if it had to be
    // freed.
    bool send(Owned<rte_mbuf> packet, bool on_link);
    // Workers may use the previous one until their bursts end.
    void set_observer(Observer* observer);

    // Adds the workers' Flow counters, and their drops as drop_NAME.
    void report(Tally& tally) const;

    // Set while the port has a tap. It gives the kernel a copy of a packet, and says whether it took it.
    std::function<bool(const rte_mbuf*)> to_kernel;

private:
    // It keeps the routes in step with the addresses.
    friend class Router;
    void configure(const PortConfig& config, std::span<const NeighborConfig> neighbors);
    void set_extra_addresses(std::vector<inet::Prefix> addresses);

    // Workers by their place in `workers_`: one for each receive queue, and all of them in the order in which
    // they get transmit queues.
    struct Placement {
        std::vector<size_t> receivers;
        std::vector<size_t> senders;
    };

    [[nodiscard]] Placement place_queues() const;
    void share_queues();
    void follow_interface();

    ControlLoop& loop_;
    PortId id_;
    PortConfig config_;
    Workers workers_;
    OpenPort open_;
    Placement placement_;
    std::vector<Lane> lanes_;  // By worker.
    Mailbox<Outgoing>* outbox_ = nullptr;
    std::vector<inet::Prefix> extra_addresses_;
    std::vector<inet::Prefix> addresses_;
    std::map<inet::IpAddress, inet::LinkAddress> neighbors_;
    bool was_up_ = false;
    Subscription all_routers_;
    Subscription changes_;
    Subscription unreachables_;
    Subscription too_bigs_;
};

}  // namespace ipath::router
