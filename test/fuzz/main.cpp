// Every target, in one program that libFuzzer's main() runs. It leaves options with two dashes to us:
//     fuzz --list
//     fuzz --target=NAME [--seed-into=FOLDER] [libFuzzer's options] [FOLDER or INPUT...]
#include <filesystem>
#include <fstream>
#include <iostream>

#include <gtest/gtest.h>
#include <rte_log.h>
#include <rte_random.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "landmark.hpp"
#include "support/eal.hpp"
#include "target.hpp"

namespace ipath::fuzz {
namespace {

const Target* chosen = nullptr;
[[gnu::used, gnu::section("__libfuzzer_extra_counters")]] std::array<uint8_t, 512> landmarks;

class AbortOnFailure final : public testing::EmptyTestEventListener {
    void OnTestPartResult(const testing::TestPartResult& result) override {
        if (result.failed()) fail(result.message(), result.file_name(), result.line_number());
    }
};

std::optional<std::string_view> option(std::span<char*> arguments, std::string_view prefix) {
    for (const std::string_view argument : arguments)
        if (argument.starts_with(prefix)) return argument.substr(prefix.size());
    return std::nullopt;
}

void write_seeds(const std::filesystem::path& folder) {
    size_t number = 0;
    for (const Script& seed : chosen->seeds())
        std::ofstream{folder / ("seed-" + std::to_string(number++))}.write(
            reinterpret_cast<const char*>(seed.bytes().data()), std::ssize(seed.bytes()));
}

void initialize(std::span<char*> arguments) {
    const auto target = Target::all().find(option(arguments, "--target=").value_or(""));
    if (target == Target::all().end()) {
        const bool asked = option(arguments, "--list").has_value();
        if (!asked) std::cout << "give --target= one of these:\n";
        for (const auto& [name, each] : Target::all()) std::cout << name << '\n';
        std::exit(asked ? 0 : 2);
    }
    chosen = target->second;
    testing::UnitTest::GetInstance()->listeners().Append(new AbortOnFailure);
    // It is never ended, since targets keep what is slow to make until the process exits.
    static const Eal* const eal = test::start_eal(arguments.front()).release();
    std::ignore = eal;
    // Lines are still formatted, as they quote the input.
    rte_openlog_stream(std::fopen("/dev/null", "w"));
    if (const auto folder = option(arguments, "--seed-into=")) write_seeds(*folder);
}

}  // namespace

std::map<std::string_view, const Target*>& Target::all() {
    static std::map<std::string_view, const Target*> targets;
    return targets;
}

void pass_landmark(size_t place) { landmarks[place % landmarks.size()] = 1; }

void fail(const char* condition, const char* file, int line) {
    std::cerr << file << ':' << line << ": failed: " << condition << '\n';
    std::abort();
}

}  // namespace ipath::fuzz

// In place of libc's, so that an input runs the same way whether or not the machine has hugepages.
extern "C" int memfd_create(const char* name, unsigned flags) noexcept {
    return (flags & MFD_HUGETLB) != 0 ? -1 : int(syscall(SYS_memfd_create, name, flags));
}

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
    ipath::fuzz::initialize({*argv, size_t(*argc)});
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    rte_srand(1);
    ipath::fuzz::chosen->run({data, size});
    return 0;
}
