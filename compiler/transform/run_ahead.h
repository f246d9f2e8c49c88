// The mechanism of software pipelining: doing some of a loop's work for a later iteration.
//
//   for k:                        x0 = load(x[0])
//     use(load(x[k]))             for k, carrying x0:
//                                   x1 = load(x[k + 1]); use(x0); x0 = x1
//
// Only the work's backward slice is copied, so that follows its own copy of the loop's state. The
// callers differ in what they start early (a load, cp.async or TMA), and in who runs the copy (the
// same threads, or a producer warp).
#pragma once

#include "compiler/analysis/aliasing.h"
#include "compiler/analysis/backward_slice.h"
#include "compiler/ir/builder.h"

namespace tile {

// Whether an op's operands, and the control around it, follow from scalars that any thread can
// compute at any time.
bool can_run_ahead(const ir::Kernel& kernel, const ir::Op& op, const Aliasing& aliasing);

// Copies those of a region's ops that are in the slice. A branch or a loop keeps only that part.
void copy_slice(const ir::Region& from, const BackwardSlice& slice, const ir::Builder& out,
                ir::ValueMap& map);

// What some ops of a For's body need of an iteration. A state is the loop's index, and then the
// carried values that they depend on.
class IterationSlice {
 public:
  IterationSlice(const ir::Kernel& kernel, const ir::Op& loop, std::span<const ir::Op* const> work);

  const BackwardSlice& slice() const { return slice_; }
  ir::Values first_state() const;
  // Copies the work for the iteration that has this state.
  ir::ValueMap copy(const ir::Builder& out, const ir::Values& state) const;
  // The same if the loop, which counts up, gets that far. Gives the state of the iteration after.
  ir::Values copy_if_reached(ir::Builder& out, const ir::Values& state) const;

 private:
  ir::ForOp<const ir::Op> loop_;
  BackwardSlice slice_;
  std::vector<size_t> carried_;
};

// The index after one that is in range, or the loop's stop where that would wrap.
ir::Value* next_index(const ir::Builder& out, const ir::Op& loop, ir::Value* index);

}  // namespace tile
