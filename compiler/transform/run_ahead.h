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

// Whether an op's operands, and the control around it, follow from what a thread can compute by
// itself at any time, as a producer must.
bool can_run_in_producer(const ir::Kernel& kernel, const ir::Op& op, const Aliasing& aliasing);

// Copies those of a region's ops that are in the slice. A branch or a loop keeps only that part.
void copy_slice(const ir::Region& from, const BackwardSlice& slice, const ir::Builder& out,
                ir::ValueMap& map);

// What some ops of a For's body need of an iteration. A state is the loop's index, and then the
// carried values that they depend on.
class IterationSlice {
 public:
  IterationSlice(const ir::Kernel& kernel, const ir::Op& loop, std::span<const ir::Op* const> work);

  // Whether the work needs only what the block can compute at any time: no effect, product or
  // memory that changes.
  bool can_run_early(const Aliasing& aliasing) const;
  // Whether it needs only elementwise arithmetic, which is cheap to repeat.
  bool needs_only_arithmetic() const;

  const std::vector<const ir::Op*>& sources() const { return sources_; }

  ir::Values first_state() const;
  // After a copy that gave this map, and whose next index that is.
  ir::Values next_state(const ir::ValueMap& map, ir::Value* index) const;
  ir::Values current_state() const;  // As the body sees it.

  // Copies the work for the iteration that has this state.
  ir::ValueMap copy(const ir::Builder& out, const ir::Values& state) const;
  // The same if the loop, which counts up, gets that far. Gives the state of the iteration after.
  ir::Values copy_if_reached(ir::Builder& out, const ir::Values& state) const;

 private:
  ir::ForOp<const ir::Op> loop_;
  BackwardSlice slice_;
  std::vector<size_t> carried_;
  std::vector<const ir::Op*> sources_;  // The ops in the loop, at any depth, that the work needs.
};

// The index after one that is in range, or the loop's stop where that would wrap.
ir::Value* next_index(const ir::Builder& out, const ir::Op& loop, ir::Value* index);

}  // namespace tile
