#include "ipath/rdmacm/sa_client.hpp"

#include <random>
#include <set>

#include <gmock/gmock.h>

#include "ipath/rdmacm/sa/paths.hpp"

#include "mads.hpp"
#include "support/lab.hpp"

namespace ipath::test {
namespace {

using namespace rdmacm;  // NOLINT(google-build-using-namespace)
using testing::ElementsAre;
using Kind = SaError::Kind;

// Everything that one subscription has been told.
template <class T>
struct Told : std::vector<tl::expected<T, SaError>> {
    SaClient::Answer<T> listen() {
        return [this](const auto& result) { this->push_back(result); };
    }
};

// A client, and an SA that does as the test says.
struct ScriptedSa : testing::Test, EmptyLab {
    ScriptedSa() {
        loop.run_for(200ms);
        activate_by_hand(*server, Lid{1}, Lid{1});
        activate_by_hand(*host, Lid{2}, Lid{1});
    }

    // Every port's LID is its GUID.
    static std::optional<Mad> oblige(const Mad& request) {
        Mad response = response_to(request);
        auto& data = response.as<SaMad>().data;
        if (request.header.attribute.get() == PathRecord::id) {
            auto& path = reinterpret_cast<PathRecord&>(data);
            path.dlid = Lid(raw(path.dgid.guid()));
            path.mtu = Selected::exactly(IBV_MTU_2048);
        } else if (request.header.attribute.get() == McMemberRecord::id) {
            auto& member = reinterpret_cast<McMemberRecord&>(data);
            member.mlid = Lid::first_multicast;
            member.mtu = Selected::exactly(IBV_MTU_2048);
        }
        return response;
    }
    static std::optional<Mad> ignore(const Mad& /*request*/) { return std::nullopt; }

    void hear(const Mad& request, const MadAddress& from) {
        requests.push_back(request);
        if (const auto response = script(request)) agent->send(*response, from);
    }
    [[nodiscard]] PathQuery to(uint64_t guid) const {
        return {host.gid(), Gid::of(Guid{guid}), Pkey::default_full};
    }
    [[nodiscard]] JoinRequest broadcast(JoinRequest::Role role = JoinRequest::Role::full) const {
        return {broadcast_mgid, host.gid(), Pkey::default_full, role};
    }
    std::vector<uint8_t> methods_within(Duration span) {
        requests.clear();
        loop.run_for(span);
        std::vector<uint8_t> methods;
        methods.reserve(requests.size());
        for (const Mad& request : requests) methods.push_back(request.header.method);
        return methods;
    }
    void reregister() {
        edit_port_info(*host, [](PortInfo& info) { info.reregister_subnet_timeout |= 0x80; });
    }

    End server = open({.target = path, .guid = opensm_guid, .sm = PortOptions::SubnetManager::off});
    End host = open({.target = path, .guid = linux_guid, .sm = PortOptions::SubnetManager::off});
    std::function<std::optional<Mad>(const Mad&)> script = oblige;
    std::vector<Mad> requests;
    std::unique_ptr<MadAgent> agent =
        server->open_agent({UMAD_CLASS_SUBN_ADM,
                            UMAD_SA_CLASS_VERSION,
                            {UMAD_METHOD_GET, UMAD_METHOD_SET, UMAD_SA_METHOD_DELETE},
                            std::bind_front(&ScriptedSa::hear, this)});
    std::shared_ptr<SaClient> client = SaClient::of(host.port);
    Told<Path> paths;
    Told<Group> groups;
};

TEST_F(ScriptedSa, JoinsAsLinuxDoesAndUnderstandsOpenSm) {
    if (!have_captures()) return;
    size_t frame = 23;
    script = [&](const Mad& request) {
        Mad response = captured_mad(sweep_capture, frame);
        response.header.transaction = request.header.transaction;
        return response;
    };
    const auto member = client->join(broadcast(), groups.listen());
    loop.run_for(1ms);
    const Group group = groups.at(0).value();
    EXPECT_EQ(group.qkey, Qkey{0x0b1b});
    EXPECT_EQ(group.mtu, IBV_MTU_2048);
    EXPECT_EQ(group.address.dlid, Lid{0xc000});
    EXPECT_EQ(group.address.rate, IBV_RATE_10_GBPS);

    const Gid mgid = captured_mad(sweep_capture, 24).as<SaMad>().get<McMemberRecord>().mgid;
    frame = 27;
    const auto other = client->join({mgid, host.gid(), Pkey::default_full, {}, group}, groups.listen());
    loop.run_for(1ms);
    for (const auto& [index, linux_frame] : {std::pair{0, 22}, {1, 24}}) {
        const auto theirs = captured_mad(sweep_capture, linux_frame).as<SaMad>();
        EXPECT_EQ(requests.at(index).as<SaMad>().components, theirs.components);
        EXPECT_EQ(requests.at(index).as<SaMad>().data, theirs.data);
    }

    frame = 46;
    const auto query = client->find_path(to(raw(opensm_guid)), paths.listen());
    loop.run_for(1ms);
    EXPECT_EQ(paths.at(0).value().address.dlid, Lid{1});
    EXPECT_EQ(paths[0]->mtu, IBV_MTU_4096);
    EXPECT_FALSE(paths[0]->address.global);
}

TEST_F(ScriptedSa, EqualQueriesShareATransactionAndThenTheCache) {
    const std::array shared{client->find_path(to(7), paths.listen()),
                            client->find_path(to(7), paths.listen())};
    EXPECT_EQ(methods_within(1s).size(), 1);
    auto again = client->find_path(to(7), paths.listen());
    EXPECT_EQ(paths.size(), 2);
    EXPECT_EQ(methods_within(1s).size(), 0);
    EXPECT_EQ(paths.at(2).value().address.dlid, Lid{7});

    client->forget_path(to(7));
    again = client->find_path(to(7), paths.listen());
    EXPECT_EQ(methods_within(1s).size(), 1);
    reregister();
    again = client->find_path(to(7), paths.listen());
    EXPECT_EQ(methods_within(1s).size(), 1);
}

TEST_F(ScriptedSa, BacksOffThenGivesUpAndALateAnswerMatchesNothing) {
    script = ignore;
    auto query = client->find_path(to(7), paths.listen());
    EXPECT_EQ(methods_within(1s).size(), 3);
    EXPECT_EQ(methods_within(7s).size(), 3);
    EXPECT_EQ(paths.at(0).error().kind, Kind::timeout);

    const Mad stale = requests.back();
    query = client->find_path(to(7), paths.listen());
    loop.run_for(1ms);
    agent->send(*oblige(stale), {.lid = host.lid()});
    loop.run_for(1ms);
    EXPECT_EQ(paths.size(), 1);
}

TEST_F(ScriptedSa, WaitsOutABusySaAndPassesARefusalOn) {
    script = [this](const Mad& request) {
        return response_to(
            request, requests.size() < 3 ? uint16_t{UMAD_STATUS_BUSY} : sa_status(UMAD_SA_STATUS_NO_RECORDS));
    };
    const auto query = client->find_path(to(7), paths.listen());
    EXPECT_EQ(methods_within(10s).size(), 3);
    EXPECT_EQ(to_string(paths.at(0).error()), "SA status 0x0300 (no records)");
}

TEST_F(ScriptedSa, ARateThatHasNoMeaningSetsNoLimit) {
    script = [](const Mad& request) {
        Mad response = oblige(request).value();
        const bool is_path = request.header.attribute.get() == PathRecord::id;
        const size_t offset = is_path ? offsetof(PathRecord, rate) : offsetof(McMemberRecord, rate);
        response.as<SaMad>().data[offset] = Selected::exactly(32 + IBV_RATE_2_5_GBPS).byte;
        return response;
    };
    const auto query = client->find_path(to(7), paths.listen());
    const auto membership = client->join(broadcast(), groups.listen());
    loop.run_for(100ms);
    EXPECT_EQ(paths.at(0).value().address.rate, IBV_RATE_MAX);
    EXPECT_EQ(groups.at(0).value().address.rate, IBV_RATE_MAX);
}

TEST_F(ScriptedSa, ResolvesAThousandPathsAtOnceThoughATenthOfQueriesAreLost) {
    std::mt19937 random{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same losses every run.
    std::set<uint64_t> unanswered;
    size_t most_unanswered = 0;
    script = [&](const Mad& request) {
        unanswered.insert(request.header.transaction.get());
        most_unanswered = std::max(most_unanswered, unanswered.size());
        if (random() % 10 == 0) return ignore(request);
        unanswered.erase(request.header.transaction.get());
        return oblige(request);
    };
    std::vector<Subscription> queries;
    for (uint64_t guid = 1; guid <= 1000; ++guid)
        queries.push_back(client->find_path(to(guid), paths.listen()));
    const auto member = client->join(broadcast(), groups.listen());
    ASSERT_TRUE(run_until([&] { return paths.size() == 1000; }, 5s));

    for (const auto& found : paths) EXPECT_EQ(raw(found.value().address.dlid), raw(found->dgid.guid()));
    EXPECT_TRUE(groups.at(0));
    EXPECT_GT(counter(*client, "sa_retries"), 50);
    EXPECT_LE(most_unanswered, sa::Paths::max_in_flight + 1);
}

TEST_F(ScriptedSa, BoundsWhatWaitsAndFailsItWhenThePortGoesDown) {
    script = ignore;
    std::vector<Subscription> queries;
    for (uint64_t guid = 0; guid <= sa::Paths::max_pending; ++guid)
        queries.push_back(client->find_path(to(guid), paths.listen()));
    EXPECT_EQ(methods_within(100ms).size(), sa::Paths::max_in_flight);
    ASSERT_EQ(paths.size(), 1);
    EXPECT_EQ(paths[0].error().kind, Kind::overloaded);

    server.enabled.reset();
    loop.run_for(100ms);
    EXPECT_EQ(paths.size(), queries.size());
    EXPECT_EQ(paths.back().error().kind, Kind::port_down);
}

TEST_F(ScriptedSa, LeavesAGroupWithItsLastUser) {
    auto first = client->join(broadcast(), groups.listen());
    EXPECT_THAT(methods_within(1s), ElementsAre(UMAD_METHOD_SET));
    auto second = SaClient::of(host.port)->join(broadcast(), groups.listen());
    first.reset();
    EXPECT_THAT(methods_within(1s), ElementsAre());
    EXPECT_EQ(groups.size(), 2);
    second.reset();
    EXPECT_THAT(methods_within(1s), ElementsAre(UMAD_SA_METHOD_DELETE));
}

TEST_F(ScriptedSa, AJoinWaitsForTheLeaveBeforeIt) {
    auto member = client->join(broadcast(), groups.listen());
    loop.run_for(1s);
    script = ignore;
    member.reset();
    loop.run_for(1ms);
    member = client->join(broadcast(), groups.listen());
    script = oblige;
    EXPECT_THAT(methods_within(1s), ElementsAre(UMAD_SA_METHOD_DELETE, UMAD_METHOD_SET));
}

TEST_F(ScriptedSa, ACallbackMayEndItsSubscriptionAndTheClientWhichThenLeaves) {
    Subscription member;
    member = client->join(broadcast(), [&](const auto&) {
        member.reset();
        client.reset();
    });
    const auto other = client->join(broadcast(), groups.listen());
    EXPECT_THAT(methods_within(1s), ElementsAre(UMAD_METHOD_SET, UMAD_SA_METHOD_DELETE));
    EXPECT_TRUE(groups.empty());
}

TEST_F(ScriptedSa, SendsOnlyAsAFullMemberWhereTheSaOffersIt) {
    bool offers = false;
    script = [&](const Mad& request) {
        auto response = oblige(request);
        if (offers && request.header.attribute.get() == ClassPortInfo::id)
            store(response->as<SaMad>().data.data(), ClassPortInfo{.capabilities2_response_time = 1 << 17});
        return response;
    };
    const auto member = client->join(broadcast(JoinRequest::Role::send_only), groups.listen());
    loop.run_for(1s);
    EXPECT_EQ(requests.back().as<SaMad>().get<McMemberRecord>().join_state(), 4);
    offers = true;
    reregister();
    loop.run_for(1s);
    EXPECT_EQ(requests.back().as<SaMad>().get<McMemberRecord>().join_state(), 8);
}

TEST_F(ScriptedSa, AStoppedSaIsATimeoutEvenThoughItsPortSaysUnsupported) {
    const auto member = client->join(broadcast(), groups.listen());
    loop.run_for(1s);
    agent.reset();
    reregister();
    loop.run_for(30s);
    ASSERT_GT(groups.size(), 1);
    for (const auto& result : std::span{groups}.subspan(1)) EXPECT_EQ(result.error().kind, Kind::timeout);

    agent = server->open_agent({UMAD_CLASS_SUBN_ADM,
                                UMAD_SA_CLASS_VERSION,
                                {UMAD_METHOD_SET},
                                std::bind_front(&ScriptedSa::hear, this)});
    EXPECT_TRUE(run_until([&] { return groups.back().has_value(); }, 5s));
}

TEST(SaClient, RejoinsWhenTheEmbeddedManagerRestarts) {
    Lab lab;
    const auto client = SaClient::of(lab.b.port);
    Told<Group> groups;
    const auto member = client->join({broadcast_mgid, lab.b.gid(), Pkey::default_full}, groups.listen());
    lab.loop.run_for(1s);
    lab.a = {};
    lab.loop.run_for(1s);
    lab.a = lab.open(lab.options(Lab::guid_a));
    lab.loop.run_for(200ms);
    ASSERT_EQ(groups.size(), 3);
    EXPECT_EQ(groups[1].error().kind, Kind::port_down);
    EXPECT_EQ(groups[2].value(), groups[0].value());
}

}  // namespace
}  // namespace ipath::test
