#include "ipath/ipoib/carrier.hpp"

#include <infiniband/umad_sa.h>

#include "ipath/core/log.hpp"

namespace ipoib {
namespace {

// A reason is logged once it has lasted this long, so the steps of an ordinary start are not.
constexpr Duration settling_time = 1s;
// A subnet manager that has just taken over may refuse a port that it has yet to find.
constexpr unsigned refusals_tolerated = 2;

}  // namespace

Carrier::Carrier(std::string name, Port& port, rdmacm::SaClient& sa, DatagramChannel& channel,
                 const Options& options, std::function<void(Change)> changed)
    : name_{std::move(name)},
      port_{port},
      sa_{sa},
      channel_{channel},
      options_{options},
      changed_{std::move(changed)},
      gid_{options.gid.value_or(port.attributes().gids.front())},
      start_{port.loop(), [this] { follow_port(); }},
      explain_{port.loop(), [this] { explain(); }},
      events_{port.on_event([this](PortEvent) { follow_port(); })} {
    start_.start();
    explain_.start();
}

uint32_t Carrier::mtu() const {
    const ibv_mtu link = broadcast_ ? broadcast_->mtu : std::min(IBV_MTU_2048, port_.attributes().max_mtu);
    return std::min<uint32_t>(mtu_bytes(link) - sizeof(PayloadTag), options_.mtu.value_or(UINT32_MAX));
}

// The subnet prefix is the subnet manager's to choose, so a chosen GID is known by its GUID.
std::optional<Gid> Carrier::find_gid() const {
    const std::vector<Gid>& gids = port_.attributes().gids;
    if (!options_.gid) return gids.front();
    const auto found = std::ranges::find(gids, options_.gid->guid(), &Gid::guid);
    return found == gids.end() ? std::nullopt : std::optional{*found};
}

void Carrier::hold_down(bool down) {
    if (std::exchange(held_down_, down) != down) follow_port();
}

std::optional<uint16_t> Carrier::find_pkey() const {
    if (held_down_) return std::nullopt;
    const PortAttributes& port = port_.attributes();
    if (options_.pkey) return port.index_of(*options_.pkey);
    return port.pkeys.empty() ? std::nullopt : port.index_of(port.pkeys.front());
}

// Linux has a light, a normal and a heavy flush, chosen by the event. Here what has changed chooses.
void Carrier::follow_port() {
    const auto gid = find_gid();
    const auto index = find_pkey();
    const Pkey pkey = index ? port_.attributes().pkeys[*index] : Pkey::none;
    const bool active = port_.attributes().state == IBV_PORT_ACTIVE;

    const bool same = gid == gid_ && same_partition(pkey, pkey_);
    // A port without a link keeps its keys, so that what has already arrived can still be read.
    if (!active) return set_up(false);
    gid_ = gid.value_or(gid_);
    pkey_ = pkey;
    if (!same) forget_partition();
    if (!gid || !index) return;

    if (broadcast_) channel_.activate(*index, broadcast_->qkey);
    if (!membership_)
        membership_ = sa_.join({.mgid = mgid_of(limited_broadcast, pkey_), .port_gid = gid_, .pkey = pkey_},
                               [this](const auto& answer) { answered(answer); });
    if (up_ && broadcast_->mtu > port_.attributes().active_mtu) set_up(false);
    if (up_) changed_(Change::flush);
}

void Carrier::forget_partition() {
    set_up(false);
    membership_.reset();
    attachment_.reset();
    broadcast_.reset();
    refusal_.reset();
    channel_.deactivate();
    changed_(Change::identity);
}

void Carrier::answered(const tl::expected<rdmacm::Group, rdmacm::SaError>& answer) {
    if (!answer) {
        // Silence changes nothing: switches go on forwarding without a subnet manager.
        if (answer.error().kind != rdmacm::SaError::Kind::refused) return;
        refusal_ = answer.error().status;
        if (++refusals_ > refusals_tolerated) set_up(false);
        return;
    }
    refusal_.reset();
    refusals_ = 0;
    const auto index = find_pkey();
    if (!index || port_.attributes().state != IBV_PORT_ACTIVE) return;

    if (broadcast_ != *answer) {
        // Every other group and destination has taken its Q_Key and MTU from this one.
        set_up(false);
        attachment_ = channel_.attach(answer->mgid, answer->address.dlid);
        broadcast_ = *answer;
    }
    channel_.activate(*index, broadcast_->qkey);
    set_up(broadcast_->mtu <= port_.attributes().active_mtu);
}

void Carrier::set_up(bool up) {
    if (std::exchange(up_, up) == up) return;
    if (up) {
        explain_.cancel();
        last_reason_.clear();
        logged_reasons_.clear();
        log::info("{} is up: GID {}, QPN {:#x}, LID {}, P_Key {}, MTU {}", name_, to_string(gid_),
                  raw(channel_.qpn()), raw(port_.attributes().lid), to_string(pkey_), mtu());
    } else {
        explain_.start();
    }
    changed_(up ? Change::up : Change::down);
}

void Carrier::explain() {
    const std::string reason = why_down();
    if (std::exchange(last_reason_, reason) == reason && logged_reasons_.insert(reason).second)
        log::warning("{} is down: {}", name_, reason);
    explain_.start(settling_time);
}

std::string Carrier::why_down() const {
    if (up_) return {};
    if (held_down_) return "the application has set its link down; set it up again";
    if (port_.attributes().state != IBV_PORT_ACTIVE) return port_.why_down();
    if (!find_gid())
        return fmt::format(
            "GID {} is not one of the port's; have the subnet manager assign it, or leave gid out",
            to_string(gid_));
    if (find_pkey()) return why_not_joined();
    return fmt::format(
        "{}; add port GUID {} to the partition in the subnet manager's configuration",
        options_.pkey ? fmt::format("P_Key {} is absent from the port's table", to_string(*options_.pkey))
                      : "the P_Key at index 0 of the port's table is absent",
        to_string(port_.attributes().guid()));
}

std::string Carrier::why_not_joined() const {
    const PortAttributes& port = port_.attributes();
    const std::string group = to_string(mgid_of(limited_broadcast, pkey_));
    if (!refusal_ && broadcast_ && broadcast_->mtu > port.active_mtu)
        return fmt::format(
            "the MTU of broadcast group {}, {}, is too high for the port's {}; lower the partition's MTU",
            group, mtu_bytes(broadcast_->mtu), mtu_bytes(port.active_mtu));
    if (!refusal_)
        return fmt::format("no subnet manager answers at LID {}; start one, such as OpenSM",
                           raw(port.sm_lid));

    switch (*refusal_ >> 8) {
    // Our join says too little to create the group.
    case UMAD_SA_STATUS_INSUF_COMPS:
    case UMAD_SA_STATUS_NO_RECORDS:
        return fmt::format(
            "there is no broadcast group {} (SA status {:#06x}); give partition {} the ipoib flag "
            "in the subnet manager's configuration",
            group, *refusal_, to_string(as_full_member(pkey_)));
    case UMAD_SA_STATUS_REQ_INVALID:
        return fmt::format(
            "the rate or MTU of broadcast group {} is too high for this port, whose MTU is {} "
            "(SA status {:#06x}); lower the partition's rate or MTU",
            group, mtu_bytes(port.active_mtu), *refusal_);
    default:
        return fmt::format(
            "the join of broadcast group {} was refused (SA status {:#06x}); see the subnet manager's log",
            group, *refusal_);
    }
}

}  // namespace ipoib
