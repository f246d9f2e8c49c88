// Has a loop add each of its products to memory, where it summed them in registers for one add.
//
//   for j: sum += matmul(f(j), k[j])      becomes      for j: atomic_add(y[i], matmul(f(j), k[j]))
//   atomic_add(y[i], sum)
//
// The iterations then need no common block. So a kernel that `interchange` gives another sum, and
// that computes f(j) anyway, can make these products too.
#pragma once

#include <set>

#include "compiler/ir/ir.h"

namespace tile {

// Only in a loop that does nothing else but add to the `others`, and for a product of 16-bit
// factors. Gives the buffer that it now adds to as well, if it is one of the `candidates`.
std::optional<int> add_each_term(ir::Kernel& kernel, const std::set<int>& others,
                                 const std::set<int>& candidates);

}  // namespace tile
