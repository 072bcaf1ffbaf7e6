// The conformance suite on the software HCA or, with IPATH_CONFORMANCE_LINKS="verbs:A/1 verbs:B/1", on two
// real ports that are cabled to each other and have a subnet manager.
#include <sstream>

#include <infiniband/umad_types.h>

#include "ipath/core/error.hpp"
#include "ipath/core/temporary_folder.hpp"
#include "ipath/fabric/port_registry.hpp"
#include "ipath/rdmacm/sa_client.hpp"

#include "unit/conformance/endpoint.hpp"

namespace ipath::test {
namespace {

const char* const real_links = std::getenv("IPATH_CONFORMANCE_LINKS");

struct RegistryPair final : PortPair {
    RegistryPair() {
        std::istringstream links{real_links != nullptr ? real_links : ""};
        for (size_t index = 0; index < ports.size(); ++index) {
            PortOptions options;
            std::string link = "shm:" + folder / "cable";
            links >> link;
            options.set("link", link);
            if (real_links == nullptr) options.guid = Guid{0x0200'0000'0000'0001 + index};
            ports[index] = open_port(loop, options);
            enabled[index] = ports[index]->enable();
        }
    }

    TemporaryFolder folder;
    std::array<Subscription, 2> enabled;
};

INSTANTIATE_TEST_SUITE_P(Adapter, Conformance,
                         testing::Values(Implementation{real_links != nullptr ? "verbs" : "software",
                                                        [] { return std::make_unique<RegistryPair>(); }}),
                         testing::PrintToStringParamName());

constexpr uint8_t vendor_class = UMAD_CLASS_VENDOR_RANGE1_START;

TEST_P(Conformance, AnActivePortHasWhatTheSubnetManagerGaveIt) {
    const PortAttributes& first = port(0).attributes();
    const PortAttributes& second = port(1).attributes();
    EXPECT_NE(first.lid, Lid::none);
    EXPECT_NE(first.lid, second.lid);
    EXPECT_NE(first.guid(), second.guid());
    EXPECT_EQ(first.sm_lid, second.sm_lid);
    EXPECT_TRUE(first.owns(first.sm_lid) || second.owns(first.sm_lid));
    EXPECT_EQ(first.gids.front().prefix(), Gid::default_prefix);
    EXPECT_EQ(first.index_of(Pkey::default_full), 0);
    EXPECT_LE(first.active_mtu, first.max_mtu);
    EXPECT_NE(first.rate, IBV_RATE_MAX);
}

TEST_P(Conformance, AResponseGoesToTheAgentThatAsked) {
    std::unique_ptr<MadAgent> server;
    Lid asker{};
    server = port(1).open_agent({vendor_class, 1, {UMAD_METHOD_GET}, [&](Mad mad, const MadAddress& from) {
                                     asker = from.lid;
                                     mad.header.method = UMAD_METHOD_GET_RESP;
                                     ++mad.data.back();
                                     server->send(mad, from);
                                 }});
    std::array<std::vector<Mad>, 2> answers;
    std::array<std::unique_ptr<MadAgent>, 2> clients;
    for (uint8_t index = 0; index < 2; ++index) {
        clients[index] =
            port(0).open_agent({vendor_class, 1, {}, [&, index](const Mad& mad, const MadAddress&) {
                                    answers[index].push_back(mad);
                                    clients[index].reset();
                                }});
        Mad request{{.base_version = 1,
                     .management_class = vendor_class,
                     .class_version = 1,
                     .method = UMAD_METHOD_GET,
                     .transaction = 0x1234'5678}};
        request.data.back() = index * 10;
        clients[index]->send(request, {.lid = port(1).attributes().lid});
    }
    ASSERT_TRUE(eventually([&] { return !clients[0] && !clients[1]; }));
    EXPECT_EQ(asker, port(0).attributes().lid);
    for (size_t index = 0; index < 2; ++index) {
        EXPECT_EQ(uint32_t(answers[index].at(0).header.transaction.get()), 0x1234'5678U);
        EXPECT_EQ(answers[index].at(0).data.back(), index * 10 + 1);
    }
}

TEST_P(Conformance, OneAgentAtATimeServesAMethod) {
    const MadAgent::Options options{vendor_class, 1, {UMAD_METHOD_SET}, [](const Mad&, const MadAddress&) {}};
    auto first = port(0).open_agent(options);
    EXPECT_THROW(port(0).open_agent(options), SetupError);
    first.reset();
    EXPECT_NO_THROW(port(0).open_agent(options));
}

TEST_P(Conformance, TheSaClientFindsAPathAndJoinsTheBroadcastGroup) {
    const Gid broadcast{{0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff}};
    for (const size_t index : {0, 1}) {
        const Gid own = port(index).attributes().gids.front();
        const PortAttributes& peer = port(1 - index).attributes();
        const auto client = rdmacm::SaClient::of(pair->ports[index]);
        std::optional<rdmacm::Path> path;
        std::optional<rdmacm::Group> group;
        const Subscription query =
            client->find_path({own, peer.gids.front(), Pkey::default_full}, [&](const auto& answer) {
                if (answer) path = *answer;
            });
        const Subscription membership =
            client->join({broadcast, own, Pkey::default_full}, [&](const auto& answer) {
                if (answer) group = *answer;
            });
        ASSERT_TRUE(eventually([&] { return path && group; }));
        EXPECT_EQ(path.value().address.dlid, peer.lid);
        EXPECT_TRUE(is_multicast(group.value().address.dlid));
        EXPECT_EQ(group.value().qkey, test_qkey);
    }
}

}  // namespace
}  // namespace ipath::test
