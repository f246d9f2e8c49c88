#pragma once

#include "compiler/ir/ir.h"

namespace tile {

// Makes `a * b + c` one `fma` where the product has no other use. No later stage fuses anything, so
// every use of a value, on every device, sees the same bits.
//
// A product that only a `sum` uses becomes `fma(a, b, -0.0)`, which has the same value. The sum's
// lowering may put a partial sum in place of that zero.
void form_fmas(ir::Kernel& kernel);

// `x + matmul(a, b)` becomes `matmul(a, b, x)`.
void fold_accumulators(ir::Kernel& kernel);

}  // namespace tile
