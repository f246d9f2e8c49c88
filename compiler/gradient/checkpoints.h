// A loop is reversed in stretches, last first. Each is reached by a replay from the start, and is
// then reversed in the same way. With L levels, n iterations cost about L * n^(1/L) / 2 runs of
// each, and L copies of the state.
#pragma once

#include "compiler/ir/writer.h"

namespace tile::gradient {

using namespace ir;

struct Stretches {
  Value* length;
  Value* count;

  // Cuts `iterations` of a loop's `total`. At level 0 each stretch is one iteration.
  Stretches(const Writer& out, Value* total, Value* iterations, int level, int levels);
  // How many iterations come before the one that is reversed in that turn.
  Value* before(const Writer& out, Value* turn) const;
};

}  // namespace tile::gradient
