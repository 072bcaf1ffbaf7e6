// A server and a client, each on an lcore of its own, and the control loop on a third.

#include "hosts.hpp"
#include "support/lcore.hpp"

namespace rdmacm::test {
namespace {

const Address service = at("198.18.0.1", 7471);

// A host with the ids that it has open. One lcore calls turn().
class Party {
public:
    explicit Party(Host& host) : host_{host} {}
    virtual ~Party() = default;

    void turn() {
        std::array<ibv_wc, 16> room{};
        for (const ibv_wc& done : host_.cq->poll(room))
            if (done.status == IBV_WC_SUCCESS) completed(done);
        while (auto event = host_.channel.poll()) happened(*event);
    }
    [[nodiscard]] unsigned messages() const { return messages_.load(std::memory_order_relaxed); }

protected:
    virtual void happened(Event& event) = 0;
    virtual void completed(const ibv_wc& /*done*/) { messages_.fetch_add(1, std::memory_order_relaxed); }

    Id& keep(std::unique_ptr<Id> id) { return *ids_.emplace_back(std::move(id)); }
    void end(const Id* id) {
        std::erase_if(ids_, [id](const auto& each) { return each.get() == id; });
    }

    Host& host_;

private:
    std::vector<std::unique_ptr<Id>> ids_;
    std::atomic<unsigned> messages_{0};
};

// Receives one message on each connection.
class Server final : public Party {
public:
    explicit Server(Host& host) : Party{host} {
        Id& listener = keep(host.channel.create_id());
        listener.bind_addr(service);
        listener.listen();
        host.channel.sync();
    }

private:
    void happened(Event& event) override {
        if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
            Id& id = keep(std::move(event.request));
            host_.create_qp(id);
            EXPECT_EQ(id.post_recv(0, host_.region->piece(host_.buffer)), 0);
            id.accept();
        } else if (event.event != RDMA_CM_EVENT_ESTABLISHED) {
            end(event.id);
        }
    }
};

// Keeps several connections in the making. Once its message has arrived, each is disconnected or just ended.
class Client final : public Party {
public:
    static constexpr unsigned connections = 100;

    explicit Client(Host& host) : Party{host} {
        while (dialled_ < 8) dial();
    }

private:
    void dial() {
        if (dialled_++ < connections) keep(host_.channel.create_id()).resolve_addr({}, service, 60s);
    }

    void happened(Event& event) override {
        Id& id = *event.id;
        if (event.event == RDMA_CM_EVENT_ADDR_RESOLVED) {
            id.resolve_route(60s);
        } else if (event.event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
            host_.create_qp(id);
            id.connect();
        } else if (event.event == RDMA_CM_EVENT_ESTABLISHED) {
            ibv_sge piece = host_.region->piece(host_.buffer);
            ibv_send_wr request{
                .wr_id = uintptr_t(&id), .sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND};
            ibv_send_wr* bad = nullptr;
            EXPECT_EQ(id.qp()->post_send(&request, &bad), 0);
        } else {
            EXPECT_EQ(event.event, RDMA_CM_EVENT_DISCONNECTED) << to_string(event);
            end(&id);
        }
    }

    void completed(const ibv_wc& done) override {
        Party::completed(done);
        auto* id = reinterpret_cast<Id*>(done.wr_id);
        messages() % 2 == 0 ? id->disconnect() : end(id);
        dial();
    }

    unsigned dialled_ = 0;
};

TEST(Lcores, ConnectSendAndDisconnectWhileControlReadsTheirCounters) {
    const TemporaryFolder folder;
    ControlLoop loop;
    Host first{open_port(loop, {.target = folder / "lab.sock", .guid = Lab::guid_a}), 1};
    Host second{open_port(loop, {.target = folder / "lab.sock", .guid = Lab::guid_b}), 2};
    ASSERT_TRUE(loop.run_until([&] { return first.ip->is_up() && second.ip->is_up(); }, 60s));

    Server server{first};
    Client client{second};
    const Lcore serving{[&] { server.turn(); }};
    const Lcore calling{[&] { client.turn(); }};
    const auto done = [&] {
        Tally tally;
        for (const Host* host : {&first, &second}) {
            host->port->report(tally);
            host->queue->report(tally);
        }
        return server.messages() == Client::connections && client.messages() == Client::connections;
    };
    EXPECT_TRUE(loop.run_until(done, 60s)) << client.messages() << " sent, " << server.messages() << " came";
}

}  // namespace
}  // namespace rdmacm::test
