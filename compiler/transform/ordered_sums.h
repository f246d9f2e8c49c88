// Makes a sum over blocks the same at every launch. Floats that atomics add are rounded in the
// order in which they happen to come.
//
// Where each block adds once, it stores its term on a tape, and a second kernel sums those in
// order. Any other adds are made exact, and so commute: a first kernel finds each element's largest
// term, and every term is then rounded to 26 bits below that, and added in f64.
//
// The kernel is normalized, and its tensors do not overlap.
#pragma once

#include <set>

#include "compiler/ir/ir.h"

namespace tile {

// Whether the terms of the buffer's sum would add under 3% to what each block moves.
bool are_terms_small(const ir::Kernel& kernel, int summed);
// Puts the terms on tapes, which `interchange` can then sum. Nothing if a block adds in a loop.
std::set<int> tape_terms(ir::Kernel& kernel, const std::set<int>& summed);

// The first kernel, in which the buffer holds i32s that start as zero. Nothing if the terms depend
// on what the kernel itself writes.
std::optional<ir::Kernel> find_largest_terms(const ir::Kernel& kernel, int summed);
// Makes the buffer one of f64, and adds a parameter for what the first kernel has found.
void round_terms(ir::Kernel& kernel, int summed);

}  // namespace tile
