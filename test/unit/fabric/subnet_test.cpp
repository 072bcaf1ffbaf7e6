#include <set>

#include <gtest/gtest.h>

#include "ipath/core/temporary_folder.hpp"
#include "ipath/fabric/patch_panel.hpp"
#include "ipath/fabric/port_registry.hpp"
#include "ipath/fabric/subnet_manager.hpp"
#include "ipath/ipath_pmd/link/cable.hpp"

#include "wire_pair.hpp"

namespace ipath::test {
namespace {

struct Adapter {
    [[nodiscard]] const PortAttributes& attributes() const { return port->attributes(); }

    std::shared_ptr<Port> port;
    Subscription enabled = port->enable();
};

// Whole ports under the embedded subnet manager.
struct Subnet : testing::Test {
    Adapter open(const std::string& link,
                 std::initializer_list<std::pair<const char*, std::string>> more = {}) {
        PortOptions options;
        options.set("link", link);
        for (const auto& [key, value] : more) options.set(key, value);
        return {open_port(loop, options)};
    }
    // Sooner than the periodic sweep, so a trap has done it.
    bool goes_active(const Adapter& adapter) {
        return loop.run_until([&] { return adapter.attributes().state == IBV_PORT_ACTIVE; }, 500ms);
    }

    ControlLoop loop{ControlLoop::Time::simulated};
    TemporaryFolder folder;
    std::string path = folder / "switch";
    WirePair wire;
};

TEST_F(Subnet, TwoEndsOfACableGoActiveWithGuidsOfTheirOwn) {
    const Adapter first = open("cable:" + wire.name(0), {{"sm", "on"}});
    const Adapter second = open("cable:" + wire.name(1));
    EXPECT_TRUE(goes_active(first) && goes_active(second));
    EXPECT_NE(first.attributes().guid(), second.attributes().guid());
    EXPECT_EQ(second.attributes().active_mtu, IBV_MTU_4096);
    EXPECT_EQ(open("cable:" + wire.name(1)).port, second.port);
}

TEST_F(Subnet, ASwitchFillsEveryPortAndHasRoomAgainWhenOneLeaves) {
    Switch fabric{loop, Guid{0x51}, "switch"};
    PatchPanel panel{fabric, path};
    panel.add_cable("wire", open_cable(loop, wire.name(0)));
    const SubnetManager manager{fabric.own_port()};

    std::vector<Adapter> adapters;
    std::set<Lid> lids;
    for (unsigned number = 1; number <= last_switch_port; ++number) {
        adapters.push_back(open(number == 1 ? "cable:" + wire.name(1) : "shm:" + path,
                                {{"guid", "0x10" + std::to_string(number)}}));
        ASSERT_TRUE(goes_active(adapters.back())) << number;
        lids.insert(adapters.back().attributes().lid);
    }
    EXPECT_EQ(lids.size(), last_switch_port);

    const Adapter late = open("shm:" + path, {{"guid", "0x99"}});
    EXPECT_FALSE(goes_active(late));
    adapters.pop_back();
    EXPECT_TRUE(goes_active(late));
}

}  // namespace
}  // namespace ipath::test
