// How a reduction runs, digit by digit of its operand's layout.
//
// Summing a tile in `items(4) * threads(128) * items(8)`:
//   1. each thread folds its 32 items;
//   2. five butterfly shuffles fold the 32 lanes;
//   3. the four warps put their partial sums in shared memory, and every thread folds those.
//
// That order suits a function that commutes. For any other the digits are taken as they stand,
// least significant first: the 8 items, then the lanes, and then through shared memory both the
// warps and the 4 items, since those lie above a digit that has to go that way.
#pragma once

#include "compiler/ir/ir.h"

namespace tile {

struct ReductionPlan {
  std::vector<Digit> local;   // Item digits, and lane digits whose size is a power of two.
  std::vector<Digit> shared;  // Least significant first; the cluster's blocks come above them.
  int64_t partials = 1;       // That each result has in shared memory, if more than 1.
  int64_t results = 1;        // Excess included.
  // This many neighbouring lanes want the same results, and share the work of the last fold.
  int helpers = 1;
  // Where there is one, it stands in for the elements that do not count. Otherwise each partial
  // result carries a flag that says whether it has any.
  std::optional<Scalar> identity;
  bool flagged = false;
};

ReductionPlan plan_reduction(const ir::Op& reduce, const Layout& layout, int cluster);

// What a partial result of this type is kept as. Only whole words travel between blocks.
ScalarType slot_type(const ir::Op& reduce, ScalarType type);
// Each tile's partials, and then the flags, are one array [results][partials]. Across a cluster, a
// mailbox comes before them. Gives the byte offset of each array, and last the total.
std::vector<int64_t> scratch_offsets(const ir::Op& reduce, const ReductionPlan& plan);

// Of a Reduce whose function is one builtin operation on one tile.
std::optional<ScalarOp> simple_combiner(const ir::Op& reduce);
std::optional<Scalar> identity_of(const ir::Op& reduce);

}  // namespace tile
