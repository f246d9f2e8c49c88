#pragma once

#include "compiler/ir/ir.h"

namespace tile {

// Folds constants and identities, and shares equal values.
void simplify(ir::Kernel& kernel);

}  // namespace tile
