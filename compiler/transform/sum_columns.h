// Speeds up a kernel that only adds up the rows of tapes, where each load waits for the one before.
//
//   block: for r: sum += tape[r, 0 +: 768]      becomes      block c: for r step 256:
//   store(y, sum)                                              sums += tape[r +: 256, c * 16 +: 16]
//                                                            store(y[c * 16 +: 16], sum(sums))
//
// The order of the terms changes, but stays the same at every launch.
#pragma once

#include "compiler/ir/ir.h"

namespace tile {

// The kernel is normalized, and each of its stores has its tensor to itself. Any other kernel is
// left as it is.
void sum_by_columns(ir::Kernel& kernel);

}  // namespace tile
