#pragma once

#include <map>

#include "compiler/ir/ir.h"

namespace tile {

// The operands of a batch of products, each with all of the result's batch axes.
struct BatchedProduct {
  const ir::Value* a;
  const ir::Value* b;
  const ir::Value* accumulator;
};

// By their results. The IR has a product for each matrix, which hides the padding of a batch axis.
using BatchedProducts = std::map<const ir::Value*, BatchedProduct>;

}  // namespace tile
