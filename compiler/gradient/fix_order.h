// Makes an adjoint give the same bits at every launch. Each of its kernels whose atomics may meet
// becomes a pipeline:
//
//   the atomics on a buffer                what they get
//   only add floats                        exact sums (commute_atomics.h)
//   meet only within a block               turns among its threads (take_turns.h)
//   only take the gradients of stores      an owner for each element, and turns within that
//   do anything else                       one block that does all the work, with turns
//
// A kernel that takes tickets or orders its blocks by atomics stays as it is, unless it is a float
// scan. No derived one does either.
#pragma once

#include "compiler/ir/ir.h"

namespace tile::gradient {

void fix_order(ir::Kernel& adjoint);

}  // namespace tile::gradient
