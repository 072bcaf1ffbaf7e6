#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace ipath {

// Written by one lcore with plain stores, read by any.
class Counter {
public:
    void add(uint64_t amount = 1) { value_.store(get() + amount, std::memory_order_relaxed); }
    [[nodiscard]] uint64_t get() const { return value_.load(std::memory_order_relaxed); }

private:
    std::atomic<uint64_t> value_{0};
};

// Counters by name, summed over queues and layers for display.
using Tally = std::map<std::string, uint64_t, std::less<>>;

// Declares an enum whose enumerators are also the names that users see.
#define IPATH_COUNTER_NAMES(Enum, ...)         \
    enum class Enum : uint8_t { __VA_ARGS__ }; \
    [[maybe_unused]] constexpr std::string_view names_of(Enum) { return #__VA_ARGS__; }

// One counter for each name of an IPATH_COUNTER_NAMES enum.
template <class Enum>
class Counters {
public:
    void add(Enum name, uint64_t amount = 1) { counters_[size_t(name)].add(amount); }
    [[nodiscard]] uint64_t operator[](Enum name) const { return counters_[size_t(name)].get(); }

    // Adds every counter, zeros too, as PREFIX + its name.
    void report(Tally& tally, std::string_view prefix = {}) const {
        std::string_view rest = names;
        for (const Counter& counter : counters_) {
            rest.remove_prefix(rest.find_first_not_of(", "));
            const std::string_view name = rest.substr(0, rest.find(','));
            tally[std::string{prefix}.append(name)] += counter.get();
            rest.remove_prefix(name.size());
        }
    }

private:
    static constexpr std::string_view names = names_of(Enum{});
    std::array<Counter, 1 + std::count(names.begin(), names.end(), ',')> counters_;
};

}  // namespace ipath
