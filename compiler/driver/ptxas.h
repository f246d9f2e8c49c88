#pragma once

#include <span>
#include <string>

#include "compiler/arch/arch.h"
#include "compiler/ir/ir.h"

namespace tile {

bool has_ptxas();

// From the `ptxas` on PATH. Throws a UserError if there is none or it refuses.
std::string assemble_cubin(const std::string& ptx, const Arch& arch);

// If the PTX has `asm` clauses of the user's and there is a `ptxas`, throws a CompileError at the
// first that it refuses. Its other complaints may only mean that it is older than the GPU.
void check_assembly(std::span<const ir::Kernel> kernels, const std::string& ptx, const Arch& arch);

// For `--explain`: each entry's registers and spills, or why `ptxas` gave none.
std::string describe_registers(const std::string& ptx, const Arch& arch);

}  // namespace tile
