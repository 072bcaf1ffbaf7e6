#include "verbs_rig.hpp"

// Each operation when nothing goes wrong, and then the ways in which RC recovers.
namespace ipath::test {
namespace {

using testing::ElementsAre;
constexpr auto ok = IBV_WC_SUCCESS;

void exercise_every_operation(Pair& pair, size_t size) {
    SCOPED_TRACE(size);
    auto& [a, b, global, settings] = pair;
    const auto data = pattern(size, size);
    const size_t third = size / 3;
    a.fill(0, data);
    const std::vector scattered{a.piece(0, third), a.piece(third, 0), a.piece(third, size - third)};
    ASSERT_EQ(Host::receive_on(*b.qp, 1, {b.piece(0, size - third), b.piece(size - third, third + 9)}), 0);
    ASSERT_EQ(b.receive(2, 0, 0), 0);
    ibv_send_wr send = b.target(IBV_WR_SEND_WITH_IMM, 0, 11);
    ibv_send_wr write = b.target(IBV_WR_RDMA_WRITE_WITH_IMM, 100'000, 12);
    send.imm_data = 0x0102'0304;
    write.imm_data = 0x0506'0708;
    ASSERT_EQ(a.post(send, scattered), 0);
    ASSERT_EQ(a.post(write, scattered), 0);
    ASSERT_EQ(a.post(b.target(IBV_WR_RDMA_READ, 100'000, 13),
                     {a.piece(100'000, third), a.piece(100'000 + third, size - third)}),
              0);
    pair.settle();

    ASSERT_EQ(b.completions.size(), 2U);
    EXPECT_EQ(b.completions[0].opcode, IBV_WC_RECV);
    EXPECT_EQ(b.completions[0].imm_data, send.imm_data);
    EXPECT_EQ(b.completions[1].opcode, IBV_WC_RECV_RDMA_WITH_IMM);
    EXPECT_EQ(b.completions[1].imm_data, write.imm_data);
    for (const ibv_wc& entry : b.completions) EXPECT_EQ(entry.byte_len, size);
    EXPECT_EQ(b.outcomes(), (Outcomes{{1, ok}, {2, ok}}));
    EXPECT_EQ(a.outcomes(), (Outcomes{{11, ok}, {12, ok}, {13, ok}}));
    EXPECT_EQ(b.copy(0, size), data);
    EXPECT_EQ(b.copy(100'000, size), data);
    EXPECT_EQ(a.copy(100'000, size), data);
}

using Rc = CabledPair;

TEST_F(Rc, CarriesEverySizeAtEveryMtuWithAndWithoutGrh) {
    for (const ibv_mtu mtu : {IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096}) {
        settings.mtu = mtu;
        global = !global;
        connect();
        const size_t full = mtu_bytes(mtu);
        for (const size_t size : {0UL, 1UL, 63UL, full - 1, full, full + 1, 3 * full, 70'001UL})
            exercise_every_operation(*this, size);
    }
    EXPECT_EQ(a.count("rc_retries"), 0U);
}

TEST(RcOnShm, CarriesEveryOperationAcrossTheLinkAndInLoopback) {
    Lab lab;
    for (Port* far : {lab.b.port.get(), lab.a.port.get()}) {
        Pair pair{*lab.a, *far};
        pair.connect();
        for (const size_t size : {64, 64, 5000}) exercise_every_operation(pair, size);
    }
}

TEST_F(Rc, AtomicsReturnTheOriginalValue) {
    connect();
    store(&b.memory[8], uint64_t{40});
    ibv_send_wr add = b.target(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 1);
    add.wr.atomic.compare_add = 2;
    ibv_send_wr swap = b.target(IBV_WR_ATOMIC_CMP_AND_SWP, 8, 2);
    swap.wr.atomic.compare_add = 42;
    swap.wr.atomic.swap = 7;
    a.post(add, {a.piece(0, 8)});
    a.post(swap, {a.piece(8, 8)});
    a.post(swap, {a.piece(16, 8)});
    settle();
    EXPECT_THAT((load<std::array<uint64_t, 3>>(a.memory.data())), ElementsAre(40, 42, 7));
    EXPECT_EQ(load<uint64_t>(&b.memory[8]), 7U);
    EXPECT_EQ(a.completions.at(0).opcode, IBV_WC_FETCH_ADD);
    EXPECT_EQ(a.completions.at(1).opcode, IBV_WC_COMP_SWAP);
}

TEST_F(Rc, InlineDataNeedsNoKeyAndIsCopiedAtOnce) {
    connect();
    from_a.lose = {0};
    auto data = pattern(100);
    b.receive(1, 0, 100);
    a.post({.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE},
           {{reinterpret_cast<uintptr_t>(data.data()), 100, 0}});
    data.assign(100, 0);
    run_for(50ms);
    EXPECT_EQ(b.copy(0, 100), pattern(100));
    EXPECT_EQ(a.send(2, 0, 129, IBV_SEND_INLINE), EINVAL);
}

TEST_F(Rc, OneAckAndOneCompletionCanStandForManySends) {
    connect();
    for (unsigned id = 0; id < 20; ++id) {
        b.receive(id, 100UL * id, 64);
        a.fill(100UL * id, pattern(64, id));
        a.send(id, 100UL * id, 64, id == 19 ? IBV_SEND_SIGNALED : 0);
    }
    settle();
    EXPECT_EQ(a.outcomes(), (Outcomes{{19, ok}}));
    EXPECT_EQ(b.completions.size(), 20U);
    EXPECT_EQ(b.copy(0, 2000), a.copy(0, 2000));
    EXPECT_EQ(from_b.sent.size(), 1U);
}

TEST_F(Rc, FenceWaitsForTheRead) {
    connect();
    b.fill(0, pattern(3000));
    ibv_send_wr write = b.target(IBV_WR_RDMA_WRITE, 10'000);
    write.send_flags |= IBV_SEND_FENCE;
    a.post(b.target(IBV_WR_RDMA_READ, 0), {a.piece(0, 3000)});
    a.post(write, {a.piece(0, 3000)});
    EXPECT_EQ(from_a.sent.size(), 1U);
    settle();
    EXPECT_EQ(b.copy(10'000, 3000), pattern(3000));
}

TEST_F(Rc, SixteenReadsAreOutstandingAtOnce) {
    connect();
    for (unsigned id = 0; id < 40; ++id) a.post(b.target(IBV_WR_RDMA_READ, 0, id), {a.piece(0, 100)});
    EXPECT_EQ(from_a.sent.size(), 16U);
    settle();
    EXPECT_THAT(a.outcomes(),
                testing::AllOf(testing::SizeIs(40), testing::Each(testing::Pair(testing::_, ok))));
}

TEST_F(Rc, SendsChainedMbufsAndFreesThoseThatNeverLeave) {
    connect();
    b.receive(1, 0, 9000);
    std::array packets{pool.packet(pattern(9000)), pool.packet(pattern(10))};
    ibv_send_wr second{.wr_id = 2, .opcode = IBV_WR_SEND};
    ibv_send_wr first{.wr_id = 1, .next = &second, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    ibv_send_wr* bad = nullptr;
    ASSERT_EQ(a.qp->post_mbufs(&first, packets, &bad), 0);
    settle();
    EXPECT_EQ(b.copy(0, 9000), pattern(9000));
    EXPECT_EQ(a.outcomes(), (Outcomes{{1, ok}}));
    EXPECT_EQ(rte_mempool_in_use_count(pool.get()), 1U);
}

TEST_F(Rc, GapDrawsOneNakAndSendingResumesInMidMessage) {
    connect();
    from_a.lose = {2};
    a.fill(0, pattern(5000));
    b.receive(1, 0, 5000);
    a.send(1, 0, 5000);
    settle();
    EXPECT_EQ(b.copy(0, 5000), pattern(5000));
    EXPECT_EQ(from_b.sent.at(0).syndrome, 0x60);
    EXPECT_EQ(from_b.sent.at(0).psn, Psn{0xff'ffff});
    EXPECT_EQ(from_a.sent.at(5).operation, Operation::send_middle);
    EXPECT_EQ(from_a.sent.size(), 8U);
    EXPECT_EQ(b.count("rc_sequence_naks_sent"), 1U);
}

TEST_F(Rc, LostAnswersDoNotRepeatASendOrAnAtomic) {
    connect();
    from_b.lose = {0, 2};
    b.receive(1, 0, 10);
    b.receive(2, 0, 10);
    a.send(1, 0, 10);
    run_for(50ms);
    ibv_send_wr add = b.target(IBV_WR_ATOMIC_FETCH_AND_ADD, 64, 2);
    add.wr.atomic.compare_add = 5;
    a.post(add, {a.piece(64, 8)});
    run_for(50ms);
    EXPECT_EQ(a.outcomes(), (Outcomes{{1, ok}, {2, ok}}));
    EXPECT_EQ(b.outcomes(), (Outcomes{{1, ok}}));
    EXPECT_EQ(load<uint64_t>(&b.memory[64]), 5U);
    EXPECT_EQ(load<uint64_t>(&a.memory[64]), 0U);
    EXPECT_EQ(a.count("rc_timeouts"), 2U);
}

TEST_F(Rc, ReadIsAskedForAgainFromTheGapWithoutATimeout) {
    connect();
    from_b.lose = {2};
    b.fill(0, pattern(5000));
    a.post(b.target(IBV_WR_RDMA_READ, 0), {a.piece(0, 5000)});
    settle();
    EXPECT_EQ(a.copy(0, 5000), pattern(5000));
    EXPECT_EQ(from_a.sent.at(1).psn, from_a.sent.at(0).psn + 2);
    EXPECT_EQ(from_b.sent.at(5).operation, Operation::read_response_first);
}

TEST_F(Rc, RetryCountSevenIsEightTransmissions) {
    connect();
    cable.link_b.faults.loss = 1;
    a.post(b.target(IBV_WR_RDMA_WRITE, 0, 1), {a.piece(0, 8)});
    run_for(1s);
    a.send(2, 0, 8);
    settle();
    EXPECT_EQ(from_a.sent.size(), 8U);
    EXPECT_EQ(a.outcomes(), (Outcomes{{1, IBV_WC_RETRY_EXC_ERR}, {2, IBV_WC_WR_FLUSH_ERR}}));
}

TEST_F(Rc, RnrNakIsWaitedOutUntilItsRetriesEnd) {
    settings.min_rnr_timer = 20;  // 10.24 ms.
    settings.rnr_retry = 2;
    connect();
    a.send(1, 0, 2000);
    settle();
    EXPECT_EQ(from_b.sent.at(0).syndrome, 0x20 | 20);
    b.receive(1, 0, 2000);
    run_for(4ms);
    EXPECT_TRUE(a.completions.empty());
    settle();
    a.send(2, 0, 8);
    run_for(100ms);
    EXPECT_EQ(a.outcomes(), (Outcomes{{1, ok}, {2, IBV_WC_RNR_RETRY_EXC_ERR}}));
    EXPECT_EQ(b.count("rc_rnr_naks_sent"), 1U + 3U);
}

TEST_F(Rc, CreditsHoldBackSendsThatWouldFindNoReceive) {
    connect();
    for (unsigned id = 0; id < 4; ++id) b.receive(id, 0, 8);
    a.send(0, 0, 8);
    settle();
    EXPECT_EQ(from_b.sent.at(0).syndrome, 3);
    for (unsigned id = 1; id < 10; ++id) a.send(id, 0, 8);
    EXPECT_EQ(from_a.sent.size(), 1U + 3U);
    for (unsigned id = 4; id < 10; ++id) b.receive(id, 0, 8);
    settle();
    EXPECT_EQ(b.completions.size(), 10U);
    EXPECT_EQ(b.count("rc_rnr_naks_sent"), 0U);
}

TEST_F(Rc, WindowBoundsWhatASilentPeerIsSent) {
    connect();
    cable.link_b.faults.loss = 1;
    for (int i = 0; i < 10; ++i) a.post(b.target(IBV_WR_RDMA_WRITE, 0), {a.piece(0, 200'000)});
    settle();
    EXPECT_THAT(from_a.sent.size(), testing::AllOf(testing::Gt(200U), testing::Le(256U)));
}

TEST_F(Rc, ControlRetransmitsForAQueueThatNobodyPolls) {
    connect();
    from_a.lose = {0};
    b.receive(1, 0, 8);
    a.send(1, 0, 8);
    cable.loop.run_for(30ms);
    b.poll();
    EXPECT_EQ(b.outcomes(), (Outcomes{{1, ok}}));
}

using Unreliable = CabledPair;

TEST_F(Unreliable, UcLosesOnlyTheDamagedMessage) {
    connect(IBV_QPT_UC);
    from_a.lose = {1};
    a.fill(0, pattern(6000));
    b.receive(1, 0, 3000);
    b.receive(2, 0, 0);
    a.send(1, 0, 3000);
    a.send(2, 3000, 3000);
    a.post(b.target(IBV_WR_RDMA_WRITE_WITH_IMM, 10'000, 3), {a.piece(0, 2100)});
    EXPECT_EQ(a.post(b.target(IBV_WR_RDMA_READ, 0), {a.piece(0, 8)}), EINVAL);
    settle();
    EXPECT_EQ(a.outcomes(), (Outcomes{{1, ok}, {2, ok}, {3, ok}}));
    EXPECT_EQ(b.outcomes(), (Outcomes{{1, ok}, {2, ok}}));
    EXPECT_EQ(b.copy(0, 3000), a.copy(3000, 3000));
    EXPECT_EQ(b.copy(10'000, 2100), a.copy(0, 2100));
    EXPECT_TRUE(from_b.sent.empty());
}

TEST_F(Unreliable, UdChecksTheQkeyAndTheRoomAndGivesTheGrh) {
    connect(IBV_QPT_UD);
    const auto handle = a.domain->create_ah(address_of(b.port, true));
    ibv_send_wr request{.opcode = IBV_WR_SEND_WITH_IMM, .imm_data = 9};
    request.wr.ud = {handle->get(), raw(b.qp->qpn()), raw(test_qkey) + 1};
    a.fill(0, pattern(200));
    b.receive(1, 0, 140);
    a.post(request, {a.piece(0, 100)});
    request.wr.ud.remote_qkey = 0x8000'0000;
    for (const size_t size : {101, 100, 100}) a.post(request, {a.piece(0, size)});
    settle();

    ASSERT_EQ(b.completions.size(), 1U);
    const ibv_wc& entry = b.completions[0];
    EXPECT_EQ(entry.byte_len, 140U);
    EXPECT_EQ(entry.src_qp, raw(a.qp->qpn()));
    EXPECT_EQ(entry.slid, raw(a.port.attributes().lid));
    EXPECT_EQ(entry.wc_flags, unsigned{IBV_WC_GRH | IBV_WC_WITH_IMM});
    EXPECT_EQ(load<Grh>(b.memory.data()).sgid, a.port.attributes().gids.front());
    EXPECT_EQ(b.copy(40, 100), pattern(100));
    for (const char* name : {"rx_drop_bad_qkey", "rx_drop_bad_size", "rx_drop_no_receive_posted"})
        EXPECT_EQ(b.count(name), 1U) << name;
}

TEST_F(Unreliable, MulticastReachesEveryAttachedQpIncludingTheSender) {
    connect(IBV_QPT_UD);
    const Gid group{{0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0, 0, 0, 9}};
    const auto handle = a.domain->create_ah(to_ah_attr(
        {.dlid = Lid::first_multicast, .global = GlobalRoute{.dgid = group}}, a.port.attributes()));
    ibv_send_wr request{.opcode = IBV_WR_SEND};
    request.wr.ud = {handle->get(), raw(Qpn::multicast), raw(test_qkey)};
    const Subscription own = a.qp->attach(group, Lid::first_multicast);
    Subscription far = b.qp->attach(group, Lid::first_multicast);
    for (uint64_t id = 0; id < 2; ++id) {
        a.receive(id, 100, 100);
        b.receive(id, 100, 100);
        a.post(request, {a.piece(0, 10)});
        settle();
        far.reset();
    }
    EXPECT_EQ(a.outcomes(), (Outcomes{{0, ok}, {1, ok}}));
    EXPECT_EQ(b.outcomes(), (Outcomes{{0, ok}}));
}

}  // namespace
}  // namespace ipath::test
