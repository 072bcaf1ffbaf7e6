#include <bit>
#include <thread>

#include <malloc.h>

#include "verbs_rig.hpp"

// The state machine, shared queues, limits, and control at work beside a worker.
namespace ipath::test {
namespace {

using testing::ElementsAre;
constexpr auto ok = IBV_WC_SUCCESS;
constexpr auto flushed = IBV_WC_WR_FLUSH_ERR;

using States = CabledPair;

TEST_F(States, ModifyNamesWhatIsMissingForbiddenOrOutOfRange) {
    a.create(IBV_QPT_RC);
    b.create(IBV_QPT_RC);
    constexpr int init = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    expect_refusal([&] { a.move_to(IBV_QPS_RTS); }, "cannot go from Reset to RTS");
    expect_refusal([&] { a.qp->modify({IBV_QPS_INIT}, init & ~IBV_QP_PORT); }, "needs IBV_QP_PORT");
    expect_refusal([&] { a.qp->modify({IBV_QPS_INIT}, init | IBV_QP_QKEY); }, "cannot take IBV_QP_QKEY");
    expect_refusal([&] { a.qp->modify({.qp_state = IBV_QPS_INIT, .pkey_index = 9999}, init); },
                   "pkey_index is 9999");
    EXPECT_EQ(a.qp->state(), IBV_QPS_RESET);
    EXPECT_EQ(a.receive(1, 0, 8), EINVAL);

    settings.rd_atomic = 17;
    expect_refusal([&] { join(a, b); }, "the limit is 16");
    EXPECT_EQ(a.qp->state(), IBV_QPS_INIT);
    EXPECT_EQ(a.receive(1, 0, 8), 0);
    EXPECT_EQ(a.send(1, 0, 8), EINVAL);
}

TEST_F(States, QueryGivesBackTheSettingsAndTheCurrentPsns) {
    connect();
    a.post(b.target(IBV_WR_RDMA_WRITE, 0), {a.piece(0, 5000)});
    settle();
    const ibv_qp_attr sender = a.qp->query();
    EXPECT_EQ(sender.qp_state, IBV_QPS_RTS);
    EXPECT_EQ(sender.dest_qp_num, raw(b.qp->qpn()));
    EXPECT_EQ(sender.timeout, settings.timeout);
    EXPECT_EQ(sender.cap.max_inline_data, a.cap.max_inline_data);
    EXPECT_EQ(sender.sq_psn, 2U);
    EXPECT_EQ(b.qp->query().rq_psn, 2U);
}

TEST_F(States, FirstDataInRtrRaisesCommEstOnce) {
    a.create(IBV_QPT_RC);
    b.create(IBV_QPT_RC);
    join(a, b);
    join(b, a, IBV_QPS_RTR);
    for (int i = 0; i < 2; ++i) {
        a.post(b.target(IBV_WR_RDMA_WRITE, 0, 1), {a.piece(0, 8)});
        settle();
    }
    EXPECT_THAT(b.events, ElementsAre(IBV_EVENT_COMM_EST));
    EXPECT_EQ(a.outcomes(), (Outcomes{{1, ok}, {1, ok}}));
}

TEST_F(States, ErrorFlushesEachRequestOnceOnItsOwnCq) {
    const auto receives = b.queue->create_cq(8);
    a.create(IBV_QPT_RC);
    b.qp = b.queue->create_qp(*b.domain, {.send_cq = b.cq.get(), .recv_cq = receives.get()});
    join(a, b);
    join(b, a);
    cable.link_b.faults.loss = 1;
    from_a.lose = {1};
    b.receive(1, 0, 2000);
    b.receive(2, 0, 2000);
    a.send(0, 0, 2000);  // Leaves the first receive half full.
    b.send(11, 0, 8, 0);
    b.send(12, 0, 8);
    settle();
    b.move_to(IBV_QPS_ERR);
    b.send(13, 0, 8, 0);
    settle();
    b.receive(3, 0, 8);
    settle();

    EXPECT_EQ(b.outcomes(), (Outcomes{{11, flushed}, {12, flushed}, {13, flushed}}));
    std::array<ibv_wc, 8> room;
    const auto entries = receives->poll(room);
    b.completions.assign(entries.begin(), entries.end());
    EXPECT_EQ(b.outcomes(), (Outcomes{{1, flushed}, {2, flushed}, {3, flushed}}));
}

TEST_F(States, LocalErrorOnRcCompletesInItsTurnAndEndsTheQp) {
    connect();
    b.receive(1, 0, 8);
    a.send(1, 0, 8);
    a.post({.wr_id = 2, .opcode = IBV_WR_SEND}, {{a.address(0), 8, a.region->lkey() ^ 1U << 31}});
    a.send(3, 0, 8);
    settle();
    EXPECT_EQ(a.outcomes(), (Outcomes{{1, ok}, {2, IBV_WC_LOC_PROT_ERR}, {3, flushed}}));
    EXPECT_EQ(a.qp->state(), IBV_QPS_ERR);
}

TEST_F(States, UdGoesToSqeStillReceivesAndRecovers) {
    connect(IBV_QPT_UD);
    const auto to_itself = a.domain->create_ah(address_of(a.port));
    const auto from_far = b.domain->create_ah(address_of(a.port));
    const auto send = [&](Host& host, AddressHandle& handle, uint64_t id, size_t size) {
        ibv_send_wr request{.wr_id = id, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
        request.wr.ud = {handle.get(), raw(a.qp->qpn()), raw(test_qkey)};
        host.post(request, {host.piece(0, size)});
    };
    a.receive(10, 0, 100);
    send(a, *to_itself, 1, 4097);
    send(a, *to_itself, 2, 8);
    send(b, *from_far, 0, 8);
    settle();
    EXPECT_EQ(a.qp->state(), IBV_QPS_SQE);
    a.move_to(IBV_QPS_RTS);
    send(a, *to_itself, 3, 8);
    settle();
    EXPECT_EQ(a.outcomes(), (Outcomes{{1, IBV_WC_LOC_LEN_ERR}, {2, flushed}, {10, ok}, {3, ok}}));
}

TEST_F(States, SqdFinishesWhatHasStartedAndHoldsTheRest) {
    connect();
    from_a.lose = {1};
    a.post(b.target(IBV_WR_RDMA_WRITE, 0, 1), {a.piece(0, 2000)});
    a.qp->modify({.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1},
                 IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY);
    a.post(b.target(IBV_WR_RDMA_WRITE, 0, 2), {a.piece(0, 8)});
    EXPECT_TRUE(a.qp->query().sq_draining);
    run_for(500ms);
    EXPECT_THAT(a.events, ElementsAre(IBV_EVENT_SQ_DRAINED));
    EXPECT_EQ(a.outcomes(), (Outcomes{{1, ok}}));
    a.qp->modify({.retry_cnt = 3}, IBV_QP_RETRY_CNT);
    a.move_to(IBV_QPS_RTS);
    settle();
    EXPECT_EQ(a.outcomes(), (Outcomes{{2, ok}}));
}

TEST_F(States, ResetForgetsRequestsAndKeepsSelectiveSignalling) {
    connect();
    a.send(1, 0, 8);
    a.receive(2, 0, 8);
    settle();
    for (Host* host : {&a, &b}) host->move_to(IBV_QPS_RESET);
    settle();
    join(a, b);
    join(b, a);
    b.receive(3, 0, 8);
    a.send(3, 0, 8, 0);
    settle();
    EXPECT_EQ(a.outcomes(), Outcomes{});
    EXPECT_EQ(b.outcomes(), (Outcomes{{3, ok}}));
}

TEST_F(States, FullQueuesRefuseAndSayWhere) {
    a.cap.max_send_wr = 3;
    connect();
    std::array<ibv_send_wr, 5> requests{};
    for (size_t i = 0; i + 1 < requests.size(); ++i) requests.at(i).next = &requests.at(i + 1);
    ibv_send_wr* bad = nullptr;
    EXPECT_EQ(a.qp->post_send(requests.data(), &bad), ENOMEM);
    EXPECT_EQ(bad, &requests[3]);
    for (unsigned i = 0; i < 64; ++i) ASSERT_EQ(a.receive(i, 0, 8), 0);
    EXPECT_EQ(a.receive(64, 0, 8), ENOMEM);
}

TEST_F(States, CqOverflowIsAnEventAndFailsTheQp) {
    const auto small = b.queue->create_cq(2);
    std::vector<ibv_event_type> events;
    const Subscription listening = small->on_event([&](ibv_event_type event) { events.push_back(event); });
    a.create(IBV_QPT_RC);
    b.qp = b.queue->create_qp(*b.domain, {.send_cq = small.get(), .recv_cq = small.get()});
    join(a, b);
    join(b, a);
    for (unsigned id = 0; id < 4; ++id) b.receive(id, 0, 8), a.send(id, 0, 8);
    settle();
    EXPECT_THAT(events, ElementsAre(IBV_EVENT_CQ_ERR));
    EXPECT_EQ(b.qp->state(), IBV_QPS_ERR);
    EXPECT_EQ(a.outcomes(), (Outcomes{{0, ok}, {1, ok}, {2, IBV_WC_REM_OP_ERR}, {3, flushed}}));
}

TEST_F(States, SrqServesSeveralQpsAndRaisesItsLimitAndLastWqe) {
    const auto srq = b.queue->create_srq(*b.domain, {.max_wr = 8, .max_sge = 1});
    std::vector<ibv_event_type> events;
    const Subscription listening = srq->on_event([&](ibv_event_type event) { events.push_back(event); });
    for (unsigned id = 0; id < 6; ++id) Host::receive_on(*srq, id, {b.piece(0, 3000)});
    srq->arm(4);
    std::vector<std::unique_ptr<QueuePair>> earlier;
    for (int connection = 0; connection < 2; ++connection) {
        earlier.push_back(std::move(a.qp));
        earlier.push_back(std::move(b.qp));
        a.create(IBV_QPT_RC);
        b.create(IBV_QPT_RC, srq.get());
        join(a, b);
        join(b, a);
        EXPECT_TRUE(events.empty());
        a.send(0, 0, 3000);
        a.send(0, 0, 8);
        settle();
        EXPECT_EQ(b.completions.back().qp_num, raw(b.qp->qpn()));
    }
    EXPECT_EQ(from_b.sent.back().syndrome, 0x1f);
    EXPECT_THAT(events, ElementsAre(IBV_EVENT_SRQ_LIMIT_REACHED));
    EXPECT_EQ(srq->query().srq_limit, 0U);
    b.move_to(IBV_QPS_ERR);
    settle();
    EXPECT_THAT(b.events, ElementsAre(IBV_EVENT_QP_LAST_WQE_REACHED));
    EXPECT_EQ(b.outcomes(), (Outcomes{{0, ok}, {1, ok}, {2, ok}, {3, ok}}));
}

size_t heap_in_use() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

// The least of several tries, which a busy machine does not inflate.
Duration cost_of_polling(Host& host) {
    Duration least = 1h;
    for (int attempt = 0; attempt < 200; ++attempt) {
        const Instant start = std::chrono::steady_clock::now();
        for (int i = 0; i < 50; ++i) host.poll();
        least = std::min(least, std::chrono::steady_clock::now() - start);
    }
    return least;
}

TEST(Scale, AQueueHolds65536SmallIdleQpsAndPollsAsFast) {
    Lab lab;
    Pair pair{*lab.a, *lab.b};
    Host& host = pair.a;
    pair.connect();
    const Duration alone = cost_of_polling(host);

    const QueuePairOptions options{.send_cq = host.cq.get(), .recv_cq = host.cq.get(), .cap = {1, 1, 1, 1}};
    QueuePairSettings settings = pair.settings;
    settings.rd_atomic = 0;
    std::vector<std::unique_ptr<QueuePair>> qps;
    qps.reserve(65535);
    const size_t before = heap_in_use();
    while (qps.size() < qps.capacity())
        bring_up(*qps.emplace_back(host.queue->create_qp(*host.domain, options)), IBV_QPT_RC, settings);
    constexpr size_t queues = 80 + 32;
    EXPECT_LT(heap_in_use() - before, qps.size() * (1024 + queues));
    expect_refusal([&] { host.queue->create_qp(*host.domain, options); }, "limit of 65536 QPs");
    EXPECT_LT(cost_of_polling(host), 3 * alone);

    host.post(pair.b.target(IBV_WR_RDMA_WRITE, 0, 1), {host.piece(0, 8)});
    pair.settle();
    EXPECT_EQ(host.outcomes(), (Outcomes{{1, ok}}));
}

TEST(Scale, QpnsRestAndChurnLeaksNothing) {
    Lab lab;
    Host host{*lab.a};
    std::vector<uint32_t> last_use(qps_per_lane);
    const size_t before = heap_in_use();
    for (uint32_t cycle = 1; cycle <= 140'000; ++cycle) {
        const auto qp =
            host.queue->create_qp(*host.domain, {.send_cq = host.cq.get(), .recv_cq = host.cq.get()});
        const uint32_t last = std::exchange(last_use[index_in_lane(qp->qpn())], cycle);
        ASSERT_TRUE(last == 0 || cycle - last >= 65536);
        if (cycle % 1000 == 0) lab.loop.run_for(3ms);
    }
    EXPECT_LT(heap_in_use(), before + 100'000);
}

TEST(Scale, LimitsAreNamed) {
    Lab lab;
    Host host{*lab.a};
    host.cap.max_send_sge = 33;
    expect_refusal([&] { host.create(IBV_QPT_RC); }, "max_send_sge is 33; the limit is 32");
    expect_refusal([&] { host.queue->create_cq(1U << 23); }, "the limit is 4194304");
    expect_refusal([&] { host.domain->register_memory(host.memory, IBV_ACCESS_REMOTE_WRITE); },
                   "LOCAL_WRITE");
}

TEST(Keys, DoNotFollowFromOneAnother) {
    Lab lab;
    Host host{*lab.a};
    constexpr int samples = 1000;
    std::array<int, 32> flips{};
    std::set<uint32_t> steps;
    uint32_t previous = host.region->rkey();
    for (int i = 0; i < samples; ++i) {
        const uint32_t key = host.domain->register_memory(host.memory, all_access)->rkey();
        for (size_t bit = 0; bit < flips.size(); ++bit) flips.at(bit) += int((key ^ previous) >> bit & 1);
        steps.insert(key - std::exchange(previous, key));
    }
    EXPECT_THAT(flips, testing::Each(testing::AllOf(testing::Gt(380), testing::Lt(620))));
    EXPECT_GT(steps.size(), samples - 5U);
}

// query() claims the gate, so the worker's posts keep meeting a queue that control has.
TEST(Threads, PostsNeverFailWhileControlChurnsAndClaims) {
    constexpr uint64_t writes = 100'000;
    Lab lab;
    Pair pair{*lab.a, *lab.b};
    pair.settings.timeout = 0;
    pair.connect();
    Host& a = pair.a;
    std::atomic<bool> finished{false};
    uint64_t done = 0;
    std::thread worker{[&] {
        const Instant deadline = std::chrono::steady_clock::now() + 60s;
        for (uint64_t posted = 0; done < writes && std::chrono::steady_clock::now() < deadline;) {
            for (; posted < writes && posted - done < 32; ++posted)
                EXPECT_EQ(a.post(pair.b.target(IBV_WR_RDMA_WRITE, 0, posted), {a.piece(0, 8)}), 0);
            pair.b.poll();
            a.poll();
            for (const auto& outcome : a.outcomes()) EXPECT_EQ(outcome, std::pair(done++, ok));
        }
        finished = true;
    }};
    while (!finished) {
        const auto qp = a.queue->create_qp(*a.domain, {.send_cq = a.cq.get(), .recv_cq = a.cq.get()});
        bring_up(*qp, IBV_QPT_RC, pair.settings);
        qp->modify({IBV_QPS_ERR}, IBV_QP_STATE);
        EXPECT_EQ(a.qp->query().qp_state, IBV_QPS_RTS);
        lab.loop.turn(1ms);
        std::this_thread::yield();
    }
    worker.join();
    EXPECT_EQ(done, writes);
}

}  // namespace
}  // namespace ipath::test
