#include "verbs_rig.hpp"

// A peer that breaks the rules gets a NAK or a counted drop, and no byte that it should not.
namespace ipath::test {
namespace {

using enum Operation;
using testing::ElementsAre;

constexpr uint8_t invalid_request = 0x61;
constexpr uint8_t access_error = 0x62;

// `b` offers only a window in the middle of its memory. The test speaks for `a`.
struct BadPeer : CabledPair {
    static constexpr size_t start = 8192;
    static constexpr uint32_t size = 4096;

    void SetUp() override {
        b.fill(0, pattern(b.memory.size()));
        start_again();
    }
    void start_again() {
        connect();
        header = {.slid = a.port.attributes().lid,
                  .dlid = b.port.attributes().lid,
                  .pkey = Pkey::default_full,
                  .dest_qp = b.qp->qpn()};
        psn = settings.send_psn;
        from_b.sent.clear();
        b.events.clear();
    }

    std::vector<uint8_t> make(Opcode opcode, Bytes extension, size_t payload) {
        const HeaderTemplate headers{header};
        const uint32_t rest = extension.size() + payload;
        std::vector<uint8_t> packet(headers.packet_size(rest));
        std::ranges::copy(extension, headers.stamp(packet.data(), opcode, std::exchange(psn, psn + 1), rest));
        return packet;
    }
    void inject(Operation operation, Bytes extension, size_t payload) {
        cable.link_b.inject(make(opcode_of(Service::rc, operation), extension, payload));
    }
    Reth reth(int64_t offset, uint32_t length) { return {b.address(start) + offset, window->rkey(), length}; }

    void expect_nak(uint8_t syndrome) {
        settle();
        ASSERT_EQ(from_b.sent.size(), 1U);
        EXPECT_EQ(from_b.sent[0].operation, acknowledge);
        EXPECT_EQ(from_b.sent[0].syndrome, syndrome);
        EXPECT_EQ(b.qp->state(), IBV_QPS_ERR);
        EXPECT_THAT(b.events,
                    ElementsAre(syndrome == access_error ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR));
        expect_intact_outside_the_window();
        start_again();
    }
    void expect_intact_outside_the_window() {
        std::memcpy(&b.memory[start], &original[start], size);
        EXPECT_TRUE(b.memory == original);
    }

    const std::vector<uint8_t> original = pattern(b.memory.size());
    std::unique_ptr<MemoryRegion> window = b.domain->register_memory(b.bytes(start, size), all_access);
    HeaderTemplate::Fields header;
    Psn psn;
};

TEST_F(BadPeer, WrongKeyOrRangeIsAnAccessError) {
    const auto other_domain = b.port.open_domain();
    const auto foreign = other_domain->register_memory(b.memory, all_access);
    const auto local_only = b.domain->register_memory(b.memory, IBV_ACCESS_LOCAL_WRITE);
    const uint32_t ended = b.domain->register_memory(b.memory, all_access)->rkey();
    std::vector<Reth> targets{reth(-8, 8), reth(size, 8), {UINT64_MAX - 7, window->rkey(), 8}};
    for (const uint32_t key : {window->rkey() ^ 1U << 20, foreign->rkey(), local_only->rkey(), ended, 0U})
        targets.push_back({b.address(start), key, 8});

    for (const Reth& target : targets) {
        inject(write_only, bytes_of(target), 8);
        expect_nak(access_error);
        inject(read_request, bytes_of(target), 0);
        expect_nak(access_error);
        inject(fetch_add, bytes_of(AtomicEth{target.address, target.rkey, 1, 0}), 0);
        expect_nak(access_error);
    }
    inject(write_first, bytes_of(reth(size - 2047, 2048)), 1024);
    expect_nak(access_error);
    inject(read_request, bytes_of(reth(0, size + 1)), 0);
    expect_nak(access_error);
}

TEST_F(BadPeer, WrongLengthOrOrderIsAnInvalidRequest) {
    const std::vector<std::function<void()>> misdeeds{
        [&] { inject(write_only, bytes_of(reth(size - 8, 8)), 12); },
        [&] { inject(write_only, bytes_of(reth(0, 16)), 8); },
        [&] { inject(write_first, bytes_of(reth(size - 8, 8)), 1024); },
        [&] { inject(write_first, bytes_of(reth(0, 2048)), 512); },
        [&] { inject(write_first, bytes_of(reth(size - 1028, 1028)), 1024), inject(write_last, {}, 8); },
        [&] { inject(write_first, bytes_of(reth(size - 1028, 1028)), 1024), inject(write_middle, {}, 1024); },
        [&] { inject(write_first, bytes_of(reth(0, 2048)), 1024), inject(send_last, {}, 8); },
        [&] {
            inject(write_first, bytes_of(reth(0, 2048)), 1024), inject(read_request, bytes_of(reth(0, 8)), 0);
        },
        [&] { inject(write_middle, {}, 1024); },
        [&] { inject(send_last, {}, 8); },
        [&] { inject(send_first, {}, 512); },
        [&] { inject(send_only, {}, 1028); },
        [&] { inject(read_request, bytes_of(reth(0, 8)), 4); },
        [&] { inject(fetch_add, bytes_of(AtomicEth{b.address(start + 4), window->rkey(), 1, 0}), 0); },
        [&] {
            b.qp->modify({.qp_access_flags = IBV_ACCESS_REMOTE_READ}, IBV_QP_ACCESS_FLAGS);
            inject(write_only, bytes_of(reth(0, 8)), 8);
        },
    };
    for (size_t i = 0; i < misdeeds.size(); ++i) {
        SCOPED_TRACE(i);
        misdeeds[i]();
        expect_nak(invalid_request);
    }
}

TEST_F(BadPeer, SendTooLongForItsBufferFailsBothEnds) {
    b.receive(1, start, 100);
    b.receive(2, start + size - 100, 100);
    a.send(1, 0, 100);
    a.send(2, 0, 101);
    settle();
    EXPECT_EQ(a.outcomes(), (Outcomes{{1, IBV_WC_SUCCESS}, {2, IBV_WC_REM_INV_REQ_ERR}}));
    EXPECT_EQ(b.outcomes(), (Outcomes{{1, IBV_WC_SUCCESS}, {2, IBV_WC_LOC_LEN_ERR}}));
    expect_intact_outside_the_window();
}

TEST_F(BadPeer, RegionThatEndsInMidWriteIsNotWrittenAgain) {
    inject(write_first, bytes_of(reth(0, 2048)), 1024);
    settle();
    window.reset();
    from_b.sent.clear();
    inject(write_last, {}, 1024);
    settle();
    EXPECT_EQ(b.memory[start + 1024], original[start + 1024]);
    expect_nak(access_error);
}

TEST_F(BadPeer, DuplicateReadCannotWidenWhatItReads) {
    inject(read_request, bytes_of(reth(0, 8)), 0);
    settle();
    for (const Reth& wider : {reth(-8, 8), reth(0, 2048)}) {
        psn = settings.send_psn;
        inject(read_request, bytes_of(wider), 0);
        settle();
    }
    EXPECT_EQ(from_b.sent.size(), 1U);
}

TEST_F(BadPeer, WrongPkeySourceServiceOrQpIsACountedDrop) {
    // After a good send, so that these meet the short path as well.
    b.receive(1, start, 8);
    b.receive(2, start, 8);
    const auto good = header;
    const auto expect_drop = [&](const std::string& name, const std::function<void()>& spoil,
                                 Service service) {
        header = good;
        psn = settings.send_psn + 1;
        spoil();
        cable.link_b.inject(make(opcode_of(service, send_only), {}, 8));
        settle();
        EXPECT_EQ(b.count(name), 1U) << name;
    };
    inject(send_only, {}, 8);
    expect_drop("rx_drop_bad_pkey", [&] { header.pkey = Pkey{0x8001}; }, Service::rc);
    expect_drop("rx_drop_wrong_source", [&] { header.slid = Lid{77}; }, Service::rc);
    expect_drop("rx_drop_wrong_lid", [&] { header.dlid = Lid{77}; }, Service::rc);
    expect_drop("rx_drop_wrong_qp", [&] { header.dest_qp = Qpn{raw(good.dest_qp) ^ 1}; }, Service::rc);
    expect_drop("rx_drop_wrong_service", [] {}, Service::uc);
    EXPECT_EQ(b.outcomes(), (Outcomes{{1, IBV_WC_SUCCESS}}));
    EXPECT_EQ(cable.b.violations().pkey, 1U);
    EXPECT_EQ(b.qp->state(), IBV_QPS_RTS);
}

TEST_F(BadPeer, WrongGrhIsACountedDropAfterAGoodOne) {
    global = true;
    start_again();
    header.global = GlobalRoute{a.port.attributes().gids.front(), b.port.attributes().gids.front()};
    for (uint64_t id = 1; id <= 3; ++id) b.receive(id, start, 8);
    inject(send_only, {}, 8);
    inject(send_only, {}, 8);
    const auto good = make(opcode_of(Service::rc, send_only), {}, 8);
    for (const auto& [byte, name] : std::map<size_t, std::string>{{0, "rx_drop_bad_header"},
                                                                  {5, "rx_drop_bad_length"},
                                                                  {6, "rx_drop_bad_header"},
                                                                  {8, "rx_drop_wrong_source"},
                                                                  {23, "rx_drop_wrong_source"},
                                                                  {24, "rx_drop_wrong_gid"},
                                                                  {39, "rx_drop_wrong_gid"}}) {
        const uint64_t before = b.count(name);
        auto spoiled = good;
        spoiled[sizeof(Lrh) + byte] ^= 0x10;
        cable.link_b.inject(spoiled);
        settle();
        EXPECT_EQ(b.count(name), before + 1) << byte;
    }
    EXPECT_EQ(b.outcomes(), (Outcomes{{1, IBV_WC_SUCCESS}, {2, IBV_WC_SUCCESS}}));
}

TEST_F(BadPeer, ResponseThatDoesNotFitTheRequestIsRefused) {
    cable.link_b.faults.loss = 1;
    b.post(a.target(IBV_WR_RDMA_READ, 0, 1), {b.piece(start + size - 8, 8)});
    psn = settings.send_psn + 1;
    inject(acknowledge, bytes_of(Aeth{}), 0);  // For a PSN that has not been sent.
    psn = settings.send_psn;
    inject(read_response_only, bytes_of(Aeth{}), 64);
    settle();
    EXPECT_EQ(b.count("rx_drop_stale_response"), 1U);
    EXPECT_EQ(b.outcomes(), (Outcomes{{1, IBV_WC_BAD_RESP_ERR}}));
    expect_intact_outside_the_window();
}

TEST_F(BadPeer, RandomRequestsStayInsideTheWindow) {
    std::mt19937 random{1};
    constexpr std::array<uint32_t, 8> lengths{0, 8, 1024, 1024, 1028, 2048, 4096, 0x7fff'ffff};
    uint64_t accepted = 0;
    for (int i = 0; i < 20'000; ++i) {
        const Reth target = reth(int64_t(random() % 1536) * 8 - 4096, lengths.at(random() % 8));
        const Psn expected = psn = Psn{b.qp->query().rq_psn};
        if (random() % 8 == 0) psn = psn + (random() % 5 - 3);
        b.receive(0, start + size - 2048, 2048);
        const size_t extension = random() % 2 == 0 ? sizeof target : 0;
        inject(Operation(random() % 24), bytes_of(target).first(extension), lengths.at(random() % 5));
        b.poll();
        accepted += uint64_t(Psn{b.qp->query().rq_psn} != expected);
        if (b.qp->state() == IBV_QPS_ERR) start_again();
    }
    EXPECT_GT(accepted, 1000U);
    expect_intact_outside_the_window();
}

}  // namespace
}  // namespace ipath::test
