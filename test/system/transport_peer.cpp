// One end of test_transport.py: it does every operation to another copy of itself and checks each byte.
//
//     transport_peer [EAL options] -- LINK SM FOLDER NAME OTHER_NAME [ADDRESS/LENGTH]
//
// The two meet through files in FOLDER. The second round uses SL 1, whose frames the test's cable drops.
// On RoCE, the address is its own, and SL 1 is traffic class 0x20.

#include <fstream>

#include <fmt/core.h>

#include "ipath/core/error.hpp"
#include "ipath/fabric/port_registry.hpp"
#include "ipath/ipath_pmd/port/connected_channel.hpp"

namespace ipath {
namespace {

constexpr size_t slot_size = 65536;
constexpr std::array sizes{0U, 1U, 64U, 1024U, 1025U, 5000U, 40'001U};
constexpr Qkey qkey{0x5eed};
constexpr uint64_t receive_mark = 1000;
constexpr unsigned remote_access =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

// Each area has a slot for each size. The source is the same at both ends.
enum class Area : uint8_t { source, received, written, fetched, counter, count };

struct Card {
    Lid lid;
    Gid gid;
    Qpn qpn;
    Qpn other_qpn;
    uint32_t rkey;
    uint64_t address;
};

void require(bool condition, const std::string& what) {
    if (!condition) throw SetupError{"not so: " + what};
}

class Peer {
public:
    Peer(ControlLoop& loop, Port& port, std::optional<Gid> gid, std::string own_prefix,
         std::string other_prefix)
        : loop_{loop}, port_{port}, gid_{gid}, own_{std::move(own_prefix)}, other_{std::move(other_prefix)} {
        for (size_t i = 0; i < sizes.size() * slot_size; ++i) memory_[i] = uint8_t(1 + (i + i / 251) % 251);
    }

    // Sends and writes, with and without immediate data, from pieces, inline and from mbufs; reads; atomics.
    void test_queue_pair(ibv_qp_type type, uint8_t sl) {
        const auto srq = sl == 0 ? nullptr : queue_->create_srq(*domain_, {.max_wr = 32, .max_sge = 1});
        const auto qp =
            queue_->create_qp(*domain_, {type, cq_.get(), cq_.get(), srq.get(), {32, 32, 24, 1, 64}});
        const Card peer = swap(card(qp->qpn()));
        const QueuePairSettings agreed = settings(peer, peer.qpn, sl);
        bring_up(*qp, type, agreed);
        const auto handle = type == IBV_QPT_UD ? domain_->create_ah(agreed.address) : nullptr;

        for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM,
                                           IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
            const bool is_send = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
            const bool is_bare = opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_READ;
            if ((type == IBV_QPT_UD && !is_send) || (type == IBV_QPT_UC && opcode == IBV_WR_RDMA_READ))
                continue;
            const size_t count = type == IBV_QPT_RC ? sizes.size() : type == IBV_QPT_UC ? 6 : 4;
            std::fill(at(Area::received, 0), at(Area::counter, 0), 0);
            for (size_t i = 0; i < count && !is_bare; ++i) {
                ibv_sge piece = region_->piece({at(Area::received, i), slot_size});
                ibv_recv_wr request{receive_mark + i, nullptr, &piece, 1};
                ibv_recv_wr* bad = nullptr;
                require((srq ? srq->post_recv(&request, &bad) : qp->post_recv(&request, &bad)) == 0,
                        "posted");
            }
            swap({});
            for (size_t i = 0; i < count; ++i) post(*qp, opcode, i, peer, handle.get());
            wait([&] { return sent_.size() == count && received_.size() == (is_bare ? 0 : count); },
                 "completions");
            // Nothing else tells of its arrival.
            if (type == IBV_QPT_UC && is_bare)
                wait([&] { return at(Area::written, count - 1)[sizes.at(count - 1) - 1] != 0; },
                     "the writes");
            swap({});
            verify(opcode, count,
                   is_send                      ? Area::received
                   : opcode == IBV_WR_RDMA_READ ? Area::fetched
                                                : Area::written,
                   handle ? sizeof(Grh) : 0);
        }
        if (type == IBV_QPT_RC) test_atomics(*qp, peer);
    }

    // UC does not repair a loss, but what it delivers is whole and in order.
    void test_lossy_uc() {
        constexpr uint32_t count = 60;
        constexpr uint32_t size = 2500;
        const auto qp =
            queue_->create_qp(*domain_, {IBV_QPT_UC, cq_.get(), cq_.get(), nullptr, {count, count, 1, 1}});
        const Card peer = swap(card(qp->qpn()));
        bring_up(*qp, IBV_QPT_UC, settings(peer, peer.qpn, 1));
        std::fill(at(Area::received, 0), at(Area::counter, 0), 0);
        for (size_t i = 0; i < count; ++i) {
            ibv_sge piece = region_->piece({at(Area::received, 0) + i * size, size});
            ibv_recv_wr request{receive_mark + i, nullptr, &piece, 1};
            ibv_recv_wr* bad = nullptr;
            require(qp->post_recv(&request, &bad) == 0, "posted");
        }
        swap({});
        // Writes come last, because Soft-RoCE may take nothing more after a gap in one.
        for (size_t i = 0; i < count; ++i) {
            ibv_sge piece = region_->piece({at(Area::source, 0) + i, size});
            ibv_send_wr request{i,
                                nullptr,
                                &piece,
                                1,
                                i < count / 2 ? IBV_WR_SEND_WITH_IMM : IBV_WR_RDMA_WRITE_WITH_IMM,
                                IBV_SEND_SIGNALED};
            request.imm_data = i;
            request.wr.rdma = {peer.address + offset(Area::written, 0) + i * size, peer.rkey};
            ibv_send_wr* bad = nullptr;
            require(qp->post_send(&request, &bad) == 0, "posted");
        }
        wait([&] { return sent_.size() == count && received_.size() >= count / 6; }, "the survivors");
        swap({});
        uint32_t next = 0;
        for (const ibv_wc& entry : received_) {
            require(entry.imm_data >= next && entry.imm_data < count && entry.byte_len == size,
                    "a survivor is in order and whole");
            next = entry.imm_data + 1;
            const uint8_t* bytes = entry.imm_data < count / 2
                                       ? at(Area::received, 0) + (entry.wr_id - receive_mark) * size
                                       : at(Area::written, 0) + size_t{entry.imm_data} * size;
            require(std::equal(bytes, bytes + size, at(Area::source, 0) + entry.imm_data),
                    "a survivor has the right bytes");
        }
    }

    void test_channel(uint8_t sl) {
        Gate gate{loop_.readers()};
        const auto channel =
            port_.open_connected({.receive_queues = {{&gate, pool_.get()}}, .send_queues = {{&gate}}});
        const auto out = channel->open_sending(0);
        const auto in = channel->open_receiving(0);
        const Card peer = swap(card(out->qpn(), in->qpn()));
        QueuePairSettings agreed = settings(peer, peer.other_qpn, sl);
        if (sl == 0) agreed.retry_cnt = 0, agreed.timeout = 22;
        bring_up(*out, IBV_QPT_RC, agreed);
        bring_up(*in, IBV_QPT_RC, settings(peer, peer.qpn, sl));
        swap({});

        constexpr std::array bodies{46U, 46U, 1500U, 2044U, 9000U, 65'520U, 0U};
        size_t sent = 0;
        size_t received = 0;
        const auto exchange = [&] {
            const Gate::Pass pass{gate};
            if (sent < bodies.size()) {
                rte_mbuf* packet =
                    make_packet(pool_.get(), {at(Area::source, sent), bodies.at(sent)}).release();
                const ConnectedDeparture departure{out.get(), {uint8_t(sent), 2, 3, 4}};
                channel->sender(0).send({&packet, 1}, &departure) == 1 ? void(++sent)
                                                                       : rte_pktmbuf_free(packet);
            }
            rte_mbuf* packet = nullptr;
            if (Arrival arrival{}; channel->receiver(0).receive({&packet, 1}, &arrival) == 1) {
                const Owned<rte_mbuf> message{packet};
                std::vector<uint8_t> body(packet->pkt_len);
                require(gather(packet, 0, body) && body.size() == bodies.at(received) &&
                            std::equal(body.begin(), body.end(), at(Area::source, received)) &&
                            arrival.tag == PayloadTag{uint8_t(received), 2, 3, 4},
                        fmt::format("message {} is intact", received));
                ++received;
            }
            return received == bodies.size() && sent == bodies.size() && out->is_drained();
        };
        wait(exchange, "the channel's messages");
        swap({}, exchange);
        require(out->state() == IBV_QPS_RTS, "the connection lives");
    }

    void finish() {
        wait([this] { return rte_mempool_in_use_count(pool_.get()) == 0; }, "every mbuf");
        swap({});
        Tally tally;
        queue_->report(tally);
        for (const auto& [name, count] : tally)
            if (count > 0) fmt::print("{} {}\n", name, count);
    }

private:
    static size_t offset(Area area, size_t slot) { return (raw(area) * sizes.size() + slot) * slot_size; }
    uint8_t* at(Area area, size_t slot) { return &memory_[offset(area, slot)]; }
    Card card(Qpn qpn, Qpn other = {}) {
        return {port_.attributes().lid,
                gid_.value_or(Gid{}),
                qpn,
                other,
                region_->rkey(),
                reinterpret_cast<uintptr_t>(memory_.data())};
    }
    [[nodiscard]] QueuePairSettings settings(const Card& peer, Qpn remote, uint8_t sl) const {
        AddressVector path{peer.lid, sl};
        if (gid_) path.global = {*gid_, peer.gid, 0, uint8_t(sl << 5), 64};
        return {.address = to_ah_attr(path, port_.attributes()),
                .remote_qpn = remote,
                .send_psn = Psn{0xff'ffe0},
                .receive_psn = Psn{0xff'ffe0},
                .qkey = qkey,
                .access = remote_access,
                .timeout = uint8_t(sl == 0 ? 20 : 17)};
    }

    void wait(const std::function<bool()>& done, const std::string& what) {
        const auto work = [&] {
            std::array<ibv_wc, 32> room;
            for (const ibv_wc& entry : cq_->poll(room)) {
                require(entry.status == IBV_WC_SUCCESS, ibv_wc_status_str(entry.status));
                (entry.wr_id < receive_mark ? sent_ : received_).push_back(entry);
            }
            return done();
        };
        require(loop_.run_until(work, 90s), fmt::format("{} came in step {}", what, step_));
    }

    // Also a barrier.
    Card swap(const Card& own, const std::function<void()>& meanwhile = [] {}) {
        const std::string suffix = std::to_string(++step_);
        std::ofstream{own_ + suffix}.write(reinterpret_cast<const char*>(&own), sizeof own);
        Card theirs{};
        const auto has_come = [&] {
            meanwhile();
            return std::ifstream{other_ + suffix}
                .read(reinterpret_cast<char*>(&theirs), sizeof theirs)
                .good();
        };
        return wait(has_come, "the other end"), theirs;
    }

    void post(QueuePair& qp, ibv_wr_opcode opcode, size_t i, const Card& peer, AddressHandle* handle) {
        const bool is_read = opcode == IBV_WR_RDMA_READ;
        const Bytes bytes{at(is_read ? Area::fetched : Area::source, i), sizes.at(i)};
        std::array pieces{region_->piece(bytes.first(bytes.size() / 2)),
                          region_->piece(bytes.subspan(bytes.size() / 2))};
        const int count = int(std::min<size_t>(bytes.size(), 2));
        ibv_send_wr request{i, nullptr, pieces.data() + 2 - count, count, opcode, IBV_SEND_SIGNALED};
        request.imm_data = 0x100 + i;
        request.wr.rdma = {peer.address + offset(is_read ? Area::source : Area::written, i), peer.rkey};
        if (handle != nullptr) request.wr.ud = {handle->get(), raw(peer.qpn), raw(qkey)};
        if (bytes.size() == 64 && !is_read) request.send_flags |= IBV_SEND_INLINE;

        ibv_send_wr* bad = nullptr;
        if (bytes.size() != 5000 || is_read) return require(qp.post_send(&request, &bad) == 0, "posted");
        rte_mbuf* packet = make_packet(pool_.get(), bytes).release();
        int error = 0;
        while ((error = qp.post_mbufs(&request, {&packet, 1}, &bad)) == EAGAIN) loop_.turn(1ms);
        require(error == 0, "an mbuf was posted");
    }

    void verify(ibv_wr_opcode opcode, size_t count, Area area, size_t skip) {
        const bool has_immediate = opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
        for (size_t i = 0; i < count; ++i) {
            const std::string what =
                fmt::format("opcode {} of {} bytes in step {}", int(opcode), sizes.at(i), step_);
            const uint8_t* bytes = at(area, i) + skip;
            require(std::equal(bytes, bytes + sizes.at(i), at(Area::source, i)) && bytes[sizes.at(i)] == 0,
                    what + " has the right bytes");
            require(sent_[i].wr_id == i, what + " completed in order");
            if (received_.empty()) continue;
            require(received_[i].wr_id == receive_mark + i && received_[i].byte_len == skip + sizes.at(i),
                    what + " was received in order and whole");
            require(!has_immediate || received_[i].imm_data == 0x100 + i, what + " has its immediate data");
        }
        sent_.clear();
        received_.clear();
    }

    // Each adds one, so the results count up only if each is executed once.
    void test_atomics(QueuePair& qp, const Card& peer) {
        constexpr uint64_t count = 30;
        constexpr uint64_t start = 0x0102'0304'0506'0700;
        store(at(Area::counter, 0), start);
        swap({});
        for (uint64_t i = 0; i < count; ++i) {
            ibv_sge piece = region_->piece({at(Area::fetched, 0) + 8 * i, 8});
            const bool adds = i % 2 == 0;
            ibv_send_wr request{i,
                                nullptr,
                                &piece,
                                1,
                                adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP,
                                IBV_SEND_SIGNALED};
            request.wr.atomic = {peer.address + offset(Area::counter, 0), adds ? 1 : start + i, start + i + 1,
                                 peer.rkey};
            ibv_send_wr* bad = nullptr;
            require(qp.post_send(&request, &bad) == 0, "posted");
        }
        wait([&] { return sent_.size() == count; }, "the atomics' completions");
        swap({});
        for (uint64_t i = 0; i < count; ++i)
            require(load<uint64_t>(at(Area::fetched, 0) + 8 * i) == start + i, "atomics return the original");
        require(load<uint64_t>(at(Area::counter, 0)) == start + count, "each atomic was executed once");
        sent_.clear();
    }

    ControlLoop& loop_;
    Port& port_;
    std::optional<Gid> gid_;
    std::string own_;
    std::string other_;
    unsigned step_ = 0;
    Owned<rte_mempool> pool_ = make_pool("peer", 1023, RTE_MBUF_DEFAULT_DATAROOM, SOCKET_ID_ANY);
    std::vector<uint8_t> memory_ = std::vector<uint8_t>(offset(Area::count, 0));
    std::unique_ptr<ProtectionDomain> domain_ = port_.open_domain();
    std::unique_ptr<MemoryRegion> region_ =
        domain_->register_memory(memory_, IBV_ACCESS_LOCAL_WRITE | remote_access);
    std::unique_ptr<VerbsQueue> queue_ = port_.open_queue();
    std::unique_ptr<CompletionQueue> cq_ = queue_->create_cq(256);
    std::vector<ibv_wc> sent_;
    std::vector<ibv_wc> received_;
};

void run(const std::vector<std::string>& words) {
    ControlLoop loop;
    PortOptions options{.identity = words.at(3)};
    options.set("link", words.at(0));
    if (words.at(1) == "on") options.set("sm", "on");
    std::optional<Gid> gid;
    if (words.size() > 5) gid = Gid{inet::Prefix::parse(words[5]).address.bytes};
    if (options.kind == PortOptions::LinkKind::roce) options.set("ip", words.at(5));
    const auto port = open_port(loop, options);
    const Subscription enabled = port->enable();
    require(loop.run_until([&] { return port->attributes().state == IBV_PORT_ACTIVE; }, 120s),
            "the port is Active");

    Peer peer{loop, *port, gid, words.at(2) + "/" + words.at(3), words.at(2) + "/" + words.at(4)};
    for (const auto& [type, name] : {std::pair{IBV_QPT_RC, "RC"}, {IBV_QPT_UC, "UC"}, {IBV_QPT_UD, "UD"}}) {
        peer.test_queue_pair(type, 0);
        fmt::print("passed {}\n", name);
    }
    peer.test_channel(0);
    fmt::print("passed channel\n");
    peer.test_queue_pair(IBV_QPT_RC, 1);
    fmt::print("passed lossy RC\n");
    peer.test_channel(1);
    fmt::print("passed lossy channel\n");
    peer.test_lossy_uc();
    fmt::print("passed lossy UC\n");
    peer.finish();
}

}  // namespace
}  // namespace ipath

int main(int argc, char** argv) try {
    const ipath::Eal eal{argc, argv};
    ipath::run({argv + 1, argv + argc});
    return 0;
} catch (const std::exception& error) {
    fmt::print("failed: {}\n", error.what());
    return 1;
}
