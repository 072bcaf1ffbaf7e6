#pragma once

#include "ipath/ipoib/engine.hpp"
#include "ipath/ipoib/ethdev/settings.hpp"

namespace ipoib::ethdev {

// The neighbours that the application knows by an alias. Each has an adjacency, whose path is asked for when
// a frame needs it. It belongs to the control lcore.
class Aliases : Pinned {
public:
    static constexpr size_t capacity = 8192;  // Past it, one that is not in use makes way.

    // The alias that each LID stands for, in the first six bytes of a word. Workers read it.
    using Sources = std::array<std::atomic<uint64_t>, UINT16_MAX + 1>;

    Aliases(Engine& engine, std::map<Mac, HardwareAddress>& known);
    ~Aliases();

    Mac learn(const HardwareAddress& address);
    // For an interface that has spoken from this LID.
    void learn(const HardwareAddress& address, Lid source);
    [[nodiscard]] std::optional<HardwareAddress> address_of(const Mac& alias) const;
    [[nodiscard]] Mac source_of(Lid lid) const;
    [[nodiscard]] const Sources& sources() const { return *sources_; }

    // The application probes this neighbour. If it ignored the last probe, its path may have changed.
    void note_probe(const Mac& alias);
    // Whether a frame has gone to this alias since the last call.
    [[nodiscard]] bool take_used(const Mac& alias);

private:
    struct Entry {
        std::shared_ptr<inet::Adjacency> adjacency;
        bool probed = false;
        bool spared = false;  // take_used() has seen a use that eviction has not.
    };
    void bind(const Mac& alias, const HardwareAddress& address);
    void evict_one();

    Engine& engine_;
    std::map<Mac, HardwareAddress>& known_;
    std::map<Mac, Entry> entries_;
    Mac eviction_hand_{};
    std::unique_ptr<Sources> sources_ = std::make_unique<Sources>();
};

}  // namespace ipoib::ethdev
