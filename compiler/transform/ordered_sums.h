// Makes a sum over blocks the same at every launch. Floats that atomics add are rounded in the
// order in which they happen to come.
//
// Where each block adds once, it stores its term on a tape, and a second kernel sums those in
// order. commute_atomics.h has a way for any other adds.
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

}  // namespace tile
