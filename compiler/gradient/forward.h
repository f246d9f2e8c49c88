// Kernels that were checked for their adjoints, made fit to run forwards.
#pragma once

#include "compiler/ir/ir.h"

namespace tile::gradient {

// Removes `detach`, and the rules of `grad` clauses.
void strip_rules(ir::Region& region);
// The same in a kernel and all that it launches, with their written adjoints.
void strip_all_rules(ir::Kernel& kernel);

// Gives each product with `auto` sizes, in it or in what it launches, its other sizes again. They
// are not checked for an adjoint.
void offer_auto_sizes(ir::Kernel& kernel);

// A copy of the kernel, and of all that it launches, that prints and asserts nothing.
ir::Kernel silent_forward(const ir::Kernel& kernel);

// The same, with every float an f64 and no `fast_` function: what finite differences are taken of.
// Throws CompileError.
ir::Kernel forward_in_f64(const ir::Kernel& kernel);

}  // namespace tile::gradient
