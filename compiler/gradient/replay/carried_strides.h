// A view that a branch or a loop chooses has strides that come out of that op, where the restrider
// cannot follow them. So the op gives their factors instead:
//
//   s = if c { stride0 } else { stride1 }    becomes    (a, b) = if c { (1, 0) } else { (0, 1) }
//                                                       s = a * stride0 + b * stride1
#pragma once

#include "compiler/ir/ir.h"

namespace tile::gradient {

// It changes nothing unless all such strides are sums of multiples of their tensors' own.
void carry_factors_of_strides(ir::Kernel& kernel);

}  // namespace tile::gradient
