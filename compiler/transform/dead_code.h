// Removes ops that make no difference.
#pragma once

#include <functional>

#include "compiler/ir/ir.h"

namespace tile {

// `--check` must see each scalar access, even one whose result is unused.
void remove_dead_code(ir::Kernel& kernel, bool keep_scalar_accesses = false);
// Removes all that the roots do not depend on.
void keep_only(ir::Kernel& kernel, const std::function<bool(const ir::Op&)>& is_root);

}  // namespace tile
