#include "ipath/ipath_pmd/port/managed_node.hpp"

#include "ipath/ipath_pmd/port/agent_table.hpp"
#include "ipath/ipath_pmd/port/directed_route.hpp"
#include "ipath/ipath_pmd/port/mad_requester.hpp"
#include "ipath/ipath_pmd/port/performance_agent.hpp"

namespace ipath {
namespace {

IPATH_COUNTER_NAMES(NodeCounter, rx_drop_port_not_active, rx_drop_wrong_lid, rx_drop_wrong_gid, rx_drop_no_qp,
                    rx_drop_bad_mad, rx_drop_mad_bad_pkey, rx_drop_mad_bad_qkey, rx_drop_mad_bad_mkey,
                    rx_drop_mad_bad_route, rx_drop_mad_no_agent, tx_drop_port_not_active,
                    tx_drop_mad_bad_pkey, tx_drop_mad_no_link, tx_drop_loopback_full)

constexpr size_t max_looped_back = 4096;
constexpr MadRequester::Retries trap_retries{.first_wait = 1s, .longest_wait = 4s, .tries = 5};

// The entry that lets a packet in, preferring full membership.
std::optional<uint16_t> matching_index(const PortAttributes& port, Pkey received) {
    const auto index = port.index_of(received);
    return index && may_talk(port.pkeys[*index], received) ? index : std::nullopt;
}

}  // namespace

class ManagedNode::State {
public:
    State(ControlLoop& loop, NodeHardware& hardware, const NodeIdentity& identity)
        : loop_{loop},
          hardware_{hardware},
          sma_{loop, hardware, identity},
          pma_{hardware, sma_},
          agents_{std::bind_front(&State::send_mad, this),
                  std::bind_front(&State::show_subnet_manager, this)},
          looper_{loop, [this] { run_looped_back(); }},
          trap_sender_{*this, UMAD_CLASS_SUBN_LID_ROUTED, Smp::class_version, trap_retries} {}

    [[nodiscard]] ControlLoop& loop() const { return loop_; }
    SubnetAgent& sma() { return sma_; }
    std::unique_ptr<MadAgent> open_agent(MadAgent::Options options) {
        return agents_.open(std::move(options));
    }

    void report(Tally& tally) const {
        counters_.report(tally);
        malformed_.report(tally, "rx_drop_");
    }

    void set_link(uint8_t number, std::optional<ibv_mtu> max_mtu) {
        sma_.set_link(number, max_mtu);
        if (sma_.is_switch())
            send_trap(UMAD_SM_LINK_STATE_CHANGED_TRAP, Notice::urgent, LinkStateTrap{port().lid});
        sma_.publish();
    }

    void receive(uint8_t entry, Bytes packet) {
        if (sma_.port(entry).info.state() == IBV_PORT_DOWN)
            return count(NodeCounter::rx_drop_port_not_active);
        accept(entry, packet);
    }

    void send(Bytes packet) {
        const auto lrh = load<Lrh>(packet.data());
        const bool is_smp = lrh.vl() == management_vl;
        if (!is_smp && port().state != IBV_PORT_ACTIVE) return count(NodeCounter::tx_drop_port_not_active);
        const bool is_local = port().is_roce && lrh.next() == NextHeader::grh
                                  ? port().owns(load<Grh>(&packet[sizeof lrh]).dgid)
                                  : port().owns(lrh.dlid.get());
        if (is_local || (is_multicast(lrh.dlid.get()) && !sma_.is_switch()))
            loop_back(
                [this, copy = std::vector(packet.begin(), packet.end())] { accept(sma_.end_port(), copy); });
        if (!is_local) hardware_.route(packet);
    }

private:
    [[nodiscard]] const PortAttributes& port() const { return sma_.attributes(); }
    void count(NodeCounter counter) { counters_.add(counter); }

    void loop_back(std::function<void()> arrival) {
        if (looped_back_.size() >= max_looped_back) return count(NodeCounter::tx_drop_loopback_full);
        looped_back_.push_back(std::move(arrival));
        looper_.start();
    }

    void run_looped_back() {
        const std::weak_ptr alive = alive_;
        for (const auto& arrival : std::exchange(looped_back_, {}))
            if (!alive.expired()) arrival();
    }

    void accept(uint8_t entry, Bytes bytes) {
        const auto packet = parse_packet(bytes);
        if (!packet) return malformed_.add(packet.error());
        const Qpn qpn = packet->bth.dest_qp.get();
        if (service_of(packet->bth.opcode) != Service::ud) return count(NodeCounter::rx_drop_no_qp);
        if (qpn != Qpn::smi && qpn != Qpn::gsi) {
            if (!hardware_.take_datagram(*packet)) count(NodeCounter::rx_drop_no_qp);
            return;
        }

        const Mad* mad = view_as<Mad>(packet->payload);
        if (mad == nullptr || packet->payload.size() != sizeof(Mad) ||
            mad->header.base_version != UMAD_BASE_VERSION || mad->header.is_smp() != (qpn == Qpn::smi) ||
            mad->header.is_smp() != (packet->lrh.vl() == management_vl))
            return count(NodeCounter::rx_drop_bad_mad);
        const Lid dlid = packet->lrh.dlid.get();
        if (!port().is_roce && !port().owns(dlid) && !(dlid == Lid::permissive && mad->header.is_smp()))
            return count(NodeCounter::rx_drop_wrong_lid);

        if (qpn == Qpn::gsi) return accept_general(*packet, *mad);
        const MadAddress from{.lid = packet->lrh.slid.get(), .qpn = Qpn::smi};
        if (mad->header.is_directed()) return follow_route(*mad, from, entry);
        deliver_smp(*mad, from, entry);
    }

    void accept_general(const PacketView& packet, const Mad& mad) {
        if (port().state < IBV_PORT_ARMED) return count(NodeCounter::rx_drop_port_not_active);
        const auto pkey_index = matching_index(port(), packet.bth.pkey.get());
        if (!pkey_index) {
            ++sma_.violations().pkey;
            return count(NodeCounter::rx_drop_mad_bad_pkey);
        }
        if (packet.deth().qkey.get() != Qkey::gsi) {
            ++sma_.violations().qkey;
            return count(NodeCounter::rx_drop_mad_bad_qkey);
        }

        MadAddress from{packet.lrh.slid.get(), packet.deth().source_qp.get(), packet.lrh.sl(), *pkey_index};
        if (const auto& grh = packet.grh) {
            if (!port().owns(grh->dgid)) return count(NodeCounter::rx_drop_wrong_gid);
            from.global = GlobalRoute{grh->dgid, grh->sgid, grh->flow_label(), grh->traffic_class(), 0xff};
        }
        // On RoCE, any host that can route to the port could read and reset its counters.
        if (mad.header.management_class == UMAD_CLASS_PERF_MGMT && mad.header.is_get_or_set() &&
            !port().is_roce)
            return send_mad(pma_.serve(mad), from);
        deliver_to_agent(mad, from);
    }

    void deliver_smp(const Mad& mad, const MadAddress& from, uint8_t entry) {
        const auto& smp = mad.as<Smp>();
        if (!mad.header.is_get_or_set()) return deliver_to_agent(mad, from);
        if (!sma_.admits(smp)) {
            count(NodeCounter::rx_drop_mad_bad_mkey);
            return send_trap(UMAD_SM_BAD_MKEY_TRAP, Notice::security,
                             BadMkeyTrap{.lid = from.lid,
                                         .directed_slid = smp.directed_slid,
                                         .method = mad.header.method,
                                         .attribute = mad.header.attribute,
                                         .modifier = mad.header.modifier,
                                         .mkey = smp.mkey});
        }
        if (mad.header.attribute.get() == SmInfo::id) return deliver_to_agent(mad, from);
        const Mad response = sma_.serve(mad, entry);
        if (mad.header.method == UMAD_METHOD_GET) return send_mad(response, from);
        // The link has to outlast the response to a Set that disables its port.
        replying_port_ = entry;
        send_mad(response, from);
        replying_port_.reset();
        sma_.publish();
    }

    void deliver_to_agent(const Mad& mad, const MadAddress& from) {
        if (agents_.dispatch(mad, from)) return;
        count(NodeCounter::rx_drop_mad_no_agent);
        if (mad.header.is_get_or_set()) send_mad(response_to(mad, UMAD_STATUS_ATTR_NOT_SUPPORTED), from);
    }

    void send_mad(const Mad& mad, const MadAddress& to) {
        if (mad.header.is_directed() && !starts_by_lid(mad.as<Smp>(), to))
            return follow_route(mad, {.lid = Lid::permissive, .qpn = Qpn::smi}, std::nullopt);
        if (mad.header.is_smp()) return send(smp_packet(mad, port().lid, to.lid));

        if (to.pkey_index >= port().pkeys.size() || !is_valid(port().pkeys[to.pkey_index]))
            return count(NodeCounter::tx_drop_mad_bad_pkey);
        const HeaderTemplate headers{
            {port().lid, to.lid, to.sl, to.global, port().pkeys[to.pkey_index], to.qpn}};
        send(make_datagram(headers, Qkey::gsi, Qpn::gsi, bytes_of(mad)));
    }

    // Whether a directed SMP has a LID-routed part before its directed one.
    [[nodiscard]] bool starts_by_lid(const Smp& smp, const MadAddress& to) const {
        const Lid origin = (smp.is_returning() ? smp.directed_dlid : smp.directed_slid).get();
        return origin != Lid::permissive && to.lid != Lid::permissive && !port().owns(to.lid);
    }

    static std::vector<uint8_t> smp_packet(const Mad& mad, Lid slid, Lid dlid) {
        const HeaderTemplate headers{
            {.slid = slid, .dlid = dlid, .pkey = Pkey::default_full, .dest_qp = Qpn::smi}};
        return make_datagram(headers, Qkey{}, Qpn::smi, bytes_of(mad));
    }

    void follow_route(Mad mad, const MadAddress& from, std::optional<uint8_t> entry) {
        const DirectedStep step = take_directed_step(mad.as<Smp>(), sma_.identity().type, entry);
        switch (step.kind) {
        case DirectedStep::Kind::discard:
            return count(NodeCounter::rx_drop_mad_bad_route);
        case DirectedStep::Kind::deliver:
            if (entry) return deliver_smp(mad, from, *entry);
            return loop_back([this, mad, from] { deliver_smp(mad, from, sma_.end_port()); });
        case DirectedStep::Kind::route_by_lid:
            return send(smp_packet(mad, port().lid, step.lid));
        case DirectedStep::Kind::exit_by_port:
            if (!can_exit_by(step.port)) return count(NodeCounter::tx_drop_mad_no_link);
            return hardware_.transmit(step.port, smp_packet(mad, Lid::permissive, Lid::permissive));
        }
    }

    [[nodiscard]] bool can_exit_by(uint8_t number) const {
        return number != 0 && number <= sma_.identity().port_count &&
               (sma_.port(number).info.state() != IBV_PORT_DOWN || number == replying_port_);
    }

    void show_subnet_manager(bool present) {
        sma_.show_subnet_manager(present);
        send_trap(
            UMAD_SM_LOCAL_CHANGES_TRAP, Notice::informational,
            LocalChangeTrap{.lid = port().lid, .capabilities = sma_.port(sma_.end_port()).info.capabilities});
    }

    // It is repeated until the SM represses it, and replaces an earlier one of the same number.
    template <class Details>
    void send_trap(uint16_t number, Notice::Type type, const Details& details) {
        if (port().sm_lid == Lid::none || port().state == IBV_PORT_DOWN) return;
        Notice notice{.generic_type = uint8_t(Notice::generic_bit | type),
                      .producer = sma_.identity().type,
                      .trap_number = number,
                      .issuer = port().lid};
        store(notice.details.data(), details);
        Mad mad = make_smp(UMAD_METHOD_TRAP, Notice::id);
        mad.as<Smp>().put(notice);
        traps_[number] = trap_sender_.ask(mad, {.lid = port().sm_lid, .qpn = Qpn::smi}, [](const Mad*) {});
    }

    ControlLoop& loop_;
    NodeHardware& hardware_;
    SubnetAgent sma_;
    PerformanceAgent pma_;
    AgentTable agents_;
    Counters<NodeCounter> counters_;
    Counters<WireFault> malformed_;
    std::optional<uint8_t> replying_port_;
    std::vector<std::function<void()>> looped_back_;
    Timer looper_;
    MadRequester trap_sender_;
    std::map<uint16_t, Subscription> traps_;
    // An agent's callback may end the node's last user, and so the node.
    std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

ManagedNode::ManagedNode(ControlLoop& loop, NodeHardware& hardware, const NodeIdentity& identity)
    : state_{std::make_unique<State>(loop, hardware, identity)} {}

ManagedNode::~ManagedNode() = default;

void ManagedNode::link_up(uint8_t port, ibv_mtu max_mtu) { state_->set_link(port, max_mtu); }
void ManagedNode::link_down(uint8_t port) { state_->set_link(port, std::nullopt); }
void ManagedNode::receive(uint8_t port, Bytes packet) { state_->receive(port, packet); }
void ManagedNode::send(Bytes packet) { state_->send(packet); }

std::unique_ptr<MadAgent> ManagedNode::open_agent(MadAgent::Options options) {
    return state_->open_agent(std::move(options));
}

ControlLoop& ManagedNode::loop() const { return state_->loop(); }
const PortAttributes& ManagedNode::attributes() const { return state_->sma().attributes(); }
const NodePort& ManagedNode::port(uint8_t number) const { return state_->sma().port(number); }
KeyViolations& ManagedNode::violations() { return state_->sma().violations(); }
void ManagedNode::report(Tally& tally) const { state_->report(tally); }

}  // namespace ipath
