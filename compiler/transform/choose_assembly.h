#pragma once

#include "compiler/arch/target.h"
#include "compiler/ir/ir.h"

namespace tile {

// An `asm` for this architecture has no text. It gives true in the lowering that suits a CPU, and
// elsewhere its body gives false.
constexpr const char* kTestOfCpu = "cpu";
bool is_test_of_cpu(const ir::Op& op);

// Leaves each `asm` only its text where the target runs that, and elsewhere only its body.
void choose_assembly(ir::Kernel& kernel, const Target& target);

}  // namespace tile
