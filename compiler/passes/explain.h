#pragma once

#include <string>

#include "compiler/ir/ir.h"
#include "compiler/passes/target.h"

namespace tile {

// What the passes decided, line by line of the source: the text of `tilec --explain`.
std::string explain(const ir::Kernel& kernel, const Assumptions& assumptions);

}  // namespace tile
