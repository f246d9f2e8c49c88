// An add to one element joins the add to a row that holds it, which may then need no atomics.
//
//   x[i, label] += g; x[i] += v     becomes     x[i] += v + where(arange(N) == label, g, 0)
//
// The kernel is normalized, and its tensors do not overlap.
#pragma once

#include "compiler/ir/ir.h"

namespace tile {

void fold_element_adds(ir::Kernel& kernel);

}  // namespace tile
