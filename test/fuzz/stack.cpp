// Two whole hosts with the fuzzer on their cable: IPoIB's ARP, ND and connected mode, and the RDMA CM.
#include "ipath/fabric/subnet_manager.hpp"

#include "tap.hpp"
#include "unit/inet/packets.hpp"
#include "unit/rdma_cm/hosts.hpp"

namespace ipath::fuzz {
namespace {

using rdmacm::Id;
using rdmacm::test::at;

enum class Action : uint8_t { tamper, send, set_mode, listen, connect, join, disconnect, end, count };

constexpr std::array spaces{RDMA_PS_TCP, RDMA_PS_UDP, rdmacm::port_space_sdp, RDMA_PS_IB};
constexpr uint16_t service = 7471;

// A program that takes each of its ids as far as it will go.
class Program : public rdmacm::test::Host {
public:
    Program(const std::shared_ptr<Port>& port, int number)
        : Host{port, number},
          peer_{std::to_string(3 - number)},
          poller_{port->loop().poll([this] { return react(); })} {}

    void play(Action action, Step& step) {
        auto& id = step.among(ids_);
        const rdma_port_space space = step.among(spaces);
        const bool v6 = step.flag();
        const auto peer = at((v6 ? "2001:db8::" : "198.18.0.") + peer_, service);
        if (action == Action::send)
            return send(inet::udp(peer.ip, peer.ip, 64 + step.take<uint16_t>() % 4096));
        if (action == Action::set_mode)
            return ip->set_mode(v6 ? ipoib::Mode::datagram : ipoib::Mode::connected);
        if (action == Action::disconnect) return id ? id->disconnect() : void();
        if (action == Action::join)
            return id ? id->join_multicast(inet::ip(v6 ? "ff05::1" : "239.1.1.1")) : void();
        id = action == Action::end ? nullptr : channel.create_id(space);
        if (action == Action::connect) id->resolve_addr({}, peer, 100ms);
        if (action != Action::listen) return;
        id->bind_addr(at("::", service));
        id->listen(2);
    }

private:
    void send(const inet::Packet& bytes) {
        rte_mbuf* packet = pool.packet(bytes);
        const inet::Adjacency* next_hop = nullptr;
        if (packet != nullptr && ip->tx_queue(0).send({&packet, 1}, &next_hop) == 0) rte_pktmbuf_free(packet);
    }

    bool react() {
        poll();
        const bool any = !events.empty();
        for (rdmacm::Event& event : std::exchange(events, {})) {
            REQUIRE(!to_string(event).empty());
            if (event.failed_call == nullptr) react(event);
        }
        return any;
    }

    void react(rdmacm::Event& event) {
        // It passes for SDP's Hello and HelloAck.
        const rdmacm::ConnParam parameters{.private_data = Buffer(32, 0x20)};
        if (event.event == RDMA_CM_EVENT_ADDR_RESOLVED) event.id->resolve_route(100ms);
        if (event.event == RDMA_CM_EVENT_DISCONNECTED) event.id->disconnect();
        if (event.event == RDMA_CM_EVENT_CONNECT_RESPONSE) event.id->establish();
        if (event.event == RDMA_CM_EVENT_ROUTE_RESOLVED) create_qp(*event.id), event.id->connect(parameters);
        if (event.event != RDMA_CM_EVENT_CONNECT_REQUEST) return;
        Id& id = *accepted_.emplace_back(std::move(event.request));
        create_qp(id);
        id.accept(parameters);
    }

    std::string peer_;
    std::array<std::unique_ptr<Id>, 3> ids_;
    std::vector<std::unique_ptr<Id>> accepted_;
    Subscription poller_;
};

class TwoHosts {
    ControlLoop loop_{ControlLoop::Time::simulated};

public:
    explicit TwoHosts(Step& /*step*/) {
        tap.plug_in();
        for (const auto& port : ports_) {
            link_of(*port).accept_data();
            programs_.emplace_back(port, int(programs_.size()) + 1);
        }
        tap.pass();
        tap.forget();
        REQUIRE(programs_.front().ip->is_up() && programs_.back().ip->is_up());
    }

    void play(Step& step) {
        const auto action = step.choose<Action>();
        action == Action::tamper ? tap.play(step) : step.among(programs_).play(action, step);
    }

    // Each host's pool then checks that its mbufs are back.
    void finish() {
        for (const Program& program : programs_)
            for (const auto& connection : program.ip->connections())
                REQUIRE(connection.mtu <= ipoib::Options::max_connected_mtu);
    }

    Tap tap{loop_, 1100ms};

private:
    std::array<std::shared_ptr<SoftPort>, 2> ports_{tap.add_adapter(Guid{0xa}), tap.add_adapter(Guid{0xb})};
    SubnetManager manager_{*ports_.front()};
    std::deque<Program> programs_;
};

std::vector<Script> seeds() {
    std::vector<Script> all;
    for (const int space : {0, 1, 2}) {
        Script story;
        story(0)(Action::listen, 0, 0, space)(Action::connect, 1, 0, space, space == 1);
        add_replacements<TwoHosts>(all, story, [&](Script& script) {
            settle(script(space == 1 ? Action::join : Action::disconnect, 1, 0));
        });
    }
    Script story;
    settle(story(0)(Action::set_mode, 0)(Action::set_mode, 1))(Action::send, 0);
    add_replacements<TwoHosts>(
        all, story, [](Script& script) { settle(script(Action::send, 1)(Action::set_mode, 0, 0, 0, true)); });
    return all;
}

const Target target{"stack", play<TwoHosts>, seeds};

}  // namespace
}  // namespace ipath::fuzz
