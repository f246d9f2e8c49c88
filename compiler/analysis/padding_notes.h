// What the checker knows about padding, and the IR does not show.
#pragma once

#include <map>
#include <set>

#include "compiler/ir/ir.h"

namespace tile {

// The operands of a batch of products, each with all of the result's batch axes.
struct BatchedProduct {
  const ir::Value* a;
  const ir::Value* b;
  const ir::Value* accumulator;
};

// What the library makes of a reduction, where that decides which padding is neutral.
enum class Purpose : uint8_t { Mean, Sort, Argmin, Argmax };

// All by the ops' first results.
struct PaddingNotes {
  std::set<const ir::Value*> unfilled_loads;  // They may be out of range and name no `fill`.
  // The IR has a product for each matrix, which hides the padding of a batch axis.
  std::map<const ir::Value*, BatchedProduct> batched_products;
  std::map<const ir::Value*, Purpose> purposes;
};

}  // namespace tile
