// MADs as the SMA, the PMA, the switch, the subnet manager, the SA and its client take them: two adapters,
// back to back or on a switch, with the fuzzer on the cables.
#include "unit/management/mads.hpp"

#include "ipath/fabric/subnet_manager.hpp"
#include "ipath/fabric/switch.hpp"
#include "ipath/ipath_pmd/port/verbs.hpp"
#include "ipath/ipath_pmd/wire/pma.hpp"
#include "ipath/ipath_pmd/wire/sa.hpp"
#include "ipath/rdmacm/sa_client.hpp"

#include "tap.hpp"

namespace ipath::fuzz {
namespace {

using rdmacm::JoinRequest;
using rdmacm::SaClient;

enum class Layout : uint8_t { one_manager, two_managers, switched, count };
enum class Action : uint8_t { tamper, find_path, join, cancel, toggle_manager, count };

constexpr std::array guids{Guid{0xa}, Guid{0xb}, Guid{0x51}};

class Subnet {
    ControlLoop loop_{ControlLoop::Time::simulated};

public:
    explicit Subnet(Step& step) {
        const auto layout = step.choose<Layout>();
        if (layout == Layout::switched) switch_ = std::make_unique<Switch>(loop_, guids.back(), "switch");
        for (size_t i = 0; i < hosts_.size(); ++i) {
            hosts_[i].port = tap.add_adapter(guids[i]);
            hosts_[i].client = SaClient::of(hosts_[i].port);
            if (switch_) plug(PortNumber(i + 1));
        }
        manager_.emplace(switch_ ? switch_->own_port() : *hosts_[0].port);
        if (layout == Layout::two_managers) hosts_[1].manager.emplace(*hosts_[1].port);
        tap.plug_in();
    }

    void play(Step& step) {
        const auto action = step.choose<Action>();
        if (action == Action::tamper) return tap.play(step);
        Host& host = step.among(hosts_);
        if (action == Action::toggle_manager)
            return host.manager ? host.manager.reset() : void(host.manager.emplace(*host.port));
        Subscription& slot = step.among(host.slots);
        slot.reset();
        if (action == Action::find_path) slot = find_path(host, step);
        if (action == Action::join) slot = join(host, step);
    }

    void finish() {
        for (const Host& host : hosts_) {
            const PortAttributes& port = host.port->attributes();
            REQUIRE(port.lid < Lid::first_multicast && port.state <= IBV_PORT_ACTIVE &&
                    is_mtu(port.active_mtu));
            REQUIRE(port.guid() == port.node_guid &&
                    host.port->why_down().empty() == (port.state == IBV_PORT_ACTIVE));
        }
    }

    Tap tap{loop_, 10s};

private:
    struct Host {
        std::shared_ptr<SoftPort> port;
        std::optional<SubnetManager> manager;
        std::shared_ptr<SaClient> client;
        std::array<Subscription, 4> slots;
    };

    void plug(PortNumber number) {
        Link& link = cables_.emplace_back(tap);
        link.report_to({[this, number] { switch_->link_changed(number); },
                        [this, number](Bytes packet) { switch_->receive(number, packet); }});
        plugs_.push_back(switch_->plug(number, link));
    }

    static Subscription find_path(const Host& host, Step& step) {
        const rdmacm::PathQuery query{host.port->attributes().gids.front(),
                                      Gid::of(step.among(guids)),
                                      Pkey::default_full,
                                      step.byte(),
                                      step.byte(),
                                      step.byte()};
        if (step.flag()) host.client->forget_path(query);
        return host.client->find_path(query, [answers = std::make_shared<int>()](const auto& path) {
            REQUIRE(++*answers == 1 && (path || !to_string(path.error()).empty()));
            REQUIRE(!path || (path->address.dlid < Lid::first_multicast && is_mtu(path->mtu)));
            if (path) std::ignore = to_ah_attr(path->address, {.gids = {path->sgid}});
        });
    }

    Subscription join(const Host& host, Step& step) {
        const uint8_t number = step.byte() % 4;
        const JoinRequest request{number == 0 ? test::broadcast_mgid : test::numbered_mgid(number),
                                  host.port->attributes().gids.front(),
                                  Pkey::default_full,
                                  step.flag() ? JoinRequest::Role::send_only : JoinRequest::Role::full,
                                  number == 0 ? std::nullopt : model_,
                                  step.flag()};
        return host.client->join(request, [this](const auto& group) {
            if (!group) return;
            REQUIRE(is_multicast(group->address.dlid) && is_mtu(group->mtu));
            model_ = *group;
        });
    }

    std::optional<rdmacm::Group> model_;
    std::deque<TappedLink> cables_;
    std::unique_ptr<Switch> switch_;
    std::vector<Subscription> plugs_;
    std::array<Host, 2> hosts_;
    std::optional<SubnetManager> manager_;
};

// What other programs ask, and the embedded subnet manager and our client never do.
std::vector<Mad> strangers_requests() {
    std::vector<Mad> mads;
    for (const uint16_t attribute :
         {NodeDescription::id, GuidInfo::id, PkeyBlock::id, SlToVlTable::id, SwitchInfo::id,
          LinearForwardingBlock::id, MulticastForwardingBlock::id, SmInfo::id})
        mads.push_back(make_smp(attribute == SmInfo::id ? UMAD_METHOD_GET : UMAD_METHOD_SET, attribute));
    mads.push_back(make_smp(UMAD_METHOD_SET, VlArbitrationBlock::id, 1 << 16));
    mads.push_back(make_smp(UMAD_METHOD_TRAP, Notice::id));
    for (const uint16_t attribute : {ClassPortInfo::id, PortCounters::id, PortCountersExtended::id})
        mads.push_back({{UMAD_BASE_VERSION,
                         UMAD_CLASS_PERF_MGMT,
                         PmaMad::class_version,
                         UMAD_METHOD_SET,
                         {},
                         {},
                         {},
                         attribute}});
    mads.push_back(make_sa_request(UMAD_SA_METHOD_GET_TABLE, 0, PathRecord{}));
    mads.push_back(make_sa_request(UMAD_SA_METHOD_GET_TABLE, 0, McMemberRecord{}));
    return mads;
}

std::vector<Script> seeds() {
    std::vector<Script> all;
    const auto use_sa = [&](Script& script) {
        settle(script(Action::join, 1, 0, 0)(Action::find_path, 1, 1, 0));
        script(Action::join, 1, 2, 1)(Action::join, 1, 3, 2, true);
    };
    for (const Layout layout : {Layout::one_manager, Layout::two_managers, Layout::switched}) {
        Script story;
        add_replacements<Subnet>(all, story(layout), [&](Script& script) { use_sa(script), settle(script); });
        if (layout == Layout::two_managers) continue;
        settle(story);
        for (const Mad& mad : strangers_requests()) {
            const Qpn qpn = mad.header.is_smp() ? Qpn::smi : Qpn::gsi;
            const HeaderTemplate headers{
                {.slid = Lid{2}, .dlid = Lid{1}, .pkey = Pkey::default_full, .dest_qp = qpn}};
            settle(all.emplace_back(story)(Action::tamper, Tamper::forge, int{layout == Layout::switched},
                                           true, make_datagram(headers, Qkey::gsi, qpn, bytes_of(mad))));
        }
        use_sa(story);
        add_replacements<Subnet>(all, story, [&](Script& script) {
            settle(script(Action::cancel, 1, 2)(Action::tamper, Tamper::wait, 11));
        });
    }
    return all;
}

const Target target{"mads", play<Subnet>, seeds};

}  // namespace
}  // namespace ipath::fuzz
