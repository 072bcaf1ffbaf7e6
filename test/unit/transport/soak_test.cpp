#include "verbs_rig.hpp"

// Mixed operations over a cable that loses, repeats, reorders and corrupts. IPATH_SEED picks another run.
namespace ipath::test {
namespace {

uint64_t chosen_seed() {
    const char* text = std::getenv("IPATH_SEED");
    return text == nullptr ? 1 : std::stoull(text);
}

constexpr size_t depth = 16;
constexpr size_t slot_size = 2048;

// Both hosts have `depth` slots in each of these areas, and a source of bytes that never changes.
constexpr size_t receive_area = 0;
constexpr size_t write_area = depth * slot_size;
constexpr size_t result_area = 2 * depth * slot_size;
constexpr size_t counter_word = 3 * depth * slot_size;
constexpr size_t source_area = counter_word + 8;
constexpr size_t source_size = 32768;

// What one host asks of the other, checked against what the other must then have seen.
class Stream {
public:
    Stream(Host& from, Host& to, Pool& pool, uint64_t seed)
        : from_{from}, to_{to}, pool_{pool}, random_{seed} {}

    // For a new connection.
    void restart() {
        expected_.clear();
        failure_ = false;
        counter_ = load<uint64_t>(&to_.memory[counter_word]);
        for (size_t slot = 0; slot < depth; ++slot) post_receive(slot);
    }
    [[nodiscard]] uint64_t finished() const { return oldest_; }
    [[nodiscard]] bool is_idle() const { return oldest_ == next_; }

    void refill(uint64_t limit) {
        while (next_ < limit && next_ - oldest_ < depth && !failure_) post(next_++);
    }

    void completed(const ibv_wc& entry) {
        ASSERT_EQ(entry.wr_id, oldest_++);
        const Job& job = jobs_[entry.wr_id % depth];
        if (entry.status != IBV_WC_SUCCESS) {
            const bool first = !std::exchange(failure_, true);
            ASSERT_TRUE(entry.status == IBV_WC_WR_FLUSH_ERR ||
                        (first && entry.status == IBV_WC_RETRY_EXC_ERR))
                << ibv_wc_status_str(entry.status);
            failed += uint64_t(entry.status == IBV_WC_RETRY_EXC_ERR);
            return;
        }
        ASSERT_FALSE(failure_);
        ++succeeded;
        const size_t slot = entry.wr_id % depth * slot_size;
        if (job.opcode >= IBV_WR_ATOMIC_CMP_AND_SWP) {
            ASSERT_EQ(load<uint64_t>(&from_.memory[result_area + slot]), job.original);
        } else if (job.opcode == IBV_WR_RDMA_READ) {
            ASSERT_TRUE(has_bytes_of(job, from_, result_area + slot));
        } else if (job.opcode == IBV_WR_RDMA_WRITE) {
            ASSERT_TRUE(has_bytes_of(job, to_, write_area + slot));
        } else {
            ASSERT_TRUE(expected_.empty() || expected_.front() > entry.wr_id)
                << "acknowledged but not delivered";
        }
    }

    void received(const ibv_wc& entry) {
        if (entry.status == IBV_WC_WR_FLUSH_ERR) return;
        ASSERT_EQ(entry.status, IBV_WC_SUCCESS);
        ASSERT_FALSE(expected_.empty()) << "delivered twice";
        const uint64_t id = expected_.front();
        expected_.pop_front();
        const Job& job = jobs_[id % depth];
        const bool is_write = job.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
        ASSERT_EQ(entry.opcode, is_write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
        ASSERT_EQ(entry.byte_len, job.size);
        ASSERT_EQ(entry.imm_data, job.opcode == IBV_WR_SEND ? 0 : uint32_t(id));
        const size_t slot = entry.wr_id - receive_mark;
        ASSERT_TRUE(has_bytes_of(
            job, to_, is_write ? write_area + id % depth * slot_size : receive_area + slot * slot_size));
        post_receive(slot);
    }

    static constexpr uint64_t receive_mark = 1ULL << 63;
    uint64_t succeeded = 0;
    uint64_t failed = 0;

private:
    struct Job {
        ibv_wr_opcode opcode;
        uint32_t source;
        uint32_t size;
        uint64_t original;
    };

    bool has_bytes_of(const Job& job, Host& host, size_t offset) const {
        return std::memcmp(&host.memory[offset], &from_.memory[job.source], job.size) == 0;
    }
    void post_receive(size_t slot) {
        ibv_sge piece{to_.address(receive_area + slot * slot_size), slot_size, to_.region->lkey()};
        ibv_recv_wr request{receive_mark + slot, nullptr, &piece, 1};
        ibv_recv_wr* bad = nullptr;
        ASSERT_EQ(to_.qp->post_recv(&request, &bad), 0);
    }

    void post(uint64_t id) {
        const uint64_t dice = random_();
        const auto opcode = ibv_wr_opcode(dice % 7);
        const bool is_atomic = opcode >= IBV_WR_ATOMIC_CMP_AND_SWP;
        const bool fetches = opcode >= IBV_WR_RDMA_READ;
        const uint32_t size = is_atomic ? 8 : (dice >> 8) % ((dice >> 24) % 8 == 0 ? slot_size : 200);
        const auto source = uint32_t(source_area + (dice >> 32) % (source_size - slot_size));
        const size_t slot = id % depth * slot_size;
        jobs_[id % depth] = {opcode, source, size, counter_};

        ibv_send_wr request = to_.target(opcode,
                                         is_atomic ? counter_word
                                         : fetches ? source
                                                   : write_area + slot,
                                         id);
        request.imm_data = uint32_t(id);
        if (is_atomic) {
            request.wr.atomic.compare_add = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 1 : counter_;
            request.wr.atomic.swap = ++counter_;
        }
        if (!fetches && opcode != IBV_WR_RDMA_WRITE) expected_.push_back(id);

        const uint64_t local = from_.address(fetches ? result_area + slot : source);
        const uint32_t cut = is_atomic || (dice >> 50) % 2 == 0 ? size : size / 2;
        const uint32_t key = from_.region->lkey();
        std::array<ibv_sge, 2> pieces{{{local, cut, key}, {local + cut, size - cut, key}}};
        request.sg_list = pieces.data();
        request.num_sge = cut == size ? 1 : 2;
        const uint64_t style = (dice >> 52) % 16;
        if (style == 0) request.send_flags |= IBV_SEND_FENCE;
        if (style == 1 && !fetches && size <= from_.cap.max_inline_data)
            request.send_flags |= IBV_SEND_INLINE;
        ibv_send_wr* bad = nullptr;
        rte_mbuf* packet = style == 2 && !fetches ? pool_.packet(from_.bytes(source, size)) : nullptr;
        ASSERT_EQ(packet == nullptr ? from_.qp->post_send(&request, &bad)
                                    : from_.qp->post_mbufs(&request, {&packet, 1}, &bad),
                  0);
    }

    Host& from_;
    Host& to_;
    Pool& pool_;
    std::mt19937_64 random_;
    std::array<Job, depth> jobs_{};
    std::deque<uint64_t> expected_;
    uint64_t next_ = 0;
    uint64_t oldest_ = 0;
    uint64_t counter_ = 0;
    bool failure_ = false;
};

struct Totals {
    uint64_t succeeded;
    uint64_t failed;
    uint64_t frames;
    uint64_t retries;

    bool operator==(const Totals&) const = default;
};

Totals soak(uint64_t seed, double chance, uint64_t operations) {
    SCOPED_TRACE("IPATH_SEED=" + std::to_string(seed));
    Pool pool;
    Simulator cable{seed};
    Pair pair{cable.a, cable.b};
    pair.settings.mtu = IBV_MTU_512;
    pair.settings.timeout = 7;
    pair.settings.send_psn = pair.settings.receive_psn = Psn{0xff'ffe0};
    for (Host* host : {&pair.a, &pair.b}) host->fill(source_area, pattern(source_size));
    std::array<Stream, 2> streams{{{pair.a, pair.b, pool, seed}, {pair.b, pair.a, pool, ~seed}}};
    const std::array hosts{&pair.a, &pair.b};

    const auto poll = [&] {
        std::array<ibv_wc, 4 * depth> room;
        for (size_t side = 0; side < 2; ++side)
            for (const ibv_wc& entry : hosts[side]->cq->poll(room)) {
                if (entry.wr_id < Stream::receive_mark) {
                    streams[side].completed(entry);
                } else {
                    streams[1 - side].received(entry);
                }
            }
    };
    const auto frames = [&] { return cable.link_a.frames() + cable.link_b.frames(); };
    const auto reconnect = [&] {
        pair.connect();
        for (Stream& stream : streams) stream.restart();
    };

    reconnect();
    cable.set_faults(Faults::all(chance));
    int quiet = 0;
    while (streams[0].finished() + streams[1].finished() < operations && !testing::Test::HasFailure()) {
        const uint64_t before = frames();
        for (Stream& stream : streams) stream.refill(operations / 2);
        poll();
        quiet = frames() == before ? quiet + 1 : 0;
        if (quiet > 1) cable.loop.turn(600us);
        if (quiet > 1000) ADD_FAILURE() << "stalled";
        if (pair.a.qp->state() == IBV_QPS_RTS && pair.b.qp->state() == IBV_QPS_RTS) continue;
        for (Host* host : hosts) host->move_to(IBV_QPS_ERR);
        poll();
        EXPECT_TRUE(streams[0].is_idle() && streams[1].is_idle()) << "a request never completed";
        reconnect();
    }
    return {streams[0].succeeded + streams[1].succeeded, streams[0].failed + streams[1].failed, frames(),
            pair.a.count("rc_retries") + pair.b.count("rc_retries")};
}

TEST(Soak, NoneOfAMillionOperationsFailsAtOneFaultInAThousand) {
    const Totals totals = soak(chosen_seed(), 0.001, 1'000'000);
    EXPECT_EQ(totals.succeeded, 1'000'000U);
    EXPECT_GT(totals.retries, 1000U);
}

TEST(Soak, AMillionOperationsAreExactOrFailOnceAtTenPercent) {
    for (const auto& [chance, operations] : {std::pair{0.01, 100'000U}, {0.1, 1'000'000U}}) {
        const Totals totals = soak(chosen_seed(), chance, operations);
        EXPECT_GT(totals.succeeded, operations * 9 / 10);
        EXPECT_GT(totals.retries, operations * chance / 2);
    }
}

TEST(Soak, AFailureReplaysFromItsSeed) {
    const Totals first = soak(7, 0.25, 3000);
    EXPECT_GT(first.failed, 0U);
    EXPECT_EQ(soak(7, 0.25, 3000), first);
    EXPECT_NE(soak(8, 0.25, 3000), first);
}

using UnreliableSoak = CabledPair;

TEST_F(UnreliableSoak, UcAndUdNeverDeliverADamagedMessage) {
    constexpr uint32_t messages = 20'000;
    a.fill(0, pattern(30'000));
    cable.link_a.filter = nullptr;
    cable.set_faults(Faults::all(0.1));
    const auto handle = a.domain->create_ah(address_of(b.port));
    settings.mtu = IBV_MTU_256;
    const auto size_of = [](uint32_t id) { return id * 7919 % 1000; };

    for (const ibv_qp_type type : {IBV_QPT_UC, IBV_QPT_UD}) {
        connect(type);
        const size_t skip = type == IBV_QPT_UD ? sizeof(Grh) : 0;
        for (uint64_t slot = 0; slot < 32; ++slot) b.receive(slot, slot * slot_size, slot_size);
        uint32_t delivered = 0;
        for (uint32_t id = 0; id < messages; ++id) {
            ibv_send_wr request{.opcode = IBV_WR_SEND_WITH_IMM, .imm_data = id};
            request.wr.ud = {handle->get(), raw(b.qp->qpn()), raw(test_qkey)};
            ASSERT_EQ(a.post(request, {a.piece(id, size_of(id))}), 0);
            b.poll();
            for (const ibv_wc& entry : std::exchange(b.completions, {})) {
                const size_t size = size_of(entry.imm_data);
                ASSERT_EQ(entry.byte_len, skip + size);
                ASSERT_EQ(b.copy(entry.wr_id * slot_size + skip, size), a.copy(entry.imm_data, size));
                b.receive(entry.wr_id, entry.wr_id * slot_size, slot_size);
                ++delivered;
            }
        }
        EXPECT_GT(delivered, messages / 4);
        EXPECT_LT(delivered, messages);
    }
}

}  // namespace
}  // namespace ipath::test
