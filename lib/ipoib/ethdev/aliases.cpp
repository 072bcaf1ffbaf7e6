#include "ipath/ipoib/ethdev/aliases.hpp"

namespace ipoib::ethdev {

Aliases::Aliases(Engine& engine, std::map<Mac, HardwareAddress>& known) : engine_{engine}, known_{known} {
    for (auto& source : *sources_) source.store(word_of(unknown_alias), std::memory_order_relaxed);
    for (const auto& [alias, address] : known_) bind(alias, address);
}

Aliases::~Aliases() {
    for (const auto& [alias, entry] : entries_) engine_.peers().unbind(*entry.adjacency);
}

void Aliases::bind(const Mac& alias, const HardwareAddress& address) {
    Entry& entry = entries_[alias] = {engine_.table().pin(key_of(alias))};
    engine_.peers().bind(*entry.adjacency, address);
}

Mac Aliases::learn(const HardwareAddress& address) {
    const Mac alias = alias_of(address);
    if (address_of(alias) == address) return alias;
    if (entries_.size() >= capacity) evict_one();
    known_[alias] = address;
    bind(alias, address);
    return alias;
}

void Aliases::learn(const HardwareAddress& address, Lid source) {
    const Mac alias = learn(address);
    entries_.at(alias).probed = false;
    (*sources_)[raw(source)].store(word_of(alias), std::memory_order_relaxed);
}

// The hand goes round, and spares each alias that has been used since it last came by.
void Aliases::evict_one() {
    auto next = entries_.upper_bound(eviction_hand_);
    for (size_t spared = 0;; ++next) {
        if (next == entries_.end()) next = entries_.begin();
        std::ignore = take_used(next->first);
        if (!std::exchange(next->second.spared, false) || ++spared == capacity) break;
    }
    eviction_hand_ = next->first;
    engine_.table().set_target(*next->second.adjacency, inet::unresolved_target);
    engine_.peers().unbind(*next->second.adjacency);
    known_.erase(next->first);
    entries_.erase(next);
}

std::optional<HardwareAddress> Aliases::address_of(const Mac& alias) const {
    const auto found = known_.find(alias);
    return found == known_.end() ? std::nullopt : std::optional{found->second};
}

Mac Aliases::source_of(Lid lid) const {
    const uint64_t word = (*sources_)[raw(lid)].load(std::memory_order_relaxed);
    return load<Mac>(&word);
}

bool Aliases::take_used(const Mac& alias) {
    Entry& entry = entries_.at(alias);
    const bool used = entry.adjacency->take_used();
    entry.spared |= used;
    return used;
}

void Aliases::note_probe(const Mac& alias) {
    if (std::exchange(entries_.at(alias).probed, true)) engine_.peers().suspect(key_of(alias));
}

}  // namespace ipoib::ethdev
