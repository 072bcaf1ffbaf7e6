#include "counterparts.hpp"

#include <fmt/core.h>

namespace rdmacm::test {
namespace {

using namespace ipath;  // NOLINT(google-build-using-namespace)

constexpr uint16_t connection_port = 7471;
constexpr uint16_t datagram_port = 7174;

struct Shape {
    size_t ids;
    uint32_t messages;
    uint32_t size;
    uint32_t headroom = 0;
};
constexpr Shape ucmatose{4, 10, 100};
constexpr Shape udaddy{4, 10, 100, sizeof(Grh)};
constexpr Shape mckey{1, 10, 100, sizeof(Grh)};
constexpr Shape one_message{1, 1, 16};

// Ids that each send and receive the same number of messages. A wr_id is the id's index.
class Exchange {
public:
    Exchange(Station& station, const Shape& shape)
        : station_{station}, shape_{shape}, buffer_{*station.domain, shape.headroom + shape.size} {}
    ~Exchange() {
        ids_.clear();
        station_.channel.sync();
    }

    Id& add(std::unique_ptr<Id> id) {
        id->create_qp(*station_.queue, *station_.domain, station_.qp_options(shape_.messages));
        for (uint32_t count = 0; count < shape_.messages; ++count)
            id->post_recv(ids_.size(), buffer_.piece(0, buffer_.bytes.size()));
        peers_.emplace_back();
        return *ids_.emplace_back(std::move(id));
    }

    void serve(const Address& address, rdma_port_space space) {
        const auto listener = station_.listen_at(address, space);
        say("ready");
        // A look-up has no event after its request.
        for (size_t left = shape_.ids * (is_datagram(space) ? 1 : 2); left > 0; --left) {
            Event event = station_.next_event();
            if (event.request) {
                add(std::move(event.request)).accept();
            } else if (event.event != RDMA_CM_EVENT_ESTABLISHED) {
                throw SetupError{to_string(event)};
            }
        }
    }

    void connect(const Address& address, rdma_port_space space) {
        while (ids_.size() < shape_.ids) {
            add(station_.route_to(address, space)).connect();
            const Event established = station_.expect(RDMA_CM_EVENT_ESTABLISHED);
            if (is_datagram(space)) aim(ids_.size() - 1, established.ud);
        }
    }

    void join(const IpAddress& group) {
        auto id = station_.channel.create_id(RDMA_PS_UDP);
        id->resolve_addr({}, {group}, 2s);
        station_.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
        add(std::move(id)).join_multicast(group);
        aim(0, station_.expect(RDMA_CM_EVENT_MULTICAST_JOIN).ud);
        say("ready");
    }

    // A datagram's immediate data is the QP to answer.
    void send_all() {
        for (size_t index = 0; index < ids_.size(); ++index) {
            QueuePair& qp = *ids_[index]->qp();
            ibv_send_wr request{.wr_id = index, .opcode = IBV_WR_SEND};
            if (const Peer& peer = peers_[index]; peer.handle) {
                request.opcode = IBV_WR_SEND_WITH_IMM;
                request.imm_data = htobe32(raw(qp.qpn()));
                request.wr.ud = {peer.handle->get(), peer.qpn, peer.qkey};
            }
            for (uint32_t count = 0; count < shape_.messages; ++count)
                post_send(qp, request, buffer_.piece(0, shape_.size));
        }
    }
    void await_sends() { await(sent_); }
    void await_receives() { await(received_); }

    void disconnect_all() {
        for (const auto& id : ids_) id->disconnect();
        await_disconnects();
    }
    void await_disconnects() {
        for (size_t count = 0; count < ids_.size(); ++count)
            station_.expect(RDMA_CM_EVENT_DISCONNECTED).id->disconnect();
    }

private:
    struct Peer {
        std::unique_ptr<AddressHandle> handle;
        uint32_t qpn = 0;
        uint32_t qkey = 0;
    };

    void aim(size_t index, const UdParam& at) {
        peers_.at(index) = {station_.domain->create_ah(at.ah_attr), at.qp_num, at.qkey};
    }

    void await(const size_t& count) {
        while (count < shape_.ids * shape_.messages) {
            const ibv_wc done = station_.next_completion();
            ++(done.opcode == IBV_WC_RECV ? received_ : sent_);
            if (done.opcode != IBV_WC_RECV) continue;
            if (done.byte_len != buffer_.bytes.size())
                throw SetupError{fmt::format("a message of {} bytes", done.byte_len)};
            if (shape_.headroom > 0 && !peers_.at(done.wr_id).handle)
                aim(done.wr_id, {reply_address(done, load<NetworkHeader>(buffer_.bytes.data()),
                                               station_.stack.port().attributes()),
                                 be32toh(done.imm_data), RDMA_UDP_QKEY});
        }
    }

    Station& station_;
    Shape shape_;
    Buffer buffer_;
    std::vector<Peer> peers_;
    std::vector<std::unique_ptr<Id>> ids_;
    size_t sent_ = 0;
    size_t received_ = 0;
};

}  // namespace

void say(const std::string& line) {
    fmt::print("{}\n", line);
    std::fflush(stdout);
}

void ucmatose_server(Station& station, const IpAddress& own) {
    Exchange exchange{station, ucmatose};
    exchange.serve({own, connection_port}, RDMA_PS_TCP);
    exchange.send_all();
    exchange.await_sends();
    exchange.await_receives();
    exchange.disconnect_all();
}

void ucmatose_client(Station& station, const IpAddress& server) {
    Exchange exchange{station, ucmatose};
    exchange.connect({server, connection_port}, RDMA_PS_TCP);
    exchange.await_receives();
    exchange.send_all();
    exchange.await_disconnects();
}

void udaddy_server(Station& station, const IpAddress& own) {
    Exchange exchange{station, udaddy};
    exchange.serve({own, datagram_port}, RDMA_PS_UDP);
    exchange.await_receives();
    exchange.send_all();
    exchange.await_sends();
}

void udaddy_client(Station& station, const IpAddress& server) {
    Exchange exchange{station, udaddy};
    exchange.connect({server, datagram_port}, RDMA_PS_UDP);
    exchange.send_all();
    exchange.await_receives();
}

void rdma_server(Station& station, const IpAddress& own) {
    Exchange exchange{station, one_message};
    exchange.serve({own, connection_port}, RDMA_PS_TCP);
    exchange.await_receives();
    exchange.send_all();
    exchange.await_disconnects();
}

void rdma_client(Station& station, const IpAddress& server) {
    Exchange exchange{station, one_message};
    exchange.connect({server, connection_port}, RDMA_PS_TCP);
    exchange.send_all();
    exchange.await_receives();
    exchange.await_disconnects();
}

void mckey_receiver(Station& station, const IpAddress& group) {
    Exchange exchange{station, mckey};
    exchange.join(group);
    exchange.await_receives();
}

void mckey_sender(Station& station, const IpAddress& group) {
    Exchange exchange{station, mckey};
    exchange.join(group);
    exchange.send_all();
    exchange.await_sends();
}

}  // namespace rdmacm::test
