#pragma once

#include <map>

#include "ipath/core/counters.hpp"

#include "script.hpp"

// Ends the run, and libFuzzer keeps the input. The fixtures' EXPECTs do the same.
#define REQUIRE(condition) ((condition) ? void() : ipath::fuzz::fail(#condition, __FILE__, __LINE__))

namespace ipath::fuzz {

[[noreturn]] void fail(const char* condition, const char* file, int line);

// Defining one adds it to the program.
struct Target {
    using Run = void (*)(Bytes input);
    using Seeds = std::vector<Script> (*)();

    Target(std::string_view name, Run run, Seeds seeds) noexcept : run{run}, seeds{seeds} {
        all()[name] = this;
    }
    static std::map<std::string_view, const Target*>& all();

    Run run;
    Seeds seeds;
};

// For a World that is made from the first step, and plays each of the others.
template <class World>
void play_in(World& world, std::span<Step> steps) {
    for (Step& step : steps.subspan(1)) world.play(step);
}

template <class World>
void play(Bytes input) {
    std::vector<Step> steps = steps_of(input);
    World world{steps.front()};
    play_in(world, steps);
    world.finish();
}

// For what is too slow to make for each input. An input leaves it as it found it.
template <class Fixture>
Fixture& shared() {
    static Fixture& fixture = *new Fixture;
    return fixture;
}

// The sum of the counters whose names start so.
template <class Reporter, class... Prefixes>
uint64_t total(const Reporter& reporter, Prefixes... prefixes) {
    Tally tally;
    reporter.report(tally);
    uint64_t sum = 0;
    for (const auto& [name, count] : tally) sum += (name.starts_with(prefixes) || ...) ? count : 0;
    return sum;
}

}  // namespace ipath::fuzz
