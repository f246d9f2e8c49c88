// Small changes to the loops of a normalized kernel, whose tensors do not overlap.
#pragma once

#include "compiler/ir/ir.h"

namespace tile {

// A loop that only sums, and takes its iterations last first, takes them first first.
void run_sums_forwards(ir::Kernel& kernel);

// Moves arithmetic out of the loops that it does not depend on. No tile grows on its way out.
void hoist_invariants(ir::Kernel& kernel);

// Where all of a loop's work is under a condition that changes only once, the loop starts or ends
// there instead. The kernel must be normalized again.
//
//   for i in 0..n: if j < (i + 1) * 2: f(i)     becomes     for i in (the first such i)..n: f(i)
void tighten_loops(ir::Kernel& kernel, ir::Region& region);

}  // namespace tile
