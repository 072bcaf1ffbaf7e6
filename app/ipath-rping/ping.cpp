#include "ping.hpp"

#include <cstring>

#include "ipath/core/log.hpp"

namespace rdmacm::rping {
namespace {

using namespace ipath;  // NOLINT(google-build-using-namespace)

constexpr size_t max_clients = 256;
constexpr uint32_t depth = 4;

// Every message, though the server's say nothing.
struct Advert {
    BigEndian<uint64_t> address;
    BigEndian<uint32_t> rkey;
    BigEndian<uint32_t> size;
};

std::string_view text_in(Bytes bytes) {
    const auto* text = reinterpret_cast<const char*>(bytes.data());
    return {text, strnlen(text, bytes.size())};
}

// What both ends have. `number` is the wr_id of all its requests.
class End : Pinned {
public:
    End(Station& station, const Options& options, std::unique_ptr<Id> id, uint64_t number, size_t data_size)
        : data{*station.domain, data_size, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE},
          station_{station},
          number_{number},
          messages_{*station.domain, 2 * sizeof(Advert)},
          id_{std::move(id)} {
        if (options.own_qp) {
            own_qp_ = station.queue->create_qp(*station.domain, station.qp_options(depth));
            move_own_qp({IBV_QPS_INIT});
        } else {
            id_->create_qp(*station.queue, *station.domain, station.qp_options(depth));
        }
        await_advert();
    }
    // The QP goes before its memory does.
    ~End() {
        id_.reset();
        station_.channel.sync();
    }

    [[nodiscard]] Id& id() const { return *id_; }
    [[nodiscard]] ConnParam parameters() const {
        return {.responder_resources = 1, .initiator_depth = 1, .qp_num = own_qp_ ? raw(own_qp_->qpn()) : 0};
    }
    void start_own_qp() {
        if (own_qp_) move_own_qp({IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS});
    }

    void post(ibv_send_wr request, ibv_sge piece) {
        request.wr_id = number_;
        post_send(own_qp_ ? *own_qp_ : *id_->qp(), request, piece);
    }
    void send(const Advert& advert) {
        store(&messages_.bytes[sizeof advert], advert);
        post({.opcode = IBV_WR_SEND}, messages_.piece(sizeof advert, sizeof advert));
    }
    Advert take_advert(const ibv_wc& received) {
        if (received.byte_len != sizeof(Advert))
            throw SetupError{fmt::format("the peer sent {} bytes", received.byte_len),
                             "run rping at the other end"};
        const auto advert = load<Advert>(messages_.bytes.data());
        await_advert();
        return advert;
    }

    Buffer data;

private:
    void move_own_qp(std::initializer_list<ibv_qp_state> states) {
        for (const ibv_qp_state state : states) {
            const auto step = id_->init_qp_attr(state);
            if (!step) throw SetupError{"the connection ended before its QP was ready"};
            if (step->mask != 0) own_qp_->modify(step->attributes, step->mask);
        }
    }
    void await_advert() {
        ibv_sge piece = messages_.piece(0, sizeof(Advert));
        ibv_recv_wr request{.wr_id = number_, .sg_list = &piece, .num_sge = 1};
        ibv_recv_wr* bad = nullptr;
        if (const int error = own_qp_ ? own_qp_->post_recv(&request, &bad) : id_->post_recv(number_, piece))
            throw SetupError::from_errno(error, "post a receive");
    }

    Station& station_;
    uint64_t number_;
    Buffer messages_;
    std::unique_ptr<QueuePair> own_qp_;
    std::unique_ptr<Id> id_;
};

void write_ping(MutableBytes source, uint64_t ping) {
    constexpr unsigned letters = 'z' - 'A' + 1;
    const std::string label = fmt::format("rdma-ping-{}: ", ping);
    for (size_t i = 0; i < source.size(); ++i)
        source[i] = i < label.size() ? label[i] : 'A' + (ping + i - label.size()) % letters;
    source.back() = 0;
}

class Server {
public:
    Server(Station& station, const Options& options)
        : station_{station}, options_{options}, listener_{station.listen_at(options.address)} {
        log::info("listening at {}", to_string(listener_->local_addr()));
    }

    void run() {
        while (options_.persistent || next_number_ == 0 || !clients_.empty()) {
            station_.turn();
            for (Event& event : std::exchange(station_.events, {})) hear(event);
            for (const ibv_wc& done : std::exchange(station_.completions, {}))
                if (const auto client = clients_.find(done.wr_id); client != clients_.end())
                    guarded(done.wr_id, [&] { advance(client->second, done); });
        }
    }

private:
    struct Client {
        std::unique_ptr<End> end;
        std::optional<size_t> echo_size;  // From the read until the write.
    };

    // One client's fault ends only that client, if there may be others.
    void guarded(uint64_t number, const std::function<void()>& work) try {
        work();
    } catch (const SetupError& error) {
        if (!options_.persistent) throw;
        log::warning("dropping a client: {}", error.what());
        clients_.erase(number);
    }

    void hear(Event& event) {
        if (options_.debug) log::info("{}", to_string(event));
        if (event.request) return admit(std::move(event.request));
        if (event.id == listener_.get() && event.is_error()) throw SetupError{to_string(event)};
        const auto client =
            std::ranges::find(clients_, event.id, [](const auto& it) { return &it.second.end->id(); });
        if (client == clients_.end()) return;
        if (event.is_error()) return guarded(client->first, [&] { throw SetupError{to_string(event)}; });
        if (event.event == RDMA_CM_EVENT_DISCONNECTED) clients_.erase(client);
    }

    void admit(std::unique_ptr<Id> request) {
        if (options_.persistent ? clients_.size() == max_clients : next_number_ > 0) return;
        const uint64_t number = next_number_++;
        guarded(number, [&] {
            auto end = std::make_unique<End>(station_, options_, std::move(request), number, max_size);
            end->start_own_qp();
            end->id().accept(end->parameters());
            clients_[number].end = std::move(end);
        });
    }

    void advance(Client& client, const ibv_wc& done) const {
        End& end = *client.end;
        if (done.status == IBV_WC_WR_FLUSH_ERR) return;  // The event that says why is on its way.
        if (done.status != IBV_WC_SUCCESS)
            throw SetupError{std::string{"a ping failed: "} + ibv_wc_status_str(done.status)};
        if (done.opcode == IBV_WC_RDMA_READ) {
            const std::string_view text = text_in(Bytes{end.data.bytes}.first(client.echo_size.value_or(0)));
            client.echo_size = std::min(text.size() + 1, client.echo_size.value_or(0));
            if (options_.verbose) fmt::print("server ping data: {}\n", text);
        }
        if (done.opcode == IBV_WC_RDMA_READ || done.opcode == IBV_WC_RDMA_WRITE) end.send({});
        if (done.opcode != IBV_WC_RECV) return;

        const Advert offered = end.take_advert(done);
        if (offered.size.get() > max_size)
            throw SetupError{fmt::format("the client offers {} bytes", offered.size.get())};
        const auto echo_size = std::exchange(client.echo_size, std::nullopt);
        if (!echo_size) client.echo_size = offered.size.get();
        end.post({.opcode = echo_size ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
                  .wr = {.rdma = {offered.address.get(), offered.rkey.get()}}},
                 end.data.piece(0, echo_size.value_or(offered.size.get())));
    }

    Station& station_;
    const Options& options_;
    std::unique_ptr<Id> listener_;
    std::map<uint64_t, Client> clients_;
    uint64_t next_number_ = 0;
};

// Offers some of our bytes, and waits until the server has done with them.
void offer(Station& station, End& end, Bytes bytes) {
    end.send({uint64_t(reinterpret_cast<uintptr_t>(bytes.data())), end.data.region->rkey(),
              uint32_t(bytes.size())});
    // The send's completion and the answer's, in either order.
    for (int count = 0; count < 2; ++count) {
        while (station.completions.empty() && station.events.empty()) station.turn();
        if (!station.events.empty())
            throw SetupError{"the connection was lost: " + to_string(station.events.front())};
        if (const ibv_wc done = station.next_completion(); done.opcode == IBV_WC_RECV) end.take_advert(done);
    }
}

}  // namespace

void run_server(Station& station, const Options& options) { Server{station, options}.run(); }

void run_client(Station& station, const Options& options) {
    End end{station, options, station.route_to(options.address, RDMA_PS_TCP, options.source), 0,
            2 * size_t{options.size}};
    end.id().connect(end.parameters());
    const Event answer = station.next_event();
    if (answer.event == RDMA_CM_EVENT_CONNECT_RESPONSE) {
        end.start_own_qp();
        end.id().establish();
    } else if (answer.event != RDMA_CM_EVENT_ESTABLISHED) {
        throw SetupError{to_string(answer)};
    }
    if (options.debug)
        log::info("{} is connected to {}", to_string(end.id().local_addr()), to_string(options.address));

    const MutableBytes source = MutableBytes{end.data.bytes}.first(options.size);
    const MutableBytes sink = MutableBytes{end.data.bytes}.last(options.size);
    for (uint64_t ping = 0; options.count == 0 || ping < options.count; ++ping) {
        write_ping(source, ping);
        offer(station, end, source);
        offer(station, end, sink);
        if (options.validate && !std::ranges::equal(source, sink))
            throw SetupError{fmt::format("ping {} came back with other data", ping)};
        if (options.verbose) fmt::print("ping data: {}\n", text_in(sink));
    }
    end.id().disconnect();
    station.expect(RDMA_CM_EVENT_DISCONNECTED);
}

}  // namespace rdmacm::rping
