// Which accesses may meet in memory.
#pragma once

#include "compiler/analysis/assumptions.h"
#include "compiler/ir/ir.h"

namespace tile {

class Aliasing {
 public:
  Aliasing(const ir::Kernel& kernel, const Assumptions& assumptions);

  // Whether the language orders their accesses: they are one buffer, or may be the same view.
  bool may_be_same(int buffer, int other) const;
  // Whether anything in the launch may change the buffer, by a race too.
  bool may_change(int buffer) const;
  // Whether nothing that the op loads, inside its regions too, may change.
  bool reads_only_constants(const ir::Op& op) const;
  // Whether two accesses, if their buffers are the same, have the same axes, positions aside.
  bool same_axes(const ir::Op& access, const ir::Op& other) const;
  // The same, with the same positions and shape.
  bool same_elements(const ir::Op& access, const ir::Op& other) const;

 private:
  const ir::Kernel& kernel_;
  bool disjoint_;
  std::vector<bool> written_;
  bool writes_parameter_ = false;
  // With an atomic of the system's scope, the host or another GPU may write during the launch.
  bool meets_others_ = false;
};

}  // namespace tile
