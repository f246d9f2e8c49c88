#pragma once

#include <set>

#include "compiler/ir/ir.h"

namespace tile::gradient {

// Throws CompileError unless all that follows from those tensor parameters is linear in them, with
// no constant term. The kernel or pipeline has no dead code.
void expect_linear(const ir::Kernel& kernel, const std::set<int>& parameters);

}  // namespace tile::gradient
