// Which elements of a tensor a launch touches, and who touches each.
//
//   x[tid * 64 + iteration * 16 +: 16], in a loop of 4 iterations
//
// A position is a sum of variables (the block's indices, the thread's, each loop's count) with
// constant factors. Here they are the digits of a number, so an element tells which block and
// iteration touched it, and digits without gaps reach every element. What cannot be proved costs
// atomics, a copy or zeroing, and never a wrong answer.
#pragma once

#include <map>

#include "compiler/analysis/affine.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/nesting.h"

namespace tile {

using Accesses = std::vector<const ir::Op*>;

Accesses accesses_to(const ir::Kernel& kernel, int buffer);

// Of two accesses that run together.
bool same_elements(const ir::Op& a, const ir::Op& b);

class Footprints {
 public:
  // The kernel is normalized.
  explicit Footprints(const ir::Kernel& kernel);

  // The accesses are to one tensor parameter.
  bool touch_once(const Accesses& accesses) const;
  // Of accesses that do so: a bool, known at launch, that says whether they leave no element out.
  ir::Value* touch_all(const Accesses& accesses, ir::Builder& out) const;
  // A bool, known at launch, that says whether stores leave no element of the parameter out.
  ir::Value* fills(int buffer, ir::Builder& out) const;
  // Whether no block, or point of a kernel without blocks, reads what another writes. The accesses
  // are to one view.
  bool meet_only_within_blocks(const Accesses& reads, const Accesses& writes) const;
  // Whether no other thread or block reaches its elements through it.
  bool is_private(const ir::Op& access) const;
  // Whether, of two accesses to the same elements, each run of one meets only that of the other in
  // the same thread and iteration.
  bool meet_only_in_step(const ir::Op& load, const ir::Op& write) const;
  // The proofs count in whole numbers. This refuses a launch whose i32 positions would wrap round.
  void require_no_wrapping(const Accesses& accesses, ir::Builder& out) const;
  // Whether, within one run of the loop around both, the write never goes to an element that the
  // load has read before: as `h[t]` does not, after `h[t - 1]`.
  bool leaves_behind(const ir::Op& write, const ir::Op& load, const ir::Op& loop) const;

 private:
  // What one access reaches along one axis of the tensor.
  struct Reach {
    Affine origin;
    int64_t length = 1;
  };
  using Reaches = std::map<const ir::Value*, Reach>;  // By stride.
  // How many values each takes.
  using Variables = std::map<const ir::Value*, Affine>;

  // The quotient and the remainder of a grid index, which together tell it.
  struct Split {
    const ir::Value* whole;
    const ir::Value* quotient;
    const ir::Value* remainder;
  };

  Variables grid_variables(const ir::Op& access) const;
  std::optional<Variables> variables_of(const ir::Op& access, bool alone) const;
  static std::optional<Reaches> reaches_of(const ir::Op& access, bool alone);
  Reaches block_reaches_of(const ir::Op& access, Variables& loops) const;
  static std::optional<Reach> hull(const std::vector<Reaches>& all, const ir::Value* stride);
  static const ir::Value* fold_grid_stride(Affine& origin, const Variables& variables);
  static bool are_digits(const Reach& reach, const Variables& variables, bool without_gaps);
  static bool are_apart(const Reaches& a, const Reaches& b);
  bool is_ahead(const Reaches& write, const Reaches& load, const ir::Op& loop,
                int iterations) const;
  static Variables untold_by(const std::vector<Reaches>& all, const Variables& variables);
  bool exclude_each_other(const ir::Op& a, const ir::Op& b) const;
  const ir::Values& extents_of(const ir::Op& access) const;
  bool sees_whole_tensor(const ir::Op& access) const;
  ir::Value* always_runs(const ir::Op& access, ir::Builder& out) const;

  const ir::Kernel& kernel_;
  ir::Nesting nesting_;
  std::map<int, const ir::Value*> tids_;
  const ir::Value* thread_ = nullptr;
  std::vector<Split> splits_;
};

}  // namespace tile
