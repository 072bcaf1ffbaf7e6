// A fuzzer's input, read as a list of steps. A marker and not a length ends each one, so that a mutation
// which adds or removes bytes leaves the other steps as they were.
#pragma once

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "ipath/core/bytes.hpp"
#include "ipath/core/clock.hpp"

namespace ipath::fuzz {

// Made from a range, it has no spare room, so AddressSanitizer sees any access past its end.
using Buffer = std::vector<uint8_t>;

inline Buffer buffer_of(Bytes bytes) { return {bytes.begin(), bytes.end()}; }
inline Bytes as_bytes(std::string_view text) {
    return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

// Any bytes are a valid step: past its end, it reads as zeros.
class Step {
public:
    explicit Step(Bytes bytes) : rest_{bytes} {}

    template <class T>
    T take() {
        std::array<uint8_t, sizeof(T)> bytes{};
        const size_t size = std::min(sizeof(T), rest_.size());
        std::copy_n(rest_.data(), size, bytes.data());
        rest_ = rest_.subspan(size);
        return load<T>(bytes.data());
    }
    uint8_t byte() { return take<uint8_t>(); }
    bool flag() { return byte() % 2 != 0; }
    // For an enum whose last enumerator is `count`.
    template <class Enum>
    Enum choose() {
        return Enum(byte() % raw(Enum::count));
    }
    template <class Range>
    auto& among(Range& choices) {
        return choices[byte() % std::size(choices)];
    }
    Buffer rest() { return buffer_of(std::exchange(rest_, {})); }

    // Takes the rest as pairs of an offset and the byte to put there.
    void patch(MutableBytes packet);

private:
    Bytes rest_;
};

// At least one, and at most 256.
std::vector<Step> steps_of(Bytes input);

// Writes a seed.
class Script {
public:
    // Adds a step. Ranges give their bytes, an int gives one byte, and other values give all of theirs.
    template <class... Parts>
    Script& operator()(const Parts&... parts) {
        begin_step();
        (add(parts), ...);
        return *this;
    }
    [[nodiscard]] const Buffer& bytes() const { return bytes_; }

private:
    void begin_step();
    void append(Bytes part);
    template <class Part>
    void add(const Part& part) {
        if constexpr (std::is_same_v<Part, int>) {
            bytes_.push_back(uint8_t(part));
        } else if constexpr (std::is_convertible_v<Part, Bytes>) {
            append(part);
        } else if constexpr (std::is_convertible_v<Part, std::string_view>) {
            append(as_bytes(part));
        } else {
            append(bytes_of(part));
        }
    }

    Buffer bytes_;
};

// The simulated time that one input may spend, since a loop with pollers turns for every millisecond of it.
class TimeBudget {
public:
    explicit TimeBudget(Duration total) : left_{total} {}

    // A byte of N asks for 2^N milliseconds.
    Duration spend(Step& step) {
        const Duration span = std::min<Duration>(left_, 1ms * (1 << step.byte() % 18));
        left_ -= span;
        return span;
    }

private:
    Duration left_;
};

}  // namespace ipath::fuzz
