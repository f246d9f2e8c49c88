// Brings a kernel into the form that the derivation and the proofs about its accesses expect.
#pragma once

#include "compiler/ir/builder.h"

namespace tile {

// Makes equal values one, and moves integer arithmetic out of the regions that it does not depend
// on.
void canonicalize(ir::Kernel& kernel);

// Tidies it, and makes every `for` count from 0 by 1. Its index and each integer that it steps,
// such as a moved window's origin, are computed from that count, so any iteration can be run by
// itself.
void normalize(ir::Kernel& kernel);

// How many iterations each loop makes: an operand, or one of its results if it can stop early.
using IterationCounts = std::unordered_map<const ir::Op*, ir::Value*>;
IterationCounts count_iterations(ir::Kernel& kernel);

// Bypasses each conversion to the type that its operand has already.
void drop_idle_conversions(ir::Region& body);

}  // namespace tile
