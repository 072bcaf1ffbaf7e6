#include "ipath/ipath_pmd/link/shm_link.hpp"

#include <deque>
#include <fstream>

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "ipath/core/error.hpp"
#include "ipath/core/temporary_folder.hpp"

#include "numbered_packets.hpp"

namespace ipath::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using Packets = std::vector<std::vector<uint8_t>>;
constexpr Qpn first_qpn = qpn_at(Lane{1}, 0);

// A link with one queue each way.
struct End {
    template <class... Accepted>
    End(ControlLoop& loop, const ShmLink::Options& options, Accepted... accepted)
        : link{loop, options, std::move(accepted)...}, gate{loop.readers()} {
        link.report_to({[] {}, [this](Bytes packet) { control.emplace_back(packet.begin(), packet.end()); }});
        link.start();
    }

    bool send(uint32_t number, Side side = Side::remote) {
        Outbox::Target* target = outbox.target(side, first_qpn);
        const bool sent = target != nullptr && push(target->rings.front(), numbered_packet(number));
        outbox.flush();
        return sent;
    }
    Packets receive() {
        Packets packets;
        if (inbox.poll())
            inbox.drain([&](Bytes packet) {
                return packets.emplace_back(packet.begin(), packet.end()), Verdict::more;
            });
        return packets;
    }
    uint64_t counter(const std::string& name) const {
        Tally tally;
        link.report(tally);
        return tally.at(name);
    }

    ShmLink link;
    Gate gate;
    Inbox inbox{gate};
    Outbox outbox{gate};
    Packets control;
    Subscription lane = link.mesh().open_lane(Plane::datagram, Lane{1}, {&inbox});
    Subscription connection = link.mesh().connect(Plane::datagram, outbox);
};

struct Shm : testing::Test {
    std::unique_ptr<End> start(uint64_t guid, bool crc = false) {
        auto end = std::make_unique<End>(loop, ShmLink::Options{path, Guid{guid}, crc});
        loop.run_for(200ms);
        return end;
    }
    // A socket of some other program's.
    [[nodiscard]] FileDescriptor bind_foreign() const {
        FileDescriptor fd{socket(AF_UNIX, SOCK_STREAM, 0)};
        sockaddr_un address{.sun_family = AF_UNIX};
        path.copy(address.sun_path, path.size());
        EXPECT_EQ(bind(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
        return fd;
    }

    ControlLoop loop{ControlLoop::Time::simulated};
    TemporaryFolder folder;
    std::string path = folder / "link";
};

TEST_F(Shm, TwoEndsMeetAndCarryBothPathsAndLeaveNothingBehind) {
    auto a = start(1);
    EXPECT_FALSE(a->link.is_up());
    EXPECT_EQ(std::filesystem::status(path).permissions(), std::filesystem::perms{0600});
    auto b = start(2, true);
    EXPECT_EQ(a->link.adapter_peer(), Guid{2});

    EXPECT_TRUE(a->send(1) && b->send(2) && a->send(3, Side::local));
    EXPECT_EQ(b->receive(), Packets{numbered_packet(1)});
    EXPECT_THAT(a->receive(), testing::UnorderedElementsAre(numbered_packet(2), numbered_packet(3)));

    Packets sent;
    for (uint32_t number = 0; number < 2000; ++number)
        a->link.send(sent.emplace_back(numbered_packet(number)));
    loop.run_for(1s);
    EXPECT_EQ(b->control, sent);

    a.reset();
    b.reset();
    EXPECT_TRUE(std::filesystem::is_empty(folder / ""));
}

TEST_F(Shm, EitherEndMayGoAndReturnAndWhatItSentIsStillRead) {
    std::array ends{start(1), start(2)};
    for (const size_t leaver : {0, 1, 1, 0}) {
        End& stayer = *ends.at(1 - leaver);
        ASSERT_TRUE(ends.at(leaver)->send(5));
        ends.at(leaver).reset();
        loop.run_for(200ms);
        EXPECT_FALSE(stayer.link.is_up() || stayer.outbox.has_peer());
        EXPECT_EQ(stayer.receive(), Packets{numbered_packet(5)});
        ends.at(leaver) = start(1 + leaver);
        ASSERT_TRUE(stayer.send(6));
        EXPECT_EQ(ends.at(leaver)->receive(), Packets{numbered_packet(6)});
    }
}

TEST_F(Shm, WhatNobodyReadsIsCountedWhenItsRingEnds) {
    auto a = start(1);
    const auto b = start(2);
    EXPECT_TRUE(a->send(1) && a->send(2));
    a.reset();
    loop.run_for(3s);
    EXPECT_EQ(b->counter("rx_drop_unread_at_close"), 2U);
}

TEST_F(Shm, QueuesComeAndGoWithoutDisturbingOthers) {
    const auto a = start(1);
    const auto b = start(2);
    ASSERT_TRUE(a->send(1));
    Inbox first{b->gate};
    Inbox second{b->gate};
    auto lane = b->link.mesh().open_lane(Plane::datagram, Lane{9}, {&first, &second});
    loop.run_for(10ms);
    EXPECT_EQ(a->outbox.target(Side::remote, qpn_at(Lane{9}, 3))->rings.size(), 2U);
    lane.reset();
    loop.run_for(10ms);
    EXPECT_EQ(a->outbox.target(Side::remote, qpn_at(Lane{9}, 3)), nullptr);
    EXPECT_EQ(b->receive(), Packets{numbered_packet(1)});
}

TEST_F(Shm, AScribbledRingResetsTheLinkWhichThenWorksAgain) {
    const auto a = start(1);
    const auto b = start(2);
    std::memset(a->outbox.target(Side::remote, first_qpn)->rings.front().push(64), 0xff, 64);
    a->outbox.flush();
    EXPECT_TRUE(b->receive().empty());
    loop.run_for(500ms);
    EXPECT_EQ(b->counter("link_resets"), 1U);
    ASSERT_TRUE(a->send(1));
    EXPECT_EQ(b->receive(), Packets{numbered_packet(1)});
}

TEST_F(Shm, AThirdEndOrATwinIsToldWhyAndDisturbsNobody) {
    const auto a = start(1);
    EXPECT_THAT(start(1)->link.why_down(), HasSubstr("both ends have the GUID"));
    const auto b = start(2);
    EXPECT_THAT(start(3)->link.why_down(), HasSubstr("run ipath-fabric"));
    EXPECT_EQ(a->link.adapter_peer(), Guid{2});
}

TEST_F(Shm, ASwitchTakesOverFromAdaptersWhichThenWaitForItsReturn) {
    const auto a = start(1);
    const auto b = start(2);
    std::vector<std::unique_ptr<End>> ports;
    const auto accept = [&](FileDescriptor socket) {
        ports.push_back(std::make_unique<End>(loop, ShmLink::Options{path, Guid{9}}, std::move(socket)));
    };
    for (int life = 0; life < 2; ++life) {
        auto listener = ShmListener::open(loop, path, accept);
        EXPECT_EQ(ShmListener::open(loop, path, accept), nullptr);
        loop.run_for(500ms);
        EXPECT_EQ(ports.size(), 2U);
        EXPECT_TRUE(a->link.is_up() && b->link.is_up() && !a->link.adapter_peer());
        listener.reset();
        ports.clear();
        loop.run_for(500ms);
        EXPECT_FALSE(a->link.is_up() || b->link.is_up());
    }
}

TEST_F(Shm, APairThatMissedASwitchsShortLifeJoinsItsNext) {
    const auto a = start(1);
    const auto b = start(2);
    ShmListener::open(loop, path, [](FileDescriptor) {}).reset();
    loop.run_for(500ms);
    EXPECT_EQ(a->link.adapter_peer(), Guid{2});

    std::vector<FileDescriptor> arrivals;
    const auto listener =
        ShmListener::open(loop, path, [&](FileDescriptor socket) { arrivals.push_back(std::move(socket)); });
    loop.run_for(500ms);
    EXPECT_EQ(arrivals.size(), 2U);
}

TEST_F(Shm, ADeadSocketIsReplacedButALiveOneOrAFileIsLeftAlone) {
    FileDescriptor foreign = bind_foreign();
    listen(foreign.get(), 1);
    const auto a = start(1);
    EXPECT_THAT(a->link.why_down(), HasSubstr("a path that nothing else uses"));
    EXPECT_THROW(ShmListener::open(loop, path, [](FileDescriptor) {}), SetupError);
    foreign = {};
    EXPECT_TRUE(start(2)->link.is_up());

    std::ofstream{folder / "notes"} << "keep";
    EXPECT_THAT([&] { check_socket_path(folder / "notes"); },
                ThrowsMessage<SetupError>(HasSubstr("not a socket")));
    EXPECT_THAT([&] { check_socket_path(folder / "no/link"); },
                ThrowsMessage<SetupError>(HasSubstr("create it")));
}

TEST_F(Shm, DefaultGuidsDifferBetweenEndsAndSurviveARestart) {
    auto first = ShmSeat::take(path, "testpmd");
    const auto second = ShmSeat::take(path, "testpmd");
    const Guid before = first.guid;
    EXPECT_NE(before, second.guid);
    first = {};
    EXPECT_EQ(ShmSeat::take(path, "testpmd").guid, before);
    EXPECT_NE(ShmSeat::take(folder / "other", "testpmd").guid, before);
}

TEST_F(Shm, ADescriptorThatComesWithAnEmptyMessageIsClosed) {
    std::array<int, 2> sockets{};
    std::array<int, 2> pipe_ends{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()), 0);
    ASSERT_EQ(pipe2(pipe_ends.data(), O_NONBLOCK), 0);
    const FileDescriptor reader{pipe_ends[0]};
    const End end{loop, {path, Guid{1}}, FileDescriptor{sockets[0]}};
    MessageSocket peer{loop, FileDescriptor{sockets[1]}, {[](Bytes, const FileDescriptor&) {}, [] {}}};
    peer.send({}, FileDescriptor{pipe_ends[1]});
    loop.turn({});
    char byte = 0;
    EXPECT_EQ(read(reader.get(), &byte, 1), 0) << "the pipe still has a writer";
}

TEST(RingBundle, MemoryThatCouldShrinkOrIsTooSmallIsRefused) {
    const FileDescriptor unsealed{memfd_create("test", 0)};
    ASSERT_EQ(ftruncate(unsealed.get(), sizeof(RingMemory)), 0);
    EXPECT_THROW(RingBundle::adopt(1, unsealed), SetupError);
    FileDescriptor sealed;
    const auto bundle = RingBundle::create(1, RingBundle::Pages::on_demand, sealed);
    EXPECT_THROW(RingBundle::adopt(2, sealed), SetupError);
    EXPECT_EQ(RingBundle::adopt(1, sealed)->rings().size(), 1U);
}

TEST(RingBundle, NoHoleCanBePunchedOnceBothEndsHaveIt) {
    FileDescriptor memfd;
    const auto ours = RingBundle::create(1, RingBundle::Pages::on_demand, memfd);
    const auto punch = [&] {
        return fallocate(memfd.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096);
    };
    EXPECT_EQ(punch(), 0);
    const auto theirs = RingBundle::adopt(1, memfd);
    EXPECT_NE(punch(), 0);
    EXPECT_NE(madvise(ours->rings().data(), 4096, MADV_REMOVE), 0);

    const auto unsealable = RingBundle::create(1, RingBundle::Pages::on_demand, memfd);
    ASSERT_EQ(fcntl(memfd.get(), F_ADD_SEALS, F_SEAL_SEAL), 0);
    EXPECT_THROW(RingBundle::adopt(1, memfd), SetupError);
}

TEST_F(Shm, APeerWithTooManyQueuesGetsLittleMemoryAndThenAReset) {
    const auto a = start(1);
    const auto b = start(2);
    const auto shared_mib = [] {
        size_t pages = 0;
        std::ifstream{"/proc/self/statm"} >> pages >> pages >> pages;
        return pages * getpagesize() >> 20;
    };
    const size_t before = shared_mib();
    b->connection.reset();
    std::deque<Inbox> inboxes;
    std::vector<Subscription> lanes;
    const auto open_lane = [&] {
        std::vector<Inbox*> queues(Mesh::max_queues);
        for (Inbox*& queue : queues) queue = &inboxes.emplace_back(b->gate);
        lanes.push_back(b->link.mesh().open_lane(Plane::datagram, Lane(lanes.size() + 2), queues));
        loop.run_for(1ms);
    };
    while (lanes.size() < 63) open_lane();
    EXPECT_EQ(a->counter("link_resets"), 0U);
    EXPECT_LT(shared_mib(), before + size_t{2} * 300);  // Both ends' mappings count, of 4033 rings.
    open_lane();
    EXPECT_EQ(a->counter("link_resets"), 1U);

    lanes.clear();
    loop.run_for(200ms);
    EXPECT_TRUE(a->send(1));
    EXPECT_EQ(b->receive(), Packets{numbered_packet(1)});
}

}  // namespace
}  // namespace ipath::test
