#include "ipath/fabric/subnet_manager.hpp"

#include "ipath/core/error.hpp"
#include "ipath/core/log.hpp"
#include "ipath/fabric/sm/master.hpp"
#include "ipath/fabric/sm/visit.hpp"

namespace ipath {
namespace {

using sm::Exchange;
using sm::MarkedSmInfo;
using sm::Visit;

// Events and traps start sweeps at once. This one finds what raises neither, such as a peer that restarts
// behind a cable that stays up.
constexpr Duration sweep_interval = 2s;
constexpr Duration pause_after_failure = 200ms;
// All of the tries fit between two sweeps.
constexpr MadRequester::Retries smp_retries{.first_wait = 100ms, .longest_wait = 500ms, .tries = 5};

// One end of a link: a port of our own node, or the neighbour behind it.
struct End {
    uint8_t behind = 0;  // The port that SMPs leave by, or 0 for our own node.
    uint8_t number = 0;
    NodeInfo node{};
    PortInfo info{};

    [[nodiscard]] Guid guid() const { return node.port_guid.get(); }
    [[nodiscard]] bool has_lid() const { return node.type != NodeType::ib_switch || number == 0; }
};

// What a Set has to hold to change nothing but the state.
PortInfo moved_to(ibv_port_state state, PortInfo info) {
    info.speed_supported_state.set_low(state);
    info.physical_state_down_default = {};
    info.width_enabled = 0;
    info.speed_active_enabled.set_low(0);
    info.reregister_subnet_timeout = info.subnet_timeout();
    return info;
}

ibv_mtu link_mtu(const std::vector<End>& ends) {
    return std::max(IBV_MTU_256, std::min(ends.front().info.mtu_capacity(), ends.back().info.mtu_capacity()));
}

}  // namespace

// A sweep visits each link by itself, so that a frozen neighbour delays no other.
class SubnetManager::Sweeper {
public:
    Sweeper(Port& port, Options options)
        : port_{port},
          options_{std::move(options)},
          directed_{port, UMAD_CLASS_SUBN_DIRECTED_ROUTE, Smp::class_version, smp_retries},
          routed_{port, UMAD_CLASS_SUBN_LID_ROUTED, Smp::class_version, smp_retries},
          timer_{port.loop(), [this] { sweep(); }},
          events_{port.on_event([this](PortEvent event) { hear(event); })} {
        sweep_within({});
    }

    [[nodiscard]] bool is_master() const { return master_ && !retired_; }

private:
    void hear(PortEvent event) {
        if (event == PortEvent::down && port_.attributes().state <= IBV_PORT_INIT) {
            probe_.reset();
            sweep_within({});
        }
        // Until now our switch had nowhere to send its traps.
        if (event == PortEvent::active && switch_) sweep_within({});
        if (event == PortEvent::active || event == PortEvent::sm_change) identify_master();
    }

    // Looks at the subnet manager that has set our port up, so that a foreign one is known even while we are
    // idle.
    void identify_master() {
        const PortAttributes& port = port_.attributes();
        if (retired_ || port.state != IBV_PORT_ACTIVE || port.owns(port.sm_lid)) return;
        probe_ = routed_.ask(make_smp(UMAD_METHOD_GET, SmInfo::id), {.lid = port.sm_lid, .qpn = Qpn::smi},
                             [this](const Mad* answer) {
                                 if (answer != nullptr && answer->header.outcome() == UMAD_STATUS_SUCCESS &&
                                     !answer->as<Smp>().get<MarkedSmInfo>().is_embedded())
                                     retire();
                             });
    }

    [[nodiscard]] bool is_wanted() const { return !retired_ && (!options_.wanted || options_.wanted()); }

    void retire() {
        if (is_wanted())
            log::info("{}: another subnet manager is running, so the embedded one stops", port_.name());
        retired_ = true;
        sweep_within({});
    }

    void sweep_within(Duration delay) {
        const Instant due = port_.loop().now() + delay;
        if (timer_.pending() && due >= due_) return;
        due_ = due;
        timer_.start(delay);
    }

    void sweep() {
        link_visits_.clear();
        node_visit_ = {};
        if (retired_ && master_ && master_->resign()) return sweep_within(sweep_interval);
        if (!is_wanted()) return master_.reset();
        sweep_within(sweep_interval);
        node_visit_ = visit_own_node();
    }

    Visit visit_own_node() {
        End own;
        own.node = co_await get<NodeInfo>(own);
        if (own.node.type != NodeType::ib_switch) {
            own.number = own.node.local_port;
            link_visits_.push_back(visit_link(own));
            co_return;
        }

        auto info = co_await get<SwitchInfo>(own);
        switch_ = {own.node.port_count, info.multicast_capacity.get()};
        if (info.linear_top.get() != sm::Subnet::last_lid ||
            (info.life_time_state_change & SwitchInfo::port_state_change_bit) != 0) {
            info.linear_top = sm::Subnet::last_lid;
            co_await set(own, info);
        }
        for (unsigned number = 0; number <= own.node.port_count; ++number) {
            own.number = uint8_t(number);
            link_visits_.push_back(visit_link(own));
        }
    }

    // A switch's port 0 is a link with one end.
    Visit visit_link(End near) {
        const uint8_t exit = near.number;
        near.info = co_await get<PortInfo>(near, exit);
        if (master_ && near.info.state() <= IBV_PORT_INIT) master_->remove_behind(exit);
        if (near.info.state() == IBV_PORT_DOWN) co_return;

        std::vector<End> ends(1, near);
        if (exit != 0) {
            End far;
            far.behind = exit;
            far.node = co_await get<NodeInfo>(far);
            far.number = far.node.local_port;
            far.info = co_await get<PortInfo>(far, far.number);
            if (far.info.has(IBV_PORT_SM)) {
                const MarkedSmInfo other = co_await get<MarkedSmInfo>(far);
                if (!other.is_embedded()) co_return retire();
                // Only one on an adapter can be the master of this link as well as we.
                if (!switch_ && (!master_ || far.guid() < near.guid())) co_return master_.reset();
            }
            if (!admit(far)) co_return;
            ends.push_back(far);
        }
        if (!take_office()) co_return;
        for (const End& end : ends)
            if (end.has_lid()) subnet_.adopt(end.guid(), end.info.lid.get());
        // The SM's own LID comes first, whichever visit does.
        subnet_.lid_for(port_.attributes().guid());

        for (End& end : ends) {
            const bool is_new = end.has_lid() && !subnet_.endpoints.contains(end.guid());
            if (is_new) {
                auto block = co_await get<PkeyBlock>(end);
                if (block.pkeys[0].get() != Pkey::default_full) {
                    block.pkeys[0] = Pkey::default_full;
                    co_await set(end, block);
                }
            }
            const PortInfo wanted = wanted_info(end, link_mtu(ends));
            if (wanted != moved_to(IBV_PORT_NOP, end.info)) end.info = co_await set(end, wanted, end.number);
            if (end.has_lid()) enroll(end, exit, link_mtu(ends));
        }

        // Our own end goes first, so that the SA can answer as soon as the neighbour can ask.
        for (auto state = IBV_PORT_ARMED; state <= IBV_PORT_ACTIVE; state = ibv_port_state(state + 1))
            for (End& end : ends) {
                const PortInfo wanted = moved_to(state, end.info);
                if (end.info.state() + 1 == state) end.info = co_await set(end, wanted, end.number);
            }
    }

    // Whether the neighbour is one that we can manage. One that has restarted, or is another, starts afresh.
    bool admit(const End& far) {
        if (far.node.type != NodeType::adapter)
            return complain(far.behind,
                            "leads to a switch, which the embedded subnet manager cannot manage from "
                            "here; run OpenSM");
        const auto known = subnet_.endpoints.find(far.guid());
        const bool is_known = known != subnet_.endpoints.end();
        if (far.guid() == port_.attributes().guid() || (is_known && known->second.exit != far.behind)) {
            sweep_within(pause_after_failure);  // It may only have moved.
            return complain(far.behind,
                            fmt::format("leads to GUID {}, which is in use; give it another guid=",
                                        to_string(far.guid())));
        }
        complaints_.erase(far.behind);
        if (master_ && (!is_known || far.info.state() == IBV_PORT_INIT)) master_->remove_behind(far.behind);
        return true;
    }

    bool take_office() {
        if (master_ || retired_) return !retired_;
        try {
            master_ = std::make_unique<sm::Master>(port_, directed_, subnet_, options_.broadcast_mtu, switch_,
                                                   [this] { sweep_within({}); });
        } catch (const SetupError&) {
            retire();  // Another subnet manager is on this very port.
        }
        return is_master();
    }

    PortInfo wanted_info(const End& end, ibv_mtu mtu) {
        PortInfo info = moved_to(IBV_PORT_NOP, end.info);
        if (end.number != 0) info.neighbor_mtu_sm_sl.set_high(mtu);
        if (!end.has_lid()) return info;

        info.gid_prefix = Gid::default_prefix;
        info.lid = subnet_.lid_for(end.guid());
        info.mkey_protection_lmc = 0;
        info.sm_lid = subnet_.lid_for(port_.attributes().guid());
        info.neighbor_mtu_sm_sl.set_low(0);
        info.reregister_subnet_timeout = sm::packet_lifetime;
        const auto known = subnet_.endpoints.find(end.guid());
        const bool is_registered = known != subnet_.endpoints.end() && !known->second.must_reregister &&
                                   info.sm_lid == end.info.sm_lid;
        if (!is_registered && info.has(IBV_PORT_CLIENT_REG_SUP))
            info.reregister_subnet_timeout |= PortInfo::client_reregister_bit;
        return info;
    }

    void enroll(const End& end, uint8_t exit, ibv_mtu mtu) {
        if (master_->add({end.guid(), subnet_.lid_for(end.guid()), exit, mtu, end.info.rate()}))
            sweep_within({});
    }

    bool complain(uint8_t exit, const std::string& trouble) {
        if (std::exchange(complaints_[exit], trouble) != trouble)
            log::warning("{}: port {} {}", port_.name(), exit, trouble);
        return false;
    }

    static Mad smp_for(const End& end, uint8_t method, uint16_t attribute, uint32_t modifier) {
        return make_directed_smp(method, attribute, modifier, Bytes{&end.behind, end.behind != 0 ? 1U : 0U});
    }

    template <class Attribute>
    Exchange<Attribute> exchange(const Mad& request) {
        return {directed_, request, [this](const Mad* refusal) {
                    // After silence, the periodic sweep is due anyway.
                    if (refusal != nullptr) sweep_within(pause_after_failure);
                }};
    }

    template <class Attribute>
    Exchange<Attribute> get(const End& end, uint32_t modifier = 0) {
        return exchange<Attribute>(smp_for(end, UMAD_METHOD_GET, Attribute::id, modifier));
    }

    template <class Attribute>
    Exchange<Attribute> set(const End& end, const Attribute& value, uint32_t modifier = 0) {
        Mad request = smp_for(end, UMAD_METHOD_SET, Attribute::id, modifier);
        request.as<Smp>().put(value);
        return exchange<Attribute>(request);
    }

    Port& port_;
    Options options_;
    MadRequester directed_;
    MadRequester routed_;
    sm::Subnet subnet_;
    std::optional<sm::Master::Switch> switch_;
    std::unique_ptr<sm::Master> master_;
    bool retired_ = false;
    std::map<uint8_t, std::string> complaints_;
    Subscription probe_;
    Visit node_visit_;
    std::vector<Visit> link_visits_;
    Instant due_;
    Timer timer_;
    Subscription events_;
};

SubnetManager::SubnetManager(Port& port) : SubnetManager{port, Options{}} {}

SubnetManager::SubnetManager(Port& port, Options options)
    : sweeper_{std::make_unique<Sweeper>(port, std::move(options))} {}

SubnetManager::~SubnetManager() = default;

bool SubnetManager::is_master() const { return sweeper_->is_master(); }

}  // namespace ipath
