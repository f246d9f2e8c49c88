#pragma once

#include "compiler/ir/ir.h"

namespace tile::gradient {

// Gives each shuffle of floats under varying control flow a gradient rule that is made of shuffles.
// The usual one goes through shared memory, and only some warps would come to its barriers.
void add_shuffle_rules(ir::Kernel& kernel);

}  // namespace tile::gradient
