#include "ipath/rdmacm/sa_client.hpp"

#include "support/lab.hpp"
namespace ipath::test {
namespace {
using namespace rdmacm;
constexpr Gid broadcast{{0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff}};
TEST(Sa, JoinsAndFindsAPathFromEitherEnd) {
    Lab lab;
    for (const Lab::End* end : {&lab.a, &lab.b}) {
        const auto client = SaClient::of(end->port);
        std::optional<Group> group;
        std::optional<Path> path;
        const auto member = client->join({broadcast, end->gid(), Pkey::default_full},
                                         [&](const auto& result) { group = result.value(); });
        const auto query = client->find_path({end->gid(), lab.b.gid(), Pkey::default_full},
                                             [&](const auto& result) { path = result.value(); });
        ASSERT_TRUE(lab.run_until([&] { return group && path; }, 10ms));
        EXPECT_EQ(group->qkey, Qkey{0x0b1b});
        EXPECT_EQ(path->address.dlid, Lid{2});
    }
}
}  // namespace
}  // namespace ipath::test
