// The values that integers can take, and so the accesses that stay inside their tensors.
//
//   threads(N - 2) { ... x[tid() + 1] ... table[byte & 15] }
//
// Intervals show that `byte & 15` is inside 16 elements. They cannot place `tid() + 1`, since N is
// not known. But an index is below its own bound, N - 2, which is a known distance from the extent.
#pragma once

#include <unordered_map>

#include "compiler/ir/nesting.h"

namespace tile {

class Ranges {
 public:
  // Wide enough for a u64, and for the sum or difference of any two integers.
  __extension__ using Bound = __int128;
  struct Interval {
    Bound low;
    Bound high;
  };

  // It knows nothing of the region arguments that `nesting` does not contain.
  Ranges(const ir::Kernel& kernel, const ir::Nesting& nesting)
      : kernel_(kernel), nesting_(nesting) {}

  // Of an integer, or of each element of a tile of them.
  Interval of(const ir::Value* value) const;
  // Whether every position along that axis is inside the extent, whenever the access runs.
  bool is_inside(const ir::Op& access, size_t axis) const;
  bool is_inside(const ir::Op& access) const;

 private:
  std::optional<Interval> derive(const ir::Value* value) const;
  std::optional<Interval> of_arithmetic(const ir::Op& op) const;
  const ir::Op* loop_counted_by(const ir::Value* value) const;
  const ir::Value* stop_of(const ir::Value* index) const;

  const ir::Kernel& kernel_;
  const ir::Nesting& nesting_;
  mutable std::unordered_map<const ir::Value*, Interval> known_;
  mutable int depth_ = 0;
};

}  // namespace tile
