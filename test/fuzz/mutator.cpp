// Most of libFuzzer's own mutations shift bytes, which leaves nothing of a packet. These keep the layout:
// they change single fields, or add, remove and move whole steps.
#include <random>

#include "script.hpp"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace ipath::fuzz {
namespace {

using Random = std::minstd_rand;

// Of the longer of two steps, and not far into the zeros that fill a MAD.
void change_fields(std::vector<Buffer>& steps, Random& random) {
    Buffer& one = steps[random() % steps.size()];
    Buffer& other = steps[random() % steps.size()];
    Buffer& step = one.size() > other.size() ? one : other;
    if (step.empty()) return;
    size_t used = step.size();
    while (used > 0 && step[used - 1] == 0) --used;
    for (size_t count = 1 + random() % 3; count > 0; --count) {
        uint8_t& byte = step[random() % std::min(step.size(), used + 16)];
        const std::array<size_t, 6> values{0,       0xff, byte + 1U, byte - 1U, byte ^ 1U << random() % 8,
                                           random()};
        byte = uint8_t(values[random() % values.size()]);
    }
}

void change_steps(std::vector<Buffer>& steps, Random& random) {
    const auto chosen = steps.begin() + ptrdiff_t(random() % steps.size());
    Buffer step = *chosen;
    const size_t how = random() % 4;
    if (how == 0) {
        step.resize(1 + random() % 6);
        for (uint8_t& byte : step) byte = uint8_t(random() % 16);
    }
    if (how >= 2 && chosen != steps.begin()) steps.erase(chosen);
    if (how != 3) steps.insert(steps.begin() + 1 + ptrdiff_t(random() % steps.size()), step);
}

}  // namespace
}  // namespace ipath::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
    using namespace ipath::fuzz;  // NOLINT(google-build-using-namespace)
    Random random{seed};
    const size_t kind = random() % 3;
    if (kind == 0) return LLVMFuzzerMutate(data, size, max_size);

    std::vector<Buffer> steps;
    for (Step& step : steps_of({data, size})) steps.push_back(step.rest());
    if (kind == 1 || steps.size() == 1) {
        change_fields(steps, random);
    } else {
        change_steps(steps, random);
    }
    Script script;
    for (const Buffer& step : steps) script(step);
    const size_t written = std::min(script.bytes().size(), max_size);
    std::copy_n(script.bytes().data(), written, data);
    return written;
}
