#pragma once

#include <cstddef>

namespace ipath::fuzz {

// libFuzzer drops an input that reaches no new code, as a seed that only spells out what a real peer would
// have sent does not. Those are the best to mutate, so each says where it stands, which counts as coverage.
void pass_landmark(size_t place);

}  // namespace ipath::fuzz
