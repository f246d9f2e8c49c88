#pragma once

#include <string>

#include "compiler/arch/arch.h"

namespace tile {

bool has_ptxas();

// From the `ptxas` on PATH. Throws a UserError if there is none or it refuses.
std::string assemble_cubin(const std::string& ptx, const Arch& arch);

// For `--explain`: each entry's registers and spills, or why `ptxas` gave none.
std::string describe_registers(const std::string& ptx, const Arch& arch);

}  // namespace tile
