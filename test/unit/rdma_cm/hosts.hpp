#pragma once

#include <deque>

#include <gmock/gmock.h>

#include "ipath/ipoib/interface.hpp"
#include "ipath/rdmacm/rdma_cm.hpp"
#include "ipath/rdmacm/soft_provider.hpp"

#include "support/lab.hpp"
#include "support/pool.hpp"

namespace rdmacm::test {

using namespace ipath;        // NOLINT(google-build-using-namespace)
using namespace ipath::test;  // NOLINT(google-build-using-namespace)

inline Address at(std::string_view ip, uint16_t port = 0) { return {inet::IpAddress::parse(ip), port}; }

// 198.18.0.N and 2001:db8::N, with an RDMA CM and what its QPs need.
struct Host {
    Host(const std::shared_ptr<Port>& port, int number)
        : port{port}, ip{ipoib::Interface::open("ib0", port, {}, {{pool.get()}, {SOCKET_ID_ANY}})} {
        const std::string suffix = std::to_string(number);
        ip->set_addresses({inet::Prefix::parse("198.18.0." + suffix + "/24"),
                           inet::Prefix::parse("2001:db8::" + suffix + "/64")});
        device = provider->add(ip->cm_network());
    }

    void create_qp(Id& id) const {
        id.create_qp(*queue, *domain,
                     {.send_cq = cq.get(), .recv_cq = cq.get(), .cap = {2, 2, 1, 1}, .signal_all = true});
    }
    void poll() {
        while (auto event = channel.poll()) events.push_back(std::move(*event));
        std::array<ibv_wc, 16> room{};
        std::ranges::copy(cq->poll(room), std::back_inserter(completions));
    }

    Pool pool{255};
    std::shared_ptr<Port> port;
    std::unique_ptr<ipoib::Interface> ip;
    std::unique_ptr<SoftProvider> provider = SoftProvider::create(port->loop());
    Subscription device;
    std::unique_ptr<ProtectionDomain> domain = port->open_domain();
    std::unique_ptr<VerbsQueue> queue = port->open_queue();
    std::unique_ptr<CompletionQueue> cq = queue->create_cq(256);
    std::array<uint8_t, 256> buffer{};
    std::unique_ptr<MemoryRegion> region = domain->register_memory(buffer, IBV_ACCESS_LOCAL_WRITE);
    EventChannel channel{*provider};
    std::deque<Event> events;
    std::deque<ibv_wc> completions;
};

struct TwoHosts : testing::Test, Lab {
    TwoHosts() {
        EXPECT_TRUE(run_until([this] { return server.ip->is_up() && client.ip->is_up(); }));
    }

    bool poll_until(const std::function<bool()>& done, Duration limit = 5s) {
        return run_until([&] { return server.poll(), client.poll(), done(); }, limit);
    }
    void settle() {
        poll_until([] { return false; }, 20ms);
    }
    Event next(Host& host, rdma_cm_event_type expected, Duration limit = 5s) {
        if (!poll_until([&] { return !host.events.empty(); }, limit))
            throw std::runtime_error{"no event came"};
        Event event = std::move(host.events.front());
        host.events.pop_front();
        EXPECT_EQ(event.event, expected) << "status " << event.status << " " << event.why;
        return event;
    }
    // The errno of the call that has just been made, or 0.
    int outcome(Host& host) {
        settle();
        if (host.events.empty()) return 0;
        const Event event = next(host, host.events.front().event);
        EXPECT_NE(event.failed_call, nullptr);
        return -event.status;
    }

    std::unique_ptr<Id> listener(const Address& address, rdma_port_space space = RDMA_PS_TCP,
                                 int backlog = 0) {
        auto id = server.channel.create_id(space);
        id->bind_addr(address);
        id->listen(backlog);
        EXPECT_EQ(outcome(server), 0);
        return id;
    }
    std::unique_ptr<Id> routed(Host& host, const Address& to, rdma_port_space space = RDMA_PS_TCP) {
        auto id = host.channel.create_id(space);
        id->resolve_addr({}, to, 2s);
        next(host, RDMA_CM_EVENT_ADDR_RESOLVED);
        id->resolve_route(2s);
        next(host, RDMA_CM_EVENT_ROUTE_RESOLVED);
        return id;
    }

    Host server{a.port, 1};
    Host client{b.port, 2};
    const Address service = at("198.18.0.1", 7471);
};

}  // namespace rdmacm::test
