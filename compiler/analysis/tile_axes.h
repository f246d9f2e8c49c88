// Which axes of a kernel's tiles are one and the same.
//
//   s = matmul(q, transpose(k))     the rows of q and of s are one axis; the rows of k are the
//   y = matmul(exp(s), v)           columns of s and the rows of v, which the second product sums
//
// An axis whose elements no op mixes, except by summing them, can be given another length.
#pragma once

#include <map>

#include "compiler/ir/nesting.h"

namespace tile {

class TileAxes {
 public:
  using Axis = int;

  // One axis of an access.
  struct Window {
    const ir::Op* access;
    size_t index;
  };

  explicit TileAxes(const ir::Kernel& kernel);

  Axis of(const ir::Value* tile, int axis) const { return root(first_.at(tile) + axis); }
  // Where the value has the axis; -1 if it does not.
  int place_in(const ir::Value* value, Axis axis) const;
  // Whether some op depends on its length or its order, as a reshape, a scan or a layout does.
  bool is_rigid(Axis axis) const;
  // Whether the op is a product or a sum along it.
  bool sums(const ir::Op& op, Axis axis) const;
  std::vector<Window> windows_along(Axis axis) const;

  // If the index counts windows along the axis, as `i` does in `x[i * 64 + 1 +: 64]`, and nothing
  // else tells one window from the next: its product with their length. Each element's result
  // then depends only on its own position, so the windows may start anywhere.
  const ir::Op* origin_of_windows(const ir::Value* index, Axis axis) const;

 private:
  void visit(const ir::Op& op);
  void visit_control(const ir::Op& op);
  void declare(const ir::Value* value);
  void join(const ir::Value* a, int axis, const ir::Value* b, int other);
  void join_all(const ir::Values& values);
  void make_rigid(const ir::Values& values);
  Axis root(Axis axis) const;

  const ir::Kernel& kernel_;
  std::unordered_map<const ir::Value*, Axis> first_;
  mutable std::vector<Axis> parents_;
  std::vector<Axis> rigid_;
};

// Those of more than one element.
ir::Axes long_axes(const Shape& shape);
bool differ_in_unit_axes(Shape a, Shape b);

}  // namespace tile
