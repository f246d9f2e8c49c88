// Softmax subtracts a maximum that no result depends on. Its gradient is zero, but would take two
// more reductions to compute.
#pragma once

#include "compiler/ir/ir.h"

namespace tile::gradient {

// Detaches each `min` or `max` that provably cancels out.
void detach_cancelling(ir::Kernel& kernel);

}  // namespace tile::gradient
