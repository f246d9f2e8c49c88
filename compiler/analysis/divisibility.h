// Finds the power of two that each integer is known to be a multiple of.
#pragma once

#include <unordered_map>

#include "compiler/analysis/assumptions.h"
#include "compiler/ir/ir.h"

namespace tile {

class Divisibility {
 public:
  // Less than the range of any integer type, so that wrapping keeps a multiple.
  static constexpr int kLargest = 128;

  Divisibility(const ir::Kernel& kernel, const Assumptions& assumptions);

  // Of a scalar; 1 for a tile.
  int of(const ir::Value* value) const;

 private:
  void visit(ir::Op& op);
  void lower_to(const ir::Value* value, int multiple);
  int of_input(const ir::Op& op) const;
  int of_compute(const ir::Op& op) const;

  const ir::Kernel& kernel_;
  const Assumptions& assumptions_;
  std::unordered_map<const ir::Value*, int> known_;
  bool changed_ = false;
};

}  // namespace tile
