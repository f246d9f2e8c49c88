// Computes a tile transposed from the start, where products would otherwise transpose it.
//
//   s = matmul(q, transpose(k))              becomes     s = matmul(k, transpose(q))
//   y = matmul(transpose(exp(s)), g)                     y = matmul(exp(s), g)
//
// The tensor cores take a left factor straight from registers, but transpose only through memory.
#pragma once

#include "compiler/ir/ir.h"

namespace tile {

void orient_products(ir::Kernel& kernel);

}  // namespace tile
