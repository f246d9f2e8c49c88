#pragma once

#include "compiler/analysis/assumptions.h"
#include "compiler/ir/ir.h"

namespace tile {

// Drops what the host program checks, and makes assumed strides constants.
void specialize(ir::Kernel& kernel, const Assumptions& assumptions);

}  // namespace tile
