#include "ipath/ipoib/groups.hpp"

#include "ipath/core/log.hpp"

namespace ipoib {
namespace {

using Role = rdmacm::JoinRequest::Role;
using Answer = tl::expected<rdmacm::Group, rdmacm::SaError>;

constexpr Duration sweep_interval = 1s;

Gid key_of(const IpAddress& group) { return mgid_of(group, Pkey::default_full); }

// The group that stands in for this one when it has no listeners on the link, if routers may forward it.
std::optional<IpAddress> routers_for(const IpAddress& group) {
    const auto& bytes = group.bytes;
    if (!group.is_v4()) return (bytes[1] & 0x0f) > 2 ? std::optional{inet::all_routers} : std::nullopt;
    if (bytes[12] == 224 && bytes[13] == 0 && bytes[14] == 0) return std::nullopt;
    constexpr std::array<uint8_t, 4> all_routers{224, 0, 0, 2};
    return IpAddress::from_v4(all_routers.data());
}

}  // namespace

class Groups::Group : public Endpoint {
public:
    Group(Context& context, const IpAddress& address)
        : Endpoint{context, Qpn::multicast}, context_{context}, address_{address} {}
    ~Group() { forget_adjacencies(); }

    void add_listener() {
        if (listeners_++ == 0) join();
    }

    void remove_listener() {
        if (--listeners_ > 0) return;
        attachment_.reset();
        if (is_served()) return join();
        membership_.reset();
        clear_path();
    }

    void use() {
        last_used_ = context_.loop.now();
        if (!membership_) join();
    }

    void adopt(const IpAddress& key) {
        if (senders_.contains(key)) return;
        if (auto adjacency = context_.table.try_pin(key)) senders_[key] = {adjacency, serve(*adjacency)};
    }

    void forget_adjacencies() {
        for (const auto& [key, sender] : senders_)
            context_.table.set_target(*sender.adjacency, inet::unresolved_target);
        senders_.clear();
    }

    // Whether it is still needed.
    bool age() {
        const Instant now = context_.loop.now();
        for (const auto& [key, sender] : senders_)
            if (sender.adjacency->take_used()) last_used_ = now;
        if (now - last_used_ >= idle_lifetime) {
            forget_adjacencies();
            if (listeners_ == 0 && membership_) context_.events.add(ControlEvent::groups_expired);
            return listeners_ > 0;
        }
        // The SA client's back-off is too slow for a group that packets are looking for.
        if (refused_ && listeners_ == 0 && now - last_used_ <= sweep_interval) {
            membership_.reset();
            join();
        }
        return true;
    }

    void follow(Carrier::Change change) {
        switch (change) {
        case Carrier::Change::up:
            if (listeners_ > 0 || context_.loop.now() - last_used_ < idle_lifetime) join();
            return;
        case Carrier::Change::flush:
            return renew();
        case Carrier::Change::identity:
            membership_.reset();
            attachment_.reset();
            [[fallthrough]];
        case Carrier::Change::down:
            stand_in_.reset();
            return clear_path();
        }
    }

    [[nodiscard]] GroupEntry entry() const {
        return {address_, mgid_of(address_, context_.carrier.pkey()),
                listeners_ > 0 || address_ == limited_broadcast, path()};
    }

private:
    struct Sender {
        std::shared_ptr<inet::Adjacency> adjacency;
        Subscription service;
    };

    [[nodiscard]] rdmacm::JoinRequest request(const IpAddress& group, Role role) const {
        const Carrier& carrier = context_.carrier;
        return {mgid_of(group, carrier.pkey()), carrier.gid(), carrier.pkey(), role, carrier.broadcast()};
    }

    void join() {
        if (!context_.carrier.is_up()) return;
        if (address_ == limited_broadcast) return set_path(context_.carrier.broadcast()->address);
        refused_ = false;
        membership_ = context_.sa.join(request(address_, listeners_ > 0 ? Role::full : Role::send_only),
                                       [this](const Answer& answer) { answered(answer); });
    }

    void answered(const Answer& answer) {
        if (!context_.carrier.is_up()) return;
        if (!answer)
            return answer.error().kind == rdmacm::SaError::Kind::refused ? refused(answer.error()) : void();
        refused_ = false;
        stand_in_.reset();
        if (listeners_ > 0 && (!attachment_ || attached_lid_ != answer->address.dlid)) {
            attachment_ = context_.channel.attach(answer->mgid, answer->address.dlid);
            attached_lid_ = answer->address.dlid;
        }
        set_path(answer->address);
    }

    void refused(const rdmacm::SaError& error) {
        context_.events.add(ControlEvent::joins_refused);
        if (!std::exchange(refused_, true) && listeners_ > 0)
            log::warning("cannot join multicast group {}: {}; see the subnet manager's log",
                         to_string(address_), to_string(error));
        if (stand_in_ || (listeners_ > 0 && path())) return;
        const auto routers = routers_for(address_);
        if (!routers) return clear_path(inet::failed_target);
        stand_in_ = context_.sa.join(request(*routers, Role::send_only), [this](const Answer& answer) {
            answer ? set_path(answer->address) : clear_path(inet::failed_target);
        });
    }

    Context& context_;
    const IpAddress address_;
    unsigned listeners_ = 0;
    bool refused_ = false;
    Instant last_used_ = context_.loop.now() - idle_lifetime;
    Lid attached_lid_ = Lid::none;
    std::map<IpAddress, Sender> senders_;
    Subscription attachment_;
    Subscription membership_;
    Subscription stand_in_;
};

Groups::Groups(Context& context) : context_{context}, sweeper_{context.loop, [this] { sweep(); }} {
    sweeper_.start(sweep_interval);
}

Groups::~Groups() = default;

Groups::Group& Groups::group_at(const IpAddress& address) {
    auto& group = groups_[key_of(address)];
    if (!group) group = std::make_shared<Group>(context_, address);
    return *group;
}

Subscription Groups::join(const IpAddress& group) {
    group_at(group).add_listener();
    return Subscription{[joined = std::weak_ptr{groups_.at(key_of(group))}] {
        if (const auto alive = joined.lock()) alive->remove_listener();
    }};
}

Groups::Group* Groups::group_for_sending(const IpAddress& address) {
    if (groups_.size() >= max_groups && address != limited_broadcast && !groups_.contains(key_of(address))) {
        context_.events.add(ControlEvent::too_many_groups);
        return nullptr;
    }
    Group& group = group_at(address);
    group.use();
    return &group;
}

void Groups::want(const IpAddress& key, const IpAddress& group) {
    if (Group* found = group_for_sending(group)) found->adopt(key);
}

void Groups::send_control(const IpAddress& group, EtherType type, Bytes body) {
    if (Group* found = group_for_sending(group)) found->send_control(type, body);
}

void Groups::forget_broadcast_addresses() { group_at(limited_broadcast).forget_adjacencies(); }

void Groups::follow(Carrier::Change change) {
    for (const auto& [key, group] : groups_) group->follow(change);
}

std::vector<GroupEntry> Groups::entries() const {
    std::vector<GroupEntry> all;
    all.reserve(groups_.size());
    for (const auto& [key, group] : groups_) all.push_back(group->entry());
    return all;
}

void Groups::sweep() {
    std::erase_if(groups_, [](const auto& entry) { return !entry.second->age(); });
    sweeper_.start(sweep_interval);
}

}  // namespace ipoib
