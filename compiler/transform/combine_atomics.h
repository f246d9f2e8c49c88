// Makes atomic adds fewer, by summing in registers what goes to the same elements.
//
//   for k: atomic_add(y[i], f(k))     becomes     atomic_add(y[i], the sum of each f(k))
//
// The kernel is canonicalized, and its tensors do not overlap.
#pragma once

#include <set>

#include "compiler/ir/ir.h"

namespace tile {

constexpr int64_t kMaxSummedInRegisters = 16 * 1024;  // Elements.

// The tensors that are only added to, in an order that nothing can observe.
std::set<int> summed_buffers(const ir::Kernel& kernel);

// Combines the adds of a loop's iterations, and of one statement after another.
void combine_atomics(ir::Kernel& kernel);

}  // namespace tile
