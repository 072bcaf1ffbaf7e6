#pragma once

#include <random>

#include "host.hpp"
#include "support/lab.hpp"
#include "unit/management/mads.hpp"

namespace ipoib {

// Two ports in simulated time. The test is their subnet manager, by real SMPs, and sets how their SA behaves.
struct Subnet : testing::Test, test::EmptyLab {
    static constexpr uint8_t full_member = 1;

    Subnet() { loop.run_for(200ms); }

    void activate() {
        test::activate_by_hand(*a, Lid{1}, Lid{1});
        test::activate_by_hand(*b, Lid{2}, Lid{1});
    }
    static void set_pkeys(const End& end, const std::vector<uint16_t>& pkeys) {
        PkeyBlock block{};
        for (size_t i = 0; i < pkeys.size(); ++i) block.pkeys.at(i) = Pkey{pkeys[i]};
        ASSERT_EQ(test::set_own(*end, block), 0);
    }
    static void reregister(const End& end) {
        test::edit_port_info(
            *end, [](PortInfo& info) { info.reregister_subnet_timeout |= PortInfo::client_reregister_bit; });
    }

    bool comes_up(const Host& host) {
        return run_until([&] { return host->is_up(); });
    }
    // Sends a packet every 50 ms until one arrives.
    bool reaches(const Host& from, Host& to, const IpAddress& address, Duration limit = 1s) {
        const Packet packet = udp(address.is_v4() ? from.v4 : from.v6, address);
        std::ignore = to.receive();
        for (const Instant end = loop.now() + limit; loop.now() < end;) {
            from.send(packet);
            loop.run_for(50ms);
            if (std::ranges::count(to.receive(), packet) > 0) return true;
        }
        return false;
    }
    [[nodiscard]] uint8_t join_state(const End& end, const IpAddress& group) {
        return members[mgid_of(group, Pkey::default_full)][end.gid()];
    }

    [[nodiscard]] const End* owner_of(const Gid& gid) const {
        for (const End* end : {&a, &b})
            if (end->port && (*end)->attributes().owns(gid)) return end;
        return nullptr;
    }

    uint16_t find_path(PathRecord& record) {
        ++path_queries;
        // Other GIDs are the far port's, which lets it play a crowd.
        const End* to = owner_of(record.dgid) != nullptr || !crowd ? owner_of(record.dgid) : &b;
        if (to == nullptr) return sa_status(UMAD_SA_STATUS_NO_RECORDS);
        record.dlid = to->lid();
        if (const End* from = owner_of(record.sgid)) record.slid = from->lid();
        record.mtu = Selected::exactly(group_mtu);
        return 0;
    }

    uint16_t change_membership(uint8_t method, McMemberRecord& record) {
        auto& group = members[record.mgid];
        if (method == UMAD_SA_METHOD_DELETE) return group[record.port_gid] &= ~record.join_state(), 0;
        if (join_status != 0) return join_status;
        const auto is_full = [](const auto& member) { return (member.second & full_member) != 0; };
        if (record.join_state() != full_member && std::ranges::none_of(group, is_full))
            return sa_status(UMAD_SA_STATUS_REQ_INVALID);
        group[record.port_gid] |= record.join_state();
        record.mlid = mlid;
        record.qkey = qkey;
        record.mtu = Selected::exactly(group_mtu);
        record.rate = Selected::exactly(IBV_RATE_10_GBPS);
        return 0;
    }

    void hear(const Mad& request, const MadAddress& from) {
        if (sa_away || std::bernoulli_distribution{sa_loss}(random)) return;
        Mad response = response_to(request);
        auto& data = response.as<SaMad>().data;
        if (request.header.attribute.get() == PathRecord::id)
            response.header.status = find_path(reinterpret_cast<PathRecord&>(data));
        if (request.header.attribute.get() == McMemberRecord::id)
            response.header.status =
                change_membership(request.header.method, reinterpret_cast<McMemberRecord&>(data));
        agent->send(response, from);
    }

    bool sa_away = false;
    double sa_loss = 0;
    bool crowd = false;
    uint16_t join_status = 0;
    ibv_mtu group_mtu = IBV_MTU_2048;
    Lid mlid = Lid::first_multicast;  // One for all, so that only MGIDs tell groups apart.
    Qkey qkey{0x0b1b};
    size_t path_queries = 0;
    std::map<Gid, std::map<Gid, uint8_t>> members;
    std::mt19937 random{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same losses on every run.

    End a = open({.target = path, .guid = test::opensm_guid, .sm = PortOptions::SubnetManager::off});
    End b = open({.target = path, .guid = test::linux_guid, .sm = PortOptions::SubnetManager::off});
    std::unique_ptr<MadAgent> agent =
        a->open_agent({UMAD_CLASS_SUBN_ADM,
                       UMAD_SA_CLASS_VERSION,
                       {UMAD_METHOD_GET, UMAD_METHOD_SET, UMAD_SA_METHOD_DELETE},
                       std::bind_front(&Subnet::hear, this)});
};

struct TwoHosts : Subnet {
    TwoHosts() {
        activate();
        EXPECT_TRUE(comes_up(one) && comes_up(two));
        loop.run_for(5s);
    }
    Host one{a.port, 1};
    Host two{b.port, 2};
};

// A bare QP in the default partition, for playing another implementation.
struct RawPeer {
    explicit RawPeer(Port& port)
        : channel{port.open_datagram({
              .control_received =
                  [this](const Arrival& arrival, Bytes body) {
                      heard.emplace_back(body.begin(), body.end());
                      if (react) react(type_of(arrival.tag), body);
                  },
          })},
          attachment{channel->attach(test::broadcast_mgid, Lid::first_multicast)} {
        channel->activate(0, Qkey{0x0b1b});
    }

    void send(Lid lid, const inet::LinkAddress& to, EtherType type, Bytes body) const {
        channel->send_control(*channel->make_destination({.dlid = lid}, HardwareAddress::of(to).qpn.get()),
                              tag_of(type), body);
    }

    std::vector<Packet> heard;
    std::function<void(EtherType, Bytes)> react;
    std::unique_ptr<DatagramChannel> channel;
    Subscription attachment;
};

}  // namespace ipoib
