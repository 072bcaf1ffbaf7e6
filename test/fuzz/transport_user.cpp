#include "transport_user.hpp"

#include "unit/management/mads.hpp"

namespace ipath::fuzz {
namespace {

constexpr size_t longest_message = 4096;

// A region that is a heap block of its own, so that AddressSanitizer sees any access outside it or after it.
struct Memory {
    Memory(ProtectionDomain& domain, size_t size, uint8_t fill, unsigned access)
        : bytes(size, fill), region{domain.register_memory(bytes, access)} {}

    Buffer bytes;
    std::unique_ptr<MemoryRegion> region;
};

class VerbsUser final : public TransportUser {
public:
    VerbsUser(Station& station, ibv_qp_type type, bool shares_receives)
        : station_{station},
          srq_{shares_receives ? station.queue->create_srq(*station.domain, {depth, 2}) : nullptr},
          qp_{station.queue->create_qp(*station.domain,
                                       {type, cq_.get(), cq_.get(), srq_.get(), {depth, depth, 2, 2, 64}})} {
        constexpr unsigned everything = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                        IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
        constexpr std::array<unsigned, 3> access{everything, IBV_ACCESS_REMOTE_READ, IBV_ACCESS_LOCAL_WRITE};
        for (size_t i = 0; i < windows_.size(); ++i) {
            const Memory& memory = windows_[i].emplace(*station.domain, window_size, fills[i], access[i]);
            places_[i] = {reinterpret_cast<uintptr_t>(memory.bytes.data()), window_size,
                          memory.region->rkey()};
        }
    }

    QueuePairControl& qp() override { return *qp_; }
    [[nodiscard]] ibv_sge window(Window which) const override { return places_[raw(which)]; }
    [[nodiscard]] uint64_t drops() const override { return total(*station_.queue, "rx_drop_"); }

    void end_window(Window which) override {
        require_unwritten();
        windows_[raw(which)].reset();
    }

    void send(Step& step) override {
        const auto opcode = ibv_wr_opcode(step.byte() % (IBV_WR_ATOMIC_FETCH_AND_ADD + 1));
        const size_t size = step.take<uint16_t>() % longest_message;
        const unsigned flags = step.byte() % (2 * IBV_SEND_INLINE);
        Request request = make_request(opcode >= IBV_WR_ATOMIC_CMP_AND_SWP ? 8 : size, step.flag());
        request.signalled = (flags & IBV_SEND_SIGNALED) != 0;
        ibv_send_wr work{request.id, nullptr, request.pieces.data(), int(request.pieces.size()),
                         opcode,     flags};
        if (qp_->type() == IBV_QPT_UD) work.wr.ud = {peer_->get(), raw(station_.peer.qpn())};
        ibv_send_wr* bad = nullptr;
        if (cq_has_room() && qp_->post_send(&work, &bad) == 0) sends_.push_back(std::move(request));
    }

    void post_receive(Step& step) override {
        const size_t size = step.take<uint16_t>() % longest_message;
        Request request = make_request(size, step.flag());
        ibv_recv_wr work{request.id, nullptr, request.pieces.data(), int(request.pieces.size())};
        ibv_recv_wr* bad = nullptr;
        if (cq_has_room() && (srq_ ? srq_->post_recv(&work, &bad) : qp_->post_recv(&work, &bad)) == 0)
            receives_.push_back(std::move(request));
    }

    // Requests complete once and in order, and their memory is freed as they do.
    void poll() override {
        std::array<ibv_wc, 2 * depth> room;
        for (const ibv_wc& done : cq_->poll(room)) {
            const bool is_receive = !receives_.empty() && receives_.front().id == done.wr_id;
            auto& requests = is_receive ? receives_ : sends_;
            while (!requests.empty() && !requests.front().signalled && requests.front().id != done.wr_id)
                requests.pop_front();
            REQUIRE(!requests.empty() && requests.front().id == done.wr_id && done.qp_num == raw(qp_->qpn()));
            if (done.status == IBV_WC_SUCCESS && done.opcode == IBV_WC_RECV)
                REQUIRE(done.byte_len <= requests.front().size);
            requests.pop_front();
        }
    }

    void require_flushed() const override {
        REQUIRE(std::ranges::none_of(sends_, &Request::signalled) && (srq_ || receives_.empty()));
        require_unwritten();
    }

private:
    static constexpr uint32_t depth = 16;
    static constexpr uint32_t window_size = 2052;
    static constexpr std::array<uint8_t, 3> fills{1, 2, secret};

    struct Request {
        uint64_t id;
        size_t size;
        bool signalled = true;
        std::vector<Memory> memory;
        std::vector<ibv_sge> pieces;
    };

    // A CQ that overflows loses completions, and it is the user who has to prevent that.
    [[nodiscard]] bool cq_has_room() const { return sends_.size() + receives_.size() < 2 * depth; }

    Request make_request(size_t size, bool split) {
        Request request{++last_id_, size};
        const size_t first = split ? size / 3 : 0;
        for (const size_t part : {first, size - first}) {
            if (part == 0) continue;
            const Memory& memory =
                request.memory.emplace_back(*station_.domain, part, 3, IBV_ACCESS_LOCAL_WRITE);
            request.pieces.push_back(memory.region->piece(memory.bytes));
        }
        return request;
    }

    void require_unwritten() const {
        for (const Window which : {Window::read_only, Window::local_only})
            if (const auto& memory = windows_[raw(which)])
                REQUIRE(memory->bytes == Buffer(window_size, fills[raw(which)]));
    }

    Station& station_;
    std::array<std::optional<Memory>, 3> windows_;
    std::array<ibv_sge, 3> places_{};
    std::deque<Request> sends_;
    std::deque<Request> receives_;
    uint64_t last_id_ = 0;
    std::unique_ptr<AddressHandle> peer_ = station_.domain->create_ah({.dlid = raw(Station::lid)});
    std::unique_ptr<CompletionQueue> cq_ = station_.queue->create_cq(2 * depth);
    std::unique_ptr<SharedReceiveQueue> srq_;
    std::unique_ptr<QueuePair> qp_;
};

class ChannelUser final : public TransportUser {
public:
    ChannelUser(Station& station, bool sending)
        : station_{station},
          sending_{sending},
          connection_{sending ? station.channel->open_sending(0) : station.channel->open_receiving(0)} {}

    QueuePairControl& qp() override { return *connection_; }
    [[nodiscard]] uint64_t drops() const override { return total(*station_.channel, "rx_drop_"); }
    void require_flushed() const override {
        REQUIRE(connection_->is_drained() && rte_mempool_full(station_.pool.get()));
    }

    void send(Step& step) override {
        if (!sending_) return;
        const size_t first_size = Station::frame_header + step.byte();
        const Buffer frame(Station::frame_header + step.take<uint16_t>() % longest_message, 3);
        std::vector<rte_mbuf*> burst(1 + step.byte() % 4);
        // Only plain mbufs take the fastest path.
        const bool plain = frame.size() < 256 && !step.flag();
        for (rte_mbuf*& packet : burst)
            packet = plain ? station_.pool.packet(frame)
                           : exact_packet(station_.pool.get(), frame, first_size).release();
        const std::vector departures(burst.size(), ConnectedDeparture{connection_.get()});
        const Gate::Pass pass{station_.gate};
        const size_t sent = station_.channel->sender(0).send(burst, departures.data());
        rte_pktmbuf_free_bulk(burst.data() + sent, burst.size() - sent);
    }

    void poll() override {
        std::array<rte_mbuf*, 4> room;
        std::array<Arrival, 4> arrivals;
        const Gate::Pass pass{station_.gate};
        station_.channel->sender(0).send({}, nullptr);
        for (rte_mbuf* packet :
             Burst{room}.first(station_.channel->receiver(0).receive(room, arrivals.data()))) {
            rte_mbuf_sanity_check(packet, 1);
            REQUIRE(packet->pkt_len - Station::frame_header + sizeof(PayloadTag) <= Station::max_message);
            rte_pktmbuf_free(packet);
        }
    }

private:
    Station& station_;
    bool sending_;
    std::unique_ptr<Connection> connection_;
};

}  // namespace

Station::Station() {
    tap.plug_in();
    test::activate_by_hand(*port, lid, lid);
}

void Station::drain() {
    const auto cq = queue->create_cq(1);
    std::array<rte_mbuf*, 1> room;
    Arrival arrival;
    // A burst drops at least max_burst packets.
    for (size_t left = peer.take_sent_count() / max_burst + 1; left > 0; --left) {
        cq->poll({});
        const Gate::Pass pass{gate};
        channel->sender(0).send({}, nullptr);
        REQUIRE(channel->receiver(0).receive(room, &arrival) == 0);
    }
    loop.run_for(2ms);
}

std::unique_ptr<TransportUser> make_verbs_user(Station& station, ibv_qp_type type, bool shares_receives) {
    return std::make_unique<VerbsUser>(station, type, shares_receives);
}

std::unique_ptr<TransportUser> make_channel_user(Station& station, bool sending) {
    return std::make_unique<ChannelUser>(station, sending);
}

}  // namespace ipath::fuzz
