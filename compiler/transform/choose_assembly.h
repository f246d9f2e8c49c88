#pragma once

#include "compiler/arch/target.h"
#include "compiler/ir/ir.h"

namespace tile {

// Leaves each `asm` only its text where the target runs that, and elsewhere only its body.
void choose_assembly(ir::Kernel& kernel, const Target& target);

}  // namespace tile
