#pragma once

#include "compiler/ir/builder.h"

namespace tile {

// Replaces a Matmul with loops that need no tensor cores.
void expand_product(ir::Kernel& kernel, ir::Region& region, ir::Builder::Position product);

}  // namespace tile
