#include "ipath/inet/neighbor_cache.hpp"

namespace ipath::inet {
namespace {

// A known neighbour is asked directly first. Then everybody is, in case its link address has changed.
constexpr unsigned unicast_attempts = 2;
constexpr unsigned all_attempts = unicast_attempts + 3;
constexpr size_t eviction_reach = 64;

}  // namespace

struct NeighborCache::Entry {
    Entry(NeighborCache& cache, const IpAddress& address)
        : adjacency{cache.table_.pin(address)},
          timer{cache.loop_, [&cache, this] { cache.on_timeout(*this); }} {}

    [[nodiscard]] bool pinned() const { return !pin.expired(); }
    [[nodiscard]] bool unanswered() const { return state == State::incomplete || state == State::failed; }

    std::shared_ptr<Adjacency> adjacency;
    std::weak_ptr<const Adjacency> pin;
    std::optional<LinkAddress> link_address;
    State state = State::stale;
    unsigned attempts = 0;
    Instant since;
    Timer timer;
};

NeighborCache::NeighborCache(ControlLoop& loop, AdjacencyTable& table, NeighborListener& listener,
                             Solicit solicit, const NeighborLimits& limits)
    : loop_{loop}, table_{table}, listener_{listener}, solicit_{std::move(solicit)}, limits_{limits} {}

NeighborCache::~NeighborCache() = default;

NeighborCache::Entry* NeighborCache::find(const IpAddress& address) {
    const auto found = entries_.find(address);
    return found == entries_.end() ? nullptr : found->second.get();
}

NeighborCache::Entry& NeighborCache::add(const IpAddress& address) {
    return *entries_.emplace(address, std::make_unique<Entry>(*this, address)).first->second;
}

// Only a neighbour that nobody uses or pins makes way. The hand goes round, a bounded way each time.
bool NeighborCache::make_room() {
    for (size_t looks = std::min(eviction_reach, entries_.size()); table_.full() && looks > 0; --looks) {
        auto next = entries_.upper_bound(eviction_hand_);
        if (next == entries_.end()) next = entries_.begin();
        eviction_hand_ = next->first;
        Entry& entry = *next->second;
        if (entry.state != State::stale || entry.pinned() || entry.adjacency->used) continue;
        events_.add(NeighborEvent::evicted);
        erase(entry);
    }
    if (table_.full()) events_.add(NeighborEvent::table_full);
    return !table_.full();
}

void NeighborCache::erase(Entry& entry) {
    clear_link_address(entry, unresolved_target);
    unanswered_ -= size_t{entry.unanswered()};
    entries_.erase(IpAddress{entry.adjacency->key});
}

void NeighborCache::enter(Entry& entry, State state, Duration timeout) {
    unanswered_ -= size_t{entry.unanswered()};
    entry.state = state;
    unanswered_ += size_t{entry.unanswered()};
    entry.since = loop_.now();
    entry.timer.start(timeout);
}

void NeighborCache::set_link_address(Entry& entry, const LinkAddress& link_address) {
    if (entry.link_address == link_address) return;
    events_.add(entry.link_address ? NeighborEvent::changed : NeighborEvent::resolved);
    if (!entry.link_address) table_.set_target(*entry.adjacency, unresolved_target);
    entry.link_address = link_address;
    listener_.publish(*entry.adjacency, link_address);
}

void NeighborCache::clear_link_address(Entry& entry, Target target) {
    table_.set_target(*entry.adjacency, target);
    if (std::exchange(entry.link_address, std::nullopt)) listener_.withdraw(*entry.adjacency);
}

void NeighborCache::start_asking(Entry& entry, unsigned first_attempt) {
    if (!entry.link_address) table_.set_target(*entry.adjacency, unresolved_target);
    enter(entry, entry.link_address ? State::probe : State::incomplete, limits_.retransmit);
    entry.attempts = entry.link_address ? first_attempt : unicast_attempts;
    ask(entry);
}

void NeighborCache::ask(Entry& entry) {
    entry.timer.start(limits_.retransmit);
    if (up_)
        solicit_(entry.adjacency->key,
                 entry.attempts++ < unicast_attempts ? entry.link_address : std::nullopt);
}

void NeighborCache::on_timeout(Entry& entry) {
    switch (entry.state) {
    case State::incomplete:
    case State::probe:
        return on_silence(entry);
    case State::reachable:
    case State::stale:
        if (entry.adjacency->take_used()) return start_asking(entry);
        if (entry.state == State::reachable) return enter(entry, State::stale, limits_.retransmit);
        if (!entry.pinned() && loop_.now() - entry.since >= limits_.unused) return erase(entry);
        return entry.timer.start(limits_.retransmit);
    case State::failed:
        return entry.pinned() ? start_asking(entry) : erase(entry);
    case State::permanent:
        return;
    }
}

void NeighborCache::on_silence(Entry& entry) {
    if (!up_) {
        const bool abandoned =
            !entry.link_address && !entry.pinned() && loop_.now() - entry.since >= limits_.unused;
        return abandoned ? erase(entry) : ask(entry);
    }
    if (entry.link_address && entry.attempts <= unicast_attempts)
        listener_.suspect(*entry.adjacency, *entry.link_address);
    if (entry.attempts < all_attempts) return ask(entry);
    if (entry.link_address && listener_.is_impaired()) return start_asking(entry);
    // With no packet to refuse, a gateway that is late to start is simply asked again.
    if (!entry.link_address && entry.pinned() && !entry.adjacency->take_used()) return start_asking(entry);
    events_.add(NeighborEvent::failed);
    clear_link_address(entry, failed_target);
    enter(entry, State::failed, limits_.failed);
}

void NeighborCache::set_link_up(bool up) {
    if (std::exchange(up_, up) == up || !up) return;
    // Anything may have changed meanwhile, so everybody is asked. Stale neighbours wait until they are used.
    for (const auto& [address, entry] : entries_)
        if (entry->state != State::permanent && (entry->state != State::stale || entry->adjacency->used))
            start_asking(*entry, unicast_attempts);
}

void NeighborCache::resolve(const IpAddress& address) {
    Entry* entry = find(address);
    if (entry == nullptr) {
        if (unanswered_ >= limits_.unanswered) return events_.add(NeighborEvent::too_many_unanswered);
        if (!make_room()) return;
        entry = &add(address);
        start_asking(*entry);
    }
    std::ignore = entry->adjacency->use();
}

NeighborHandle NeighborCache::pin(const IpAddress& address) {
    Entry* entry = find(address);
    if (entry == nullptr) start_asking(*(entry = &add(address)));
    NeighborHandle handle = entry->pin.lock();
    if (!handle) {
        // It has a count of its own, which tells the entry whether anybody else holds the adjacency.
        handle = {std::make_shared<std::shared_ptr<Adjacency>>(entry->adjacency), entry->adjacency.get()};
        entry->pin = handle;
    }
    return handle;
}

void NeighborCache::set_permanent(const IpAddress& address, const LinkAddress& link_address) {
    Entry* found = find(address);
    Entry& entry = found != nullptr ? *found : add(address);
    enter(entry, State::permanent, {});
    set_link_address(entry, link_address);
}

void NeighborCache::forget(const IpAddress& address) {
    Entry* entry = find(address);
    if (entry == nullptr) return;
    if (!entry->pinned()) return erase(*entry);
    clear_link_address(*entry, unresolved_target);
    start_asking(*entry);
}

void NeighborCache::learn(const IpAddress& address, const Evidence& evidence) {
    Entry* entry = find(address);
    if (entry == nullptr) {
        if (!evidence.creates || !evidence.link_address || !make_room()) return;
        entry = &add(address);
    }
    if (entry->state == State::permanent || (!entry->link_address && !evidence.link_address)) return;

    const bool news = evidence.link_address && evidence.link_address != entry->link_address;
    if (news && entry->link_address && !evidence.overrides) {
        if (entry->state == State::reachable) enter(*entry, State::stale, limits_.retransmit);
        return;
    }
    // Hearing a neighbour does not show that it hears us, so only an answer puts off a probe.
    if (evidence.solicited && (news || entry->state == State::probe))
        enter(*entry, State::reachable, limits_.reachable);
    else if (news)
        enter(*entry, State::stale, limits_.reachable);
    if (news) set_link_address(*entry, *evidence.link_address);
}

std::optional<LinkAddress> NeighborCache::link_address_of(const IpAddress& address) const {
    const auto found = entries_.find(address);
    return found == entries_.end() ? std::nullopt : found->second->link_address;
}

std::vector<NeighborEntry> NeighborCache::entries() const {
    static constexpr std::array names{"incomplete", "reachable", "stale", "probe", "failed", "permanent"};
    std::vector<NeighborEntry> list;
    list.reserve(entries_.size());
    for (const auto& [address, entry] : entries_)
        list.push_back({address, entry->link_address, names.at(raw(entry->state))});
    return list;
}

}  // namespace ipath::inet
