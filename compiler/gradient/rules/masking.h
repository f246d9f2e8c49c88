// An element that `where` does not choose, or that lies outside its tensor, may be infinite or NaN
// and do no harm. Its gradient is zero, and a product with that zero must be zero too.
#pragma once

#include <unordered_set>

#include "compiler/analysis/backward_slice.h"
#include "compiler/gradient/replay/memory_plan.h"

namespace tile::gradient {

// Makes that so of the products and quotients in the rules of `grad` clauses.
void mask_rules(Kernel& kernel);

// The values that may hold an infinity or a NaN which the kernel itself spells out, as a mask of
// -inf does. Such a value is not finite in an ordinary run, so it says nothing of its operands.
std::unordered_set<const Value*> infinite_by_design(const Kernel& kernel);

// Whether those ops make an infinity or a NaN of rows that are all padding, as `v / length(v)`
// does.
bool spoils_padding(const Kernel& kernel, const BackwardSlice& ops);

// The load that gives the operand of a `matmul`, 0 or 1, and a write of the product. Along the axis
// that they share, each line that is loaded counts if its line of the product is inside that
// write's tensor. Such an operand needs no mask, and can go straight from memory to the tensor
// cores.
struct CountingLines {
  const Op* load;
  size_t load_axis;
  const Op* write;
  size_t write_axis;

  // Whether the same lines of the two are outside.
  bool are_aligned() const;
};
std::optional<CountingLines> counting_lines(const Kernel& kernel, const ir::Nesting& nesting,
                                            const MemoryPlan& memory, const Op& product, int side);

// Whether some block's window of the write reaches past its tensor, as the host can tell. `now`
// gives the adjoint's values. Null if that is not known.
Value* hangs_over(Builder& out, const CountingLines& lines,
                  const std::function<Value*(const Value*)>& now);
// Gives a load its whole extent, where that is cut only under such a condition. Gives the
// condition, or null if no load has one.
const Value* leave_windows_uncut(Kernel& kernel);

}  // namespace tile::gradient
