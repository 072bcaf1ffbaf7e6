#pragma once

#include "ipath/fabric/patch_panel.hpp"
#include "ipath/fabric/subnet_manager.hpp"
#include "ipath/ipoib/interface.hpp"

#include "support/fateful_port.hpp"
#include "support/lab.hpp"
#include "support/pool.hpp"
#include "unit/inet/packets.hpp"

namespace ipath::test {

using Direction = ipoib::ConnectionEntry::Direction;

struct HostOptions {
    ipoib::Options interface{.mode = ipoib::Mode::connected};
    size_t rx_queues = 1;
    size_t tx_queues = 1;
    // Hosts of one number share a port. By default it is the host's own.
    std::optional<unsigned> port;
    // It has a control loop of its own, so that it can be frozen.
    bool apart = false;
};

// An IPoIB interface with the address inet::host(number), and an application that checks what it receives.
struct Host {
    // One packet, numbered in sequence for its destination and queue. False if the link would not take it.
    bool send(const inet::IpAddress& to, size_t size = 64, size_t queue = 0);
    bool send(const Host& to, size_t size = 64, size_t queue = 0) { return send(to.address, size, queue); }
    void receive();

    [[nodiscard]] size_t connections(Direction direction, std::string_view state = "established") const;
    [[nodiscard]] uint32_t mtu_towards(const inet::IpAddress& to) const;
    [[nodiscard]] uint64_t count(const std::string& name) const { return counter(*interface, name); }

    inet::IpAddress address;
    rte_mempool* pool;
    std::unique_ptr<ControlLoop> own_loop;
    std::shared_ptr<Port> port;
    std::unique_ptr<ipoib::Interface> interface;
    Subscription too_big_reports;

    bool frozen = false;
    std::map<std::pair<inet::IpAddress, size_t>, uint32_t> next_to;
    std::map<std::pair<inet::IpAddress, size_t>, uint32_t> next_from;
    size_t received = 0;
    size_t out_of_order = 0;
    size_t last_size = 0;
    std::vector<uint32_t> too_big;  // The MTUs that were reported.
};

// Hosts on one switch, in simulated time.
struct Site : testing::Test {
    Host& add(unsigned number, const HostOptions& options = {});
    // With no word to its peers.
    void kill(Host& host);

    // A millisecond, in which each host receives what has come.
    void step();
    void run_for(Duration span);
    [[nodiscard]] bool run_until(const std::function<bool()>& done, Duration limit = 10s);
    // Sends one packet, and says whether it came.
    [[nodiscard]] bool delivers(Host& from, Host& to, size_t size = 64);

    Pool pool{16383};
    TemporaryFolder folder;
    ControlLoop loop{ControlLoop::Time::simulated};
    Switch fabric{loop, Guid{0x51}, "switch"};
    PatchPanel panel{fabric, folder / "switch"};
    SubnetManager manager{fabric.own_port()};
    FatefulPort::Fate fate = [](Mad&) { return std::vector{Duration{}}; };
    std::map<unsigned, std::weak_ptr<Port>> ports;
    std::list<Host> hosts;
};

}  // namespace ipath::test
