// Follows the zeros that pad a window, and finds the uses that they would change.
//
//   let v = load(x[0 +: 8]);     if x is shorter, v ends in 0
//   sum(v * v)                   harmless: that is still 0
//   sum(exp(v))                  harmful: now it is 1
//
// Each axis of a tile has a list of cases: which windows hang over, and what the padded elements
// then hold. A load with a `fill`, or a test of positions, masks the axis, and ends the search.
#pragma once

#include "compiler/analysis/batched_products.h"
#include "compiler/analysis/overhang.h"
#include "compiler/analysis/padding_values.h"

namespace tile {

struct HarmfulPadding {
  const ir::Op* use;
  ir::Value* harmless_if = nullptr;  // A bool of the host, if a scalar parameter decides that.
  Overhang overhang;                 // Its first outside edge is of the load to blame.
};

// `unfilled` has the results of the loads that state no `fill`.
std::vector<HarmfulPadding> find_harmful_padding(const PaddingContext& context,
                                                 const std::set<const ir::Value*>& unfilled,
                                                 const BatchedProducts& batches);

}  // namespace tile
