// A loop is reversed in segments, last first. Each is reached by a replay from the start, and is
// then reversed in the same way. With L levels, n iterations cost about L * n^(1/L) / 2 runs of
// each, and L copies of the state.
#pragma once

#include "compiler/ir/builder.h"

namespace tile::gradient {

using namespace ir;

// So few need no more than a replay from the start for each.
constexpr int64_t kFewIterations = 8;

struct Segments {
  Value* length;
  Value* count;

  // Cuts `iterations` of a loop's `total`. At level 0 each segment is one iteration.
  Segments(const Builder& out, Value* total, Value* iterations, int level, int levels);
  // How many iterations come before the one that is reversed in that turn.
  Value* before(const Builder& out, Value* turn) const;
};

}  // namespace tile::gradient
