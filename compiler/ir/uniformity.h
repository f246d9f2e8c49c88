#pragma once

#include "compiler/ir/ir.h"

namespace tile::ir {

// Sets Value::level and Op::per_thread. A loop counts as per-thread if threads may take different
// numbers of iterations, whatever it carries.
void analyze_uniformity(Kernel& kernel);

}  // namespace tile::ir
