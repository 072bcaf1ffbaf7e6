#include "ipath/ipoib/peers.hpp"

#include "ipath/ipoib/connected/circuit.hpp"

namespace ipoib {
namespace {

// Between queries for one peer, and for how long a refusal stands.
constexpr Duration query_interval = 500ms;
// Before a path in use is asked for again, if the SA did not confirm it.
constexpr Duration retry_interval = 5s;
constexpr Duration sa_patience = 1s;
// A peer that no adjacency leads to lasts one or two of these.
constexpr Duration sweep_interval = 30s;

}  // namespace

class Peers::Peer : public Endpoint {
public:
    Peer(Peers& peers, const HardwareAddress& address)
        : Endpoint{peers.context_, address.qpn.get()},
          peers_{peers},
          context_{peers.context_},
          gid_{address.gid},
          qpn_{address.qpn.get()},
          asker_{context_.loop, [this] { ask(); }},
          pardon_{context_.loop, [this] { lose_path(); }} {}

    // Nobody would notice if the cached path went stale after this.
    ~Peer() {
        if (path()) context_.sa.forget_path(query());
    }

    void want() {
        recent_ = true;
        if (!path() && !answer_ && !asker_.pending()) ask_soon();
    }

    void want_for_data() {
        want();
        if (circuit_) circuit_->want();
    }

    void set_flags(uint8_t flags) {
        takes_connections_ = (flags & HardwareAddress::reliable_connected) != 0;
        follow_mode();
    }

    void follow_mode() {
        if (!takes_connections_ || context_.dialer == nullptr)
            circuit_.reset();
        else if (!circuit_)
            circuit_ =
                std::make_unique<connected::Circuit>(*context_.dialer, *this, std::pair{gid_, qpn_}, record_);
    }

    void refresh() {
        if (!path() || answer_) return;
        context_.sa.forget_path(query());
        ask_soon();
    }

    // A port with an LMC may send from any of its LIDs, so each other LID prompts only one query.
    void heard(Lid source) {
        if (circuit_) circuit_->heard();
        if (std::exchange(last_source_, source) != source && path() && path()->dlid != source) refresh();
    }

    void flush() {
        const bool asking = answer_ || asker_.pending();
        answer_.reset();
        if (!is_served()) lose_path();
        renew();
        if (asking || path()) ask_soon();
    }

    void forget() {
        answer_.reset();
        asker_.cancel();
        pardon_.cancel();
        last_source_ = Lid::none;
        lose_path();
    }

    [[nodiscard]] bool take_recent() { return std::exchange(recent_, false); }

private:
    [[nodiscard]] rdmacm::PathQuery query() const {
        const auto& broadcast = context_.carrier.broadcast();
        const bool classed = broadcast && broadcast->address.global;
        return {.sgid = context_.carrier.gid(),
                .dgid = gid_,
                .pkey = as_full_member(context_.carrier.pkey()),
                .traffic_class = classed ? broadcast->address.global->traffic_class : uint8_t{0}};
    }

    void set_record(const std::optional<rdmacm::Path>& record) {
        record_ = record;
        if (circuit_) circuit_->set_path(record);
    }

    void lose_path(inet::Target target = inet::unresolved_target) {
        clear_path(target);
        set_record(std::nullopt);
    }

    void ask_soon() { asker_.start(std::max(next_query_ - context_.loop.now(), Duration{})); }

    void ask() {
        if (!context_.carrier.is_up()) return;
        context_.events.add(ControlEvent::path_queries);
        next_query_ = context_.loop.now() + query_interval;
        if (!peers_.unanswered_since_) peers_.unanswered_since_ = context_.loop.now();
        answer_ = context_.sa.find_path(query(), [this](const auto& answer) { answered(answer); });
    }

    void answered(const tl::expected<rdmacm::Path, rdmacm::SaError>& answer) {
        using Kind = rdmacm::SaError::Kind;
        const bool refused = !answer && answer.error().kind == Kind::refused;
        if (answer || refused) peers_.unanswered_since_.reset();
        if (answer) {
            if (path() && path() != answer->address) context_.events.add(ControlEvent::paths_changed);
            pardon_.cancel();
            set_path(answer->address);
            set_record(*answer);
        } else {
            context_.events.add(refused ? ControlEvent::paths_refused : ControlEvent::path_timeouts);
            if (path()) {
                // A subnet manager that has just started may not know the peer yet.
                if (is_served() && !(refused && ++refusals_ > max_refusals)) asker_.start(retry_interval);
            } else if (refused) {
                lose_path(inet::failed_target);
                pardon_.start(query_interval);
            }
        }
        if (answer) refusals_ = 0;
        answer_.reset();
    }

    static constexpr unsigned max_refusals = 3;

    Peers& peers_;
    Context& context_;
    const Gid gid_;
    const Qpn qpn_;
    bool takes_connections_ = false;
    std::optional<rdmacm::Path> record_;
    std::unique_ptr<connected::Circuit> circuit_;
    Lid last_source_ = Lid::none;
    bool recent_ = true;
    unsigned refusals_ = 0;
    Instant next_query_;
    Timer asker_;
    Timer pardon_;
    Subscription answer_;
};

Peers::Peers(Context& context) : context_{context}, sweeper_{context.loop, [this] { sweep(); }} {
    sweeper_.start(sweep_interval);
}

Peers::~Peers() = default;

Peers::Peer& Peers::peer_at(const HardwareAddress& address) {
    auto& peer = peers_[{address.gid, address.qpn.get()}];
    if (!peer) peer = std::make_unique<Peer>(*this, address);
    return *peer;
}

void Peers::bind(inet::Adjacency& adjacency, const HardwareAddress& address) {
    unbind(adjacency);
    if (!address.is_unicast()) return context_.table.set_target(adjacency, inet::failed_target);
    Peer& peer = peer_at(address);
    peer.set_flags(address.flags);
    bindings_[adjacency.key] = {&peer, peer.serve(adjacency)};
}

void Peers::want(const IpAddress& key) {
    if (const auto found = bindings_.find(key); found != bindings_.end()) found->second.peer->want_for_data();
}

void Peers::suspect(const IpAddress& key) {
    if (const auto found = bindings_.find(key); found != bindings_.end()) found->second.peer->refresh();
}

void Peers::send_control(const HardwareAddress& to, EtherType type, Bytes body) {
    if (!to.is_unicast()) return context_.events.add(ControlEvent::control_packets_discarded);
    if (peers_.size() >= max_peers + bindings_.size() && !peers_.contains({to.gid, to.qpn.get()}))
        return context_.events.add(ControlEvent::too_many_peers);
    Peer& peer = peer_at(to);
    peer.send_control(type, body);
    peer.want();
}

void Peers::heard(const Gid& gid, Lid source) {
    for (auto next = peers_.lower_bound({gid, Qpn{}}); next != peers_.end() && next->first.first == gid;
         ++next)
        next->second->heard(source);
}

void Peers::follow(Carrier::Change change) {
    if (change == Carrier::Change::down) unanswered_since_.reset();
    for (const auto& [address, peer] : peers_) {
        if (change == Carrier::Change::flush) peer->flush();
        if (change == Carrier::Change::down) peer->forget();
    }
}

std::vector<PathEntry> Peers::entries() const {
    std::vector<PathEntry> all;
    all.reserve(peers_.size());
    for (const auto& [address, peer] : peers_) all.push_back({address.first, address.second, peer->path()});
    return all;
}

void Peers::follow_mode() {
    for (const auto& [address, peer] : peers_) peer->follow_mode();
}

bool Peers::sa_is_silent() const {
    return unanswered_since_ && context_.loop.now() - *unanswered_since_ > sa_patience;
}

void Peers::sweep() {
    std::erase_if(
        peers_, [](const auto& entry) { return !entry.second->take_recent() && !entry.second->is_served(); });
    sweeper_.start(sweep_interval);
}

}  // namespace ipoib
