#pragma once

#include "compiler/ir/ir.h"

namespace tile {

// Sets Value::level and Op::per_thread. A loop counts as per-thread if threads may take different
// numbers of iterations, whatever it carries.
void analyze_uniformity(ir::Kernel& kernel);

}  // namespace tile
