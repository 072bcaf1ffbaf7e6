#include "script.hpp"

namespace ipath::fuzz {
namespace {

constexpr std::array<uint8_t, 3> marker{0xf5, '|', 0xf5};
constexpr size_t max_steps = 256;

}  // namespace

void Step::patch(MutableBytes packet) {
    while (!rest_.empty() && !packet.empty()) {
        const size_t offset = take<uint16_t>() % packet.size();
        packet[offset] = byte();
    }
}

std::vector<Step> steps_of(Bytes input) {
    std::vector<Step> steps;
    while (steps.size() + 1 < max_steps) {
        const void* end =
            input.empty() ? nullptr : memmem(input.data(), input.size(), marker.data(), marker.size());
        if (end == nullptr) break;
        const size_t size = static_cast<const uint8_t*>(end) - input.data();
        steps.emplace_back(input.first(size));
        input = input.subspan(size + marker.size());
    }
    steps.emplace_back(input);
    return steps;
}

void Script::begin_step() {
    if (!bytes_.empty()) append(marker);
}

void Script::append(Bytes part) { bytes_.insert(bytes_.end(), part.begin(), part.end()); }

}  // namespace ipath::fuzz
