#include <fstream>

#include <gmock/gmock.h>

#include "ipath/core/error.hpp"

#include "support/captures.hpp"
#include "support/lab.hpp"

namespace ipath::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

struct Registry : testing::Test, EmptyLab {};

TEST(PortOptions, NamesTheValidChoices) {
    const std::array<std::array<std::string_view, 3>, 8> mistakes{{{"link", "tcp:x", "use shm:PATH, cable:"},
                                                                   {"link", "shm:", "use shm:PATH"},
                                                                   {"guid", "0", "other than 0"},
                                                                   {"guid", "0x10000000000000000", "64-bit"},
                                                                   {"crc", "yes", "on or off"},
                                                                   {"sm", "yes", "auto, on or off"},
                                                                   {"capture", "", "name one"},
                                                                   {"speed", "1", "link, guid, crc"}}};
    for (const auto& mistake : mistakes)
        EXPECT_THAT([&] { PortOptions{}.set(mistake[0], mistake[1]); },
                    ThrowsMessage<SetupError>(HasSubstr(std::string{mistake[2]})));
    EXPECT_THAT([] { PortOptions{}.validate(); }, ThrowsMessage<SetupError>(HasSubstr("no link")));

    PortOptions real;
    real.set("link", "verbs:mlx5_0/1");
    real.validate();
    real.set("guid", "0x12");
    EXPECT_EQ(real.link(), "verbs:mlx5_0/1");
    EXPECT_THAT([&] { real.validate(); }, ThrowsMessage<SetupError>(HasSubstr("its own GUID")));
}

TEST_F(Registry, SharesAPortBetweenUsersThatAgree) {
    const auto port = open_port(loop, {.target = path, .crc = true});
    EXPECT_EQ(open_port(loop, {.target = folder / "./lab.sock"}), port);
    EXPECT_EQ(open_port(loop, options(port->attributes().guid())), port);
    EXPECT_NE(open_port(loop, options(Guid{1})), port);
    EXPECT_THAT([&] { open_port(loop, {.target = path, .crc = false}); },
                ThrowsMessage<SetupError>(HasSubstr("another crc")));
    EXPECT_THAT([&] { open_port(loop, {.target = path, .sm = PortOptions::SubnetManager::off}); },
                ThrowsMessage<SetupError>(HasSubstr("another sm")));
}

TEST_F(Registry, GivesEachEndItsOwnDefaultGuidAndTheSameAfterARestart) {
    ControlLoop other_process{ControlLoop::Time::simulated};
    const auto first = open_port(loop, {.target = path});
    const Guid second = open_port(other_process, {.target = path})->attributes().guid();
    EXPECT_NE(second, first->attributes().guid());
    EXPECT_EQ(open_port(other_process, {.target = path})->attributes().guid(), second);
}

TEST_F(Registry, RefusesASocketInAFolderThatIsNotThere) {
    EXPECT_THAT([&] { open_port(loop, {.target = folder / "absent/lab.sock"}); },
                ThrowsMessage<SetupError>(HasSubstr("absent")));
}

TEST_F(Registry, CapturesTheSweep) {
    {
        const End a = open({.target = path, .guid = Guid{1}, .capture = folder / "a.pcap"});
        const End b = open(options(Guid{2}));
        ASSERT_TRUE(run_until([&] { return b.is_active(); }));
    }
    const auto frames = read_capture(folder / "a.pcap");
    EXPECT_GE(frames.size(), 10);
    for (const CapturedFrame& frame : frames)
        EXPECT_EQ(parse_packet(frame.packet())->bth.dest_qp.get(), Qpn::smi);
}

TEST_F(Registry, ACaptureIsItsOwnersAloneWhateverWasThere) {
    namespace fs = std::filesystem;
    const std::string file = folder / "a.pcap";
    std::ofstream{file} << std::string(1000, 'x');
    fs::permissions(file, fs::perms{0666});
    open({.target = path, .guid = Guid{1}, .capture = file});
    EXPECT_EQ(fs::status(file).permissions(), fs::perms{0600});
    EXPECT_TRUE(read_capture(file).empty());

    if (chown(file.c_str(), geteuid() + 1, -1) != 0) return;  // Only root can give it away.
    EXPECT_THROW(open({.target = path, .guid = Guid{1}, .capture = file}), SetupError);
}

}  // namespace
}  // namespace ipath::test
