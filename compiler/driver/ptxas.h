#pragma once

#include <string>

#include "compiler/arch/arch.h"

namespace tile {

// A cubin, from the `ptxas` on PATH. Throws a UserError if there is none or it refuses.
std::string run_ptxas(const std::string& ptx, const Arch& arch);

}  // namespace tile
