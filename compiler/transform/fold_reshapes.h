// A load that is only reshaped, by adding or dropping axes of length 1, loads that shape itself. So
// `load(s[g])[:, new]` and `load(s[g, :, new])` are the same to every later pass. A matrix stays
// one.
#pragma once

#include "compiler/ir/ir.h"

namespace tile {

void fold_reshapes(ir::Kernel& kernel);

}  // namespace tile
